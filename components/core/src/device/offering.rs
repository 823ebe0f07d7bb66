//! Makes a rank's offer, and exports the memory that it names.

use super::blocks::Blocks;
use super::call_context::CallContext;
use super::handoff::Agreement;
use super::identity::{self, PROCESS};
use super::offer::{Access, Export, Offer};
use super::placement::BufferPlacement;
use super::plain_routes::PlainRoute;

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
                offer.access = export(cx, placement, blocks);
                offer.epoch = cx.state.exports.epoch();
            }
        }
    }
    offer
}

/// Exports the buffers, or else a window. Without either, the call is staged unless no peer needs to map anything.
fn export(cx: &mut CallContext, placement: &BufferPlacement, blocks: &Blocks) -> Access {
    let may_allocate = !cx.avoids_callers_context();
    let state = &mut *cx.state;
    let context = state.workers[placement.caller_worker].context();
    match state.exports.handles(context, &placement.allocations) {
        Some(handles) => {
            Access::Direct(placement.allocations.iter().zip(handles).map(|(own, it)| Export::new(own, it)).collect())
        }
        None => state.plain_windows.take(context, cx.id.name, blocks, may_allocate),
    }
}
