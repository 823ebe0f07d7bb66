//! One rank's launches on the buffers of all ranks of its node. The kernels wait for nobody.

use std::ops::Range;
use std::sync::Arc;

use allhands_cuda::{Allocation, Error, Kernel, Mapping, Move, Worker};
use allhands_schedule::{Collective, Fault, Rank};

use super::blocks::Blocks;
use super::call_context::CallContext;
use super::error::PostError;
use super::marker::Marker;
use super::message::Offer;
use super::moves;
use super::state::DeviceState;

/// The ranks of a node, and their offers.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub ranks: &'a [Rank],
    pub offers: &'a [Offer],
    pub me: usize,
}

impl Node<'_> {
    /// The peers' blocks at their addresses in this process, which last while the mappings do. It also loads the kernels.
    pub fn map(self, cx: &mut CallContext) -> Result<(Vec<Blocks>, Vec<Arc<Mapping>>), PostError> {
        let placement = cx.offered()?;
        let avoids_callers_context = cx.avoids_callers_context();
        let own = &self.offers[self.me];
        // CUDA lets only one context map another process's memory, and that is the caller's.
        let mapper = &mut cx.state.workers[placement.caller_worker];
        let is_mapped = |(rank, offer): (&Rank, &Offer)| {
            offer.process == own.process || offer.exports.iter().all(|export| mapper.mappings.has(*rank, export.id))
        };
        let needs_callers_context = !self.is_on_one_gpu() || !self.ranks.iter().zip(self.offers).all(is_mapped);
        if needs_callers_context && avoids_callers_context {
            return Err(Error::Invalid("a call on a stream may be blocking the caller's context".into()).into());
        }
        let mut mappings = Vec::new();
        let mut blocks = Vec::with_capacity(self.ranks.len());
        for (rank, offer) in self.ranks.iter().zip(self.offers) {
            // Unmapping waits for all streams.
            if !placement.is_beside_streams() && offer.process != own.process {
                mapper.mappings.note_epoch(*rank, offer.epoch);
            }
            blocks.push(map_blocks(mapper, own, *rank, offer, &mut mappings)?);
        }
        let launcher = launcher_of(cx, self.is_on_one_gpu())?;
        cx.state.workers[launcher].load_kernels()?;
        Ok((blocks, mappings))
    }

    /// This GPU's share of a collective on blocks that [`map`](Self::map) has given, or on parts of them.
    pub fn launch(
        self,
        kernel: Kernel,
        collective: Collective,
        root: usize,
        blocks: &[Blocks],
        mappings: Vec<Arc<Mapping>>,
    ) -> Result<Launch, Fault> {
        let gpus: Vec<_> = self.offers.iter().map(|offer| offer.gpu).collect();
        let moves = moves::of(collective, root, blocks, &gpus, gpus[self.me])
            .map_err(|mismatch| Fault::Mismatch(self.ranks[mismatch.peer_of(self.me)]))?;
        Ok(Launch { is_on_one_gpu: self.is_on_one_gpu(), kernel, moves, _mappings: mappings, end: None })
    }

    fn is_on_one_gpu(self) -> bool {
        self.offers.iter().all(|offer| offer.gpu == self.offers[0].gpu)
    }
}

/// Processes that share a GPU take turns on it, so only one of them launches.
pub(super) fn is_first_on_its_gpu(offers: &[Offer], member: usize) -> bool {
    offers[..member].iter().all(|other| other.gpu != offers[member].gpu)
}

pub(super) struct Launch {
    /// Whether all buffers are on this GPU, so that its private context can launch too.
    is_on_one_gpu: bool,
    kernel: Kernel,
    moves: Vec<Move>,
    _mappings: Vec<Arc<Mapping>>,
    /// Set once it has begun.
    end: Option<Marker>,
}

impl Launch {
    /// Begins it if need be, and says whether it is done.
    pub fn advance(&mut self, cx: &mut CallContext) -> Result<bool, PostError> {
        if let Some(end) = &mut self.end {
            return Ok(end.has_passed(cx.state)?);
        }
        let launcher = launcher_of(cx, self.is_on_one_gpu)?;
        // SAFETY: each rank has offered these blocks until it gets Done, and their mappings are held here.
        unsafe { cx.state.workers[launcher].launch(self.kernel, &self.moves) }?;
        self.end = Some(Marker::new(cx.state, launcher)?);
        Ok(false)
    }

    pub fn abandon(&self, state: &DeviceState) {
        self.end.iter().for_each(|end| end.wait(state));
    }
}

fn launcher_of(cx: &CallContext, is_on_one_gpu: bool) -> Result<usize, Fault> {
    cx.offered().map(|placement| if is_on_one_gpu { placement.worker } else { placement.caller_worker })
}

/// The addresses at which `worker`, which serves the offer `own`, finds the blocks that a rank has offered.
fn map_blocks(
    worker: &mut Worker,
    own: &Offer,
    rank: Rank,
    offer: &Offer,
    held: &mut Vec<Arc<Mapping>>,
) -> Result<Blocks, Error> {
    let mut blocks = offer.blocks.clone();
    if offer.process == own.process && offer.gpu == own.gpu {
        return Ok(blocks);
    }
    let context = worker.context().clone();
    for block in blocks.iter_mut().filter(|block| !Range::is_empty(block)) {
        let unexportable = || Error::Invalid(format!("the memory of context rank {rank} cannot be exported"));
        let export = offer.export_of(block).ok_or_else(unexportable)?;
        if offer.process == own.process {
            context.enable_peer_access(&Allocation::at(block.start)?.ok_or_else(unexportable)?)?;
            continue;
        }
        let mapping = worker.mappings.open(&context, rank, export.id, &export.handle)?;
        let start = mapping.base + (block.start - export.addresses.start);
        *block = start..start + block.len();
        held.push(mapping);
    }
    Ok(blocks)
}
