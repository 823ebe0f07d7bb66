//! A launcher's share of a post.
//!
//! The participant calls `prepare` and polls `is_ready` while the negotiation can still fall back, so those do all that
//! may fail for want of memory, and touch no buffer. After Go it calls `advance` until the work is done, or `abandon`.

use std::ops::Range;
use std::sync::Arc;

use allhands_cuda::nccl::{Communicator, Completion, Id, Work};
use allhands_cuda::{Allocation, Error, Event, Kernel, Mapping, Move, Worker};
use allhands_schedule::{Fault, Rank};

use super::ability::has_route_dependent_bits;
use super::blocks::Blocks;
use super::call_context::CallContext;
use super::error::PostError;
use super::message::{Offer, WorkItem};
use super::moves;
use super::placement::BufferPlacement;
use super::state::DeviceState;

#[derive(Default)]
pub(super) enum PreparedWork {
    #[default]
    Nothing,
    Fused {
        /// Whether all buffers are on this GPU, so that its private context can launch too.
        is_on_one_gpu: bool,
        kernel: Kernel,
        moves: Vec<Move>,
        _mappings: Vec<Arc<Mapping>>,
        /// The worker that has launched, and the end of its kernel.
        end: Option<(usize, Event)>,
    },
    Nccl {
        id: Box<Id>,
        work: Work,
        completion: Option<Completion>,
    },
}

impl PreparedWork {
    pub fn prepare(cx: &mut CallContext, item: WorkItem) -> Result<Self, PostError> {
        let CallContext { prepared, call, .. } = *cx;
        let placement = cx.offered()?;
        let members = cx.members();
        let shape = prepared.call.shape;
        let me = prepared.layout.me;
        match (item, call.kernel, call.nccl) {
            (WorkItem::Fused { offers, share, shares }, Some(kernel), _) if offers.len() == members.len() => {
                let own = &offers[me];
                let is_on_one_gpu = offers.iter().all(|offer| offer.gpu == own.gpu);
                // CUDA lets only one context map another process's memory, and that is the caller's.
                let mapper = &mut cx.state.workers[placement.caller_worker];
                let is_beside_streams = placement.worker != placement.caller_worker;
                let is_mapped = |(rank, offer): (&Rank, &Offer)| {
                    offer.process == own.process
                        || offer.exports.iter().all(|export| mapper.mappings.has(*rank, export.id))
                };
                let needs_callers_context = !is_on_one_gpu || !members.iter().zip(&*offers).all(is_mapped);
                if is_beside_streams && needs_callers_context && !has_route_dependent_bits(prepared) {
                    return Err(
                        Error::Unavailable("a call on a stream may be blocking the caller's context".into()).into()
                    );
                }
                let mut mappings = Vec::new();
                let mut blocks = Vec::with_capacity(members.len());
                for (rank, offer) in members.iter().zip(&*offers) {
                    // Unmapping waits for all streams.
                    if !is_beside_streams && offer.process != own.process {
                        mapper.mappings.note_epoch(*rank, offer.epoch);
                    }
                    blocks.push(map_blocks(mapper, own, *rank, offer, &mut mappings)?);
                }
                cx.state.workers[launcher_of(placement, is_on_one_gpu)].load_kernels()?;
                let all = moves::of(shape.collective, shape.root as usize, &blocks)
                    .map_err(|mismatch| Fault::Mismatch(members[mismatch.peer_of(me)]))?;
                let moves = all.into_iter().filter_map(|whole| moves::share_of(whole, share, shares)).collect();
                Ok(Self::Fused { is_on_one_gpu, kernel, moves, _mappings: mappings, end: None })
            }
            (WorkItem::Nccl(id), _, Some(function)) => {
                let id = Id(id);
                let src = call.blocks(Some(prepared)).inputs[0].start;
                let dst = call.blocks(Some(prepared)).outputs[0].start;
                let work = Work { function, src, dst, bytes: shape.bytes, root: shape.root as usize };
                if !cx.state.communicators.contains_key(&id) {
                    let context = cx.state.workers[placement.caller_worker].context();
                    let joining = Communicator::join(context, id, me, members.len())?;
                    cx.state.communicators.insert(id, joining);
                }
                Ok(Self::Nccl { id: Box::new(id), work, completion: None })
            }
            _ => Err(Fault::Garbled(cx.coordinator()).into()),
        }
    }

    pub fn is_nccl(&self) -> bool {
        matches!(self, Self::Nccl { .. })
    }

    pub fn is_ready(&self, state: &DeviceState) -> Result<bool, Error> {
        if let Self::Nccl { id, .. } = self { state.communicators[&**id].is_ready() } else { Ok(true) }
    }

    /// Starts the work once the communicator has had the calls before it, and says whether it is done.
    pub fn advance(&mut self, cx: &mut CallContext, sequence: u64) -> Result<bool, PostError> {
        match self {
            // Once the team has failed, the other ranks have their buffers back.
            _ if cx.team.error().is_some() => Ok(false),
            Self::Nothing => Ok(true),
            Self::Fused { is_on_one_gpu, kernel, moves, end: end @ None, .. } => {
                let launcher = launcher_of(cx.offered()?, *is_on_one_gpu);
                let worker = &mut cx.state.workers[launcher];
                // SAFETY: each rank has offered these blocks until it gets Done, and their mappings are held here.
                unsafe { worker.launch(*kernel, moves) }?;
                *end = Some((launcher, worker.mark()?));
                Ok(false)
            }
            Self::Fused { end, .. } => {
                let is_done = end.as_ref().map_or(Ok(true), |(_, event)| event.has_passed())?;
                if is_done && let Some((launcher, event)) = end.take() {
                    cx.state.workers[launcher].recycle(event);
                }
                Ok(is_done)
            }
            Self::Nccl { completion: Some(completion), .. } => Ok(completion.is_done()?),
            Self::Nccl { id, work, completion } => {
                let communicator = cx.state.communicators.get_mut(&**id).expect("it was joined in preparing");
                if communicator.is_ready()? && communicator.submitted() == sequence {
                    // SAFETY: the buffers are the request's until it completes, and abandoning it aborts the work.
                    *completion = Some(unsafe { communicator.submit(*work) }?);
                }
                Ok(false)
            }
        }
    }

    pub fn abandon(self, state: &mut DeviceState) {
        match &self {
            Self::Nothing | Self::Fused { end: None, .. } => {}
            Self::Fused { end: Some((launcher, _)), .. } => {
                let _ = state.workers[*launcher].stream().synchronize();
            }
            Self::Nccl { id, .. } => {
                if let Some(communicator) = state.communicators.get_mut(&**id) {
                    communicator.abort();
                }
            }
        }
    }
}

fn launcher_of(placement: &BufferPlacement, is_on_one_gpu: bool) -> usize {
    if is_on_one_gpu { placement.worker } else { placement.caller_worker }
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
        let holds = |addresses: &Range<usize>| addresses.start <= block.start && block.end <= addresses.end;
        let export = offer.exports.iter().find(|export| holds(&export.addresses)).ok_or_else(unexportable)?;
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
