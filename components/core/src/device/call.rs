//! What stays the same over all posts of a request: its blocks, and the fast routes of a plain post.

use std::ops::Range;

use allhands_cl::Aliasing;
use allhands_cuda::nccl::{self, Function};
use allhands_cuda::{Allocation, Error, Kernel, MAX_POINTERS};
use allhands_schedule::{Collective, Region};
use allhands_settings::{Memory, TransportName};

use super::ability::Ability;
use super::blocks::Blocks;
use super::image::extents_of;
use crate::job::Job;
use crate::operation::Operation;
use crate::plan::Prepared;

/// An allreduce's move has an input and an output for each rank.
const MAX_FUSED_RANKS: usize = MAX_POINTERS / 2;

#[derive(Default)]
pub(crate) struct DeviceCall {
    pub(super) blocks: Blocks,
    /// Where the input and the output begin, if on a GPU.
    pub starts: [Option<Allocation>; 2],
    /// Set if the call may be fused.
    pub kernel: Option<Kernel>,
    /// Set if NCCL may serve the call.
    pub nccl: Option<Function>,
}

#[derive(Default)]
struct Routes {
    kernel: Option<Kernel>,
    nccl: Option<Function>,
}

impl DeviceCall {
    /// `None` if the buffers are the host's.
    pub fn new(job: &Job, prepared: &Prepared, operation: &Operation, channel: u64) -> Result<Option<Self>, Error> {
        let regions = [operation.src, operation.dst];
        let mut starts = [None; 2];
        let extents = extents_of(prepared);
        for slot in (0..2).filter(|slot| extents[*slot] > 0) {
            starts[slot] = Allocation::at(regions[slot].address())?;
        }
        let Some(first) = starts[0].or(starts[1]) else { return Ok(None) };
        let [inputs, outputs] = prepared.call.blocks(prepared.layout.me, prepared.layout.members().len());
        let addresses = |span: &allhands_schedule::Span| {
            if span.len == 0 {
                return 0..0;
            }
            let base = regions[span.slot as usize].address();
            base + span.offset..base + span.end()
        };
        let blocks =
            Blocks { inputs: inputs.iter().map(addresses).collect(), outputs: outputs.iter().map(addresses).collect() };
        let Routes { kernel, nccl } = routes(job, prepared, Ability::of(prepared, channel, memory_of(Some(first))));
        Ok(Some(Self { blocks, starts, kernel, nccl }))
    }

    /// The same for the buffers of a send and a receive, which are always staged.
    pub fn of_messages(regions: [Region; 2]) -> Result<Option<Self>, Error> {
        let mut starts = [None; 2];
        for (start, region) in starts.iter_mut().zip(regions).filter(|(_, region)| !region.is_empty()) {
            *start = Allocation::at(region.address())?;
        }
        let [input, output] = regions.map(|region| region.address()..region.address() + region.len());
        let blocks = Blocks { inputs: vec![input], outputs: vec![output] };
        Ok(starts.iter().any(Option::is_some).then_some(Self { blocks, starts, kernel: None, nccl: None }))
    }

    /// Whether all blocks lie in the allocations at which the buffers start, on one GPU.
    pub fn is_within_its_allocations(&self) -> bool {
        let is_held =
            |block: &Range<usize>| self.starts.iter().flatten().any(|start| start.holds(block.start, block.len()));
        let is_on_one_gpu = self.starts[0].zip(self.starts[1]).is_none_or(|(src, dst)| src.device == dst.device);
        is_on_one_gpu && self.blocks.iter().all(|block| block.is_empty() || is_held(block))
    }

    pub fn has_fast_route(&self) -> bool {
        self.kernel.is_some() || self.nccl.is_some()
    }
}

pub(super) fn memory_of(allocation: Option<Allocation>) -> Memory {
    allocation.map_or(Memory::Host, |found| if found.is_managed { Memory::CudaManaged } else { Memory::Cuda })
}

/// Ranks may differ in what they find here; a negotiation then falls back.
fn routes(job: &Job, prepared: &Prepared, ability: Ability) -> Routes {
    let shape = prepared.call.shape;
    let moves_its_result = shape.collective.reduces() && shape.aliasing == Aliasing::InPlaceAtStart;
    if shape.collective.is_scan() || shape.collective == Collective::NeighborAlltoallv || moves_its_result {
        return Routes::default();
    }
    let allows = |name| job.settings.transports.allows(name);
    let can_fuse = prepared.layout.members().len() <= MAX_FUSED_RANKS && !prepared.uses_network;
    let cuda_score = if can_fuse && allows(TransportName::Cuda) { ability.cuda_score } else { 0 };
    let prefers_nccl = allows(TransportName::Nccl) && ability.nccl_score > cuda_score;
    Routes {
        kernel: ability.kernel.filter(|_| cuda_score > 0),
        nccl: ability.nccl.filter(|_| prefers_nccl && nccl::version().is_ok()),
    }
}
