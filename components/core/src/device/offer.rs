//! What a rank tells the coordinator about its buffers.

use allhands_cuda::Error;

use super::blocks::Blocks;
use super::call_context::CallContext;
use super::handoff::Agreement;
use super::identity::{self, PROCESS};
use super::message::{Access, Export, Offer};
use super::placement::BufferPlacement;
use super::plain_routes::{PlainRoute, is_lasting};
use super::plain_window;

pub(super) fn offer(cx: &mut CallContext) -> Offer {
    let Some((placement, route)) = cx.placement.zip(cx.route()) else {
        let wants_route = cx.handoff.is_some_and(|handoff| handoff.agreement() == Agreement::Open);
        return Offer { wants_route, ..Offer::default() };
    };
    let blocks = cx.call.blocks(Some(cx.prepared));
    let alignment = cx.call.routes.alignment(route);
    if placement.has_host_blocks || !blocks.iter().all(|block| block.start.is_multiple_of(alignment)) {
        return Offer::default();
    }
    let context = cx.state.workers[placement.caller_worker].context();
    let mut offer = Offer { route: Some(route), process: *PROCESS, ..Offer::default() };
    match route {
        PlainRoute::Nccl => offer.gpu = identity::gpu_for_nccl(context),
        PlainRoute::Kernels => {
            offer.gpu = identity::gpu(context);
            offer.blocks = blocks.clone();
            if cx.members().len() > 1 {
                let without = |error: Error| if is_lasting(&error) { Access::Never } else { Access::None };
                offer.access = export(cx, placement, blocks).unwrap_or_else(without);
                offer.epoch = cx.state.exports.epoch();
            }
        }
    }
    offer
}

/// Exports the buffers, or else a window. Without either, the call is staged unless no peer needs to map anything.
fn export(cx: &mut CallContext, placement: &BufferPlacement, blocks: &Blocks) -> Result<Access, Error> {
    let may_allocate = !cx.avoids_callers_context();
    let state = &mut *cx.state;
    let context = state.workers[placement.caller_worker].context();
    if let Some(handles) = state.exports.handles(context, &placement.allocations)? {
        let exports = placement.allocations.iter().zip(handles).map(|(own, handle)| Export::new(own, handle));
        return Ok(Access::Direct(exports.collect()));
    }
    let len = plain_window::len_for(blocks, state.job.settings.cuda_window);
    match state.plain_windows.take(context, cx.id.name, len) {
        Some(window) => Ok(Access::Window(window)),
        None if may_allocate => state.plain_windows.make(context, cx.id.name, len).map(Access::Window),
        None => Ok(Access::None),
    }
}
