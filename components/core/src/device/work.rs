//! A worker's share of a post: prepared while the negotiation can still fall back, and carried out after Go.

use std::ops::Range;
use std::sync::Arc;

use allhands_cuda::nccl::{Communicator, Id, Receipt, Work};
use allhands_cuda::{Allocation, Error, Event, Kernel, Mapping, Move, Worker};
use allhands_schedule::{Fault, Rank};

use super::PostError;
use super::call::Blocks;
use super::message::{Offer, WorkItem};
use super::moves;
use super::negotiation::CallContext;
use super::state::DeviceState;

#[derive(Default)]
pub(super) enum PreparedWork {
    #[default]
    Nothing,
    Fused {
        item: WorkItem,
        worker: usize,
        kernel: Kernel,
        moves: Vec<Move>,
        _mappings: Vec<Arc<Mapping>>,
        end: Option<Event>,
    },
    Nccl {
        id: Box<Id>,
        work: Work,
        receipt: Option<Receipt>,
    },
}

impl PreparedWork {
    pub fn prepare(cx: &mut CallContext, item: WorkItem) -> Result<Self, PostError> {
        let (CallContext { prepared, call, placement, .. }, members) = (&*cx, cx.members());
        let (shape, me) = (prepared.call.shape, prepared.layout.me);
        match (item.clone(), call.kernel, call.verb) {
            (WorkItem::Fused { offers, share, shares }, Some(kernel), _) if offers.len() == members.len() => {
                let (index, mut mappings) = (placement.worker, Vec::new());
                let worker = &mut cx.state.workers[index];
                worker.load_kernels()?;
                let reach = |(rank, offer): (&Rank, _)| reach(worker, &offers[me], *rank, offer, &mut mappings);
                let blocks = members.iter().zip(&*offers).map(reach).collect::<Result<Vec<_>, _>>()?;
                let all = moves::of(shape.collective, shape.root as usize, &blocks);
                let all =
                    all.map_err(|member| Fault::Mismatch(members[if member.0 == me { member.1 } else { member.0 }]))?;
                let moves = all.into_iter().filter_map(|whole| moves::share_of(whole, share, shares)).collect();
                Ok(Self::Fused { item, worker: index, kernel, moves, _mappings: mappings, end: None })
            }
            (WorkItem::Nccl(id), _, Some(verb)) => {
                let [src, dst] = call.blocks.each_ref().map(|blocks| blocks[0].start);
                let work = Work { verb, src, dst, bytes: shape.bytes, root: shape.root as usize };
                if !cx.state.communicators.contains_key(&id) {
                    let joining = Communicator::join(
                        cx.state.workers[placement.caller_worker].context(),
                        *id,
                        me,
                        members.len(),
                    )?;
                    cx.state.communicators.insert(*id, joining);
                }
                Ok(Self::Nccl { id, work, receipt: None })
            }
            _ => Err(Fault::Garbled(members[0]).into()),
        }
    }

    pub fn is_nccl(&self) -> bool {
        matches!(self, Self::Nccl { .. })
    }

    pub fn is_ready(&self, state: &DeviceState) -> Result<bool, Error> {
        if let Self::Nccl { id, .. } = self { state.communicators[&**id].is_ready() } else { Ok(true) }
    }

    /// Starts the work if its turn has come, and says whether it is done.
    pub fn carry_out(&mut self, cx: &mut CallContext, turn: u64) -> Result<bool, PostError> {
        match self {
            // Once the team has failed, the other ranks have their buffers back.
            _ if cx.case.log.verdict.get().is_some() => Ok(false),
            Self::Nothing => Ok(true),
            Self::Fused { item, worker, end: None, .. } if *worker != cx.placement.worker => {
                *self = Self::prepare(cx, item.clone())?;
                Ok(false)
            }
            Self::Fused { worker, kernel, moves, end: end @ None, .. } => {
                let worker = &mut cx.state.workers[*worker];
                // SAFETY: each rank has offered these blocks until it hears Done, and their mappings are held here.
                unsafe { worker.launch(*kernel, moves) }?;
                *end = Some(worker.mark()?);
                Ok(false)
            }
            Self::Fused { worker, end, .. } => {
                let is_done = end.as_ref().map_or(Ok(true), Event::has_passed)?;
                end.take_if(|_| is_done).into_iter().for_each(|event| cx.state.workers[*worker].recycle(event));
                Ok(is_done)
            }
            Self::Nccl { receipt: Some(receipt), .. } => Ok(receipt.is_done()?),
            Self::Nccl { id, work, receipt } => {
                let communicator = cx.state.communicators.get_mut(&**id).expect("it was joined in preparing");
                if communicator.is_ready()? && communicator.submitted() == turn {
                    // SAFETY: the buffers are the request's until it completes, and abandoning it aborts the work.
                    *receipt = Some(unsafe { communicator.submit(*work) }?);
                }
                Ok(false)
            }
        }
    }

    pub fn abandon(self, state: &mut DeviceState) {
        match &self {
            Self::Nothing => {}
            Self::Fused { worker, .. } => drop(state.workers[*worker].stream().synchronize()),
            Self::Nccl { id, .. } => state.communicators.get_mut(&**id).into_iter().for_each(Communicator::abort),
        }
    }
}

/// The addresses at which `worker`, which serves the offer `own`, finds the blocks that a rank has offered.
fn reach(
    worker: &mut Worker,
    own: &Offer,
    rank: Rank,
    offer: &Offer,
    held: &mut Vec<Arc<Mapping>>,
) -> Result<Blocks, Error> {
    let mut blocks = offer.blocks.clone();
    if (offer.process, offer.gpu) == (own.process, own.gpu) {
        return Ok(blocks);
    }
    let context = worker.context().clone();
    worker.mappings.note_epoch(rank, offer.epoch);
    for block in blocks.iter_mut().flatten().filter(|block| !Range::is_empty(block)) {
        let unexportable = || Error::Invalid(format!("the memory of context rank {rank} cannot be exported"));
        let holds = |addresses: &Range<usize>| addresses.start <= block.start && block.end <= addresses.end;
        let export = offer.exports.iter().find(|export| holds(&export.addresses)).ok_or_else(unexportable)?;
        if offer.process == own.process {
            context.reach(&Allocation::at(block.start)?.ok_or_else(unexportable)?)?;
            continue;
        }
        let mapping = worker.mappings.open(&context, rank, export.id, &export.handle)?;
        let start = mapping.base + (block.start - export.addresses.start);
        *block = start..start + block.len();
        held.push(mapping);
    }
    Ok(blocks)
}
