//! What stays the same over all posts of a request: its blocks, and the fast routes of a plain post.

use std::ops::Range;
use std::sync::OnceLock;

use allhands_cl::Aliasing;
use allhands_cuda::nccl::{self, Function};
use allhands_cuda::{Allocation, Error, Kernel, MAX_POINTERS};
use allhands_schedule::{Collective, Region, Span};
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
    /// The addresses from the start of the input and of the output to the last byte that the call uses.
    extents: [Range<usize>; 2],
    /// Most posts on streams do without.
    blocks: OnceLock<Blocks>,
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
        let extents = extents_of(prepared);
        let Some(call) = Self::at([(operation.src, extents[0]), (operation.dst, extents[1])])? else { return Ok(None) };
        let memory = memory_of(call.starts[0].or(call.starts[1]));
        let Routes { kernel, nccl } = routes(job, prepared, Ability::of(prepared, channel, memory));
        Ok(Some(Self { kernel, nccl, ..call }))
    }

    /// The same for the buffers of a send and a receive.
    pub fn of_messages(regions: [Region; 2]) -> Result<Option<Self>, Error> {
        Self::at(regions.map(|region| (region, region.len())))
    }

    fn at(buffers: [(Region, usize); 2]) -> Result<Option<Self>, Error> {
        let extents = buffers.map(|(region, len)| region.address()..region.address() + len);
        let mut starts = [None; 2];
        for (start, extent) in starts.iter_mut().zip(&extents).filter(|(_, extent)| !extent.is_empty()) {
            *start = Allocation::at(extent.start)?;
        }
        Ok(starts.iter().any(Option::is_some).then(|| Self { extents, starts, ..Self::default() }))
    }

    /// `prepared` is the request's, or `None` for a send or a receive. A call on host buffers has no blocks.
    pub(super) fn blocks(&self, prepared: Option<&Prepared>) -> &Blocks {
        self.blocks.get_or_init(|| match prepared {
            _ if self.starts == [None; 2] => Blocks::default(),
            None => Blocks { inputs: self.extents[..1].to_vec(), outputs: self.extents[1..].to_vec() },
            Some(prepared) => {
                let addresses = |span: Span| match span.len {
                    0 => 0..0,
                    _ => {
                        self.extents[span.slot as usize].start + span.offset
                            ..self.extents[span.slot as usize].start + span.end()
                    }
                };
                let spans = prepared.call.blocks(prepared.layout.me, prepared.layout.members().len());
                let [inputs, outputs] = spans.map(|spans| spans.into_iter().map(addresses).collect());
                Blocks { inputs, outputs }
            }
        })
    }

    /// Whether each buffer on a GPU lies within one allocation, and both are on the same GPU.
    pub fn is_within_its_allocations(&self) -> bool {
        let mut buffers = self.starts.iter().zip(&self.extents);
        let is_on_one_gpu = self.starts[0].zip(self.starts[1]).is_none_or(|(src, dst)| src.device == dst.device);
        is_on_one_gpu
            && buffers.all(|(start, extent)| start.is_none_or(|start| start.holds(extent.start, extent.len())))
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
