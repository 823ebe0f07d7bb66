//! What a GPU can do for a collective. It follows from facts that are equal on all ranks, whatever their buffers.

use allhands_cl::Precision;
use allhands_cuda::Kernel;
use allhands_cuda::nccl::Function;
use allhands_settings::{Memory, Rule};

use crate::plan::Prepared;

/// UCC's defaults, which tuning rules compete with.
const CUDA_SCORE: u32 = 40;
const NCCL_SCORE: u32 = 20;
/// Across nodes our kernels need the hosts, so NCCL comes first.
const HIERARCHY_SCORE: u32 = 10;

#[derive(Clone, Copy, Default)]
pub(super) struct Ability {
    /// Set if our kernels have its arithmetic.
    pub kernel: Option<Kernel>,
    /// Set if NCCL has the collective.
    pub nccl: Option<Function>,
    /// Zero where that cannot serve the call, or must not.
    pub cuda_score: u32,
    pub nccl_score: u32,
}

impl Ability {
    pub fn of(prepared: &Prepared, channel: u64, memory: Memory) -> Self {
        let collective = prepared.call.shape.collective;
        let layout = &prepared.layout;
        let ranks = layout.members().len();
        let reduction = prepared.reduction_of_numbers();
        let is_inexact = prepared.call.shape.precision != Precision::Exact;
        // A peer may have forgotten a tagged call, so that cannot wait for ever to learn its route.
        let needs_hosts_order = layout.tuning.reproducible || channel != 0 && has_route_dependent_bits(prepared);
        if collective.reduces() && (reduction.is_none() || is_inexact && needs_hosts_order) {
            return Self::default();
        }
        let kernel = match reduction {
            Some((datatype, op)) if ranks > 1 => Kernel::fold(datatype, op),
            _ => Some(Kernel::COPY),
        };
        let nccl = Function::new(collective, reduction);
        let score = |rules: &[Rule], default| {
            let covers = |rule: &&Rule| rule.covers(collective, prepared.call.shared_bytes(ranks), memory, ranks);
            rules.iter().rev().filter(covers).find_map(|rule| rule.score).unwrap_or(default)
        };
        let cuda_default = if prepared.uses_network { HIERARCHY_SCORE } else { CUDA_SCORE };
        let cuda_score = kernel.map_or(0, |_| score(&layout.tuning.cuda_rules, cuda_default));
        // NCCL does the collectives that only move data as sends and receives.
        let has_nccl = ranks > 1 && (nccl.is_some() || !collective.reduces() && !collective.is_dataless());
        let nccl_score = if has_nccl { score(&layout.tuning.nccl_rules, NCCL_SCORE) } else { 0 };
        Self { kernel, nccl, cuda_score, nccl_score }
    }

    pub fn is_any(self) -> bool {
        self.cuda_score > 0 || self.nccl_score > 0
    }
}

/// Whether routes can differ in the result's bits. Such a call must never take another route because a rank is late.
pub(super) fn has_route_dependent_bits(prepared: &Prepared) -> bool {
    let shape = prepared.call.shape;
    shape.precision != Precision::Exact && (prepared.layout.members().len() > 2 || shape.average)
}
