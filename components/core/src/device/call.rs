//! What stays the same over all posts of a request: its blocks, and the fast routes that it may take.

use allhands_cl::Aliasing;
use allhands_cuda::nccl::{self, Function};
use allhands_cuda::{Allocation, Error, Kernel, MAX_POINTERS};
use allhands_schedule::{Collective, Region};
use allhands_settings::{Memory, Rule, TransportName};

use super::blocks::Blocks;
use crate::job::Job;
use crate::operation::{Element, Operation};
use crate::plan::Prepared;

/// An allreduce's move has an input and an output for each rank.
const MAX_FUSED_RANKS: usize = MAX_POINTERS / 2;
/// UCC's defaults, which tuning rules compete with.
const CUDA_SCORE: u32 = 40;
const NCCL_SCORE: u32 = 20;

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
    pub fn new(job: &Job, prepared: &Prepared, operation: &Operation) -> Result<Option<Self>, Error> {
        let regions = [operation.src, operation.dst];
        let mut starts = [None; 2];
        // A resized plan knows only the bytes that it touches, but the call's others also say where its buffers are.
        let extents = match prepared.resizer {
            Some(_) => prepared.call.extents(prepared.layout.me, prepared.layout.members().len()),
            None => prepared.extents,
        };
        for slot in (0..2).filter(|slot| extents[*slot] > 0 && !operation.collective.is_dataless()) {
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
        let Routes { kernel, nccl } = routes(job, prepared, operation, memory_of(Some(first)));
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

    pub fn has_fast_route(&self) -> bool {
        self.kernel.is_some() || self.nccl.is_some()
    }
}

pub(super) fn memory_of(allocation: Option<Allocation>) -> Memory {
    allocation.map_or(Memory::Host, |found| if found.is_managed { Memory::CudaManaged } else { Memory::Cuda })
}

/// Ranks may differ in what they find here; a negotiation then falls back.
fn routes(job: &Job, prepared: &Prepared, operation: &Operation, memory: Memory) -> Routes {
    let Operation { collective, aliasing, .. } = *operation;
    let layout = &prepared.layout;
    let reduction = match operation.element {
        _ if collective.is_scan() || collective == Collective::NeighborAlltoallv => return Routes::default(),
        _ if !collective.reduces() => None,
        Element::Builtin(datatype) if !layout.tuning.reproducible && aliasing != Aliasing::InPlaceAtStart => {
            Some((datatype, operation.op))
        }
        _ => return Routes::default(),
    };
    let ranks = layout.members().len();
    let score = |name, rules: &[Rule], default| {
        let covers = |rule: &&Rule| rule.covers(collective, prepared.call.shared_bytes(ranks), memory, ranks);
        let score = rules.iter().rev().filter(covers).find_map(|rule| rule.score).unwrap_or(default);
        if job.settings.transports.allows(name) { score } else { 0 }
    };
    let cuda_score = score(TransportName::Cuda, &layout.tuning.cuda_rules, CUDA_SCORE);
    let nccl_score = score(TransportName::Nccl, &layout.tuning.nccl_rules, NCCL_SCORE);
    let kernel = match reduction {
        Some((datatype, op)) if ranks > 1 => Kernel::fold(datatype, op),
        _ => Some(Kernel::COPY),
    };
    let kernel = kernel.filter(|_| cuda_score > 0 && ranks <= MAX_FUSED_RANKS && !prepared.uses_network);
    let prefers_nccl = ranks > 1 && nccl_score > kernel.map_or(0, |_| cuda_score);
    let nccl = Function::new(collective, reduction).filter(|_| prefers_nccl && nccl::version().is_ok());
    Routes { kernel, nccl }
}
