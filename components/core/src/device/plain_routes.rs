//! The fast routes of plain posts, and what each group of ranks has agreed about them.
//!
//! Each rank finds a call's route by itself, from the scores and the group's verdicts. The first call on a route either
//! confirms it on all members, or has the coordinator rule it out. A call that has no route left is staged at once.

use allhands_cl::Aliasing;
use allhands_cuda::nccl::{self, Function};
use allhands_cuda::{Error, Kernel, MAX_POINTERS};
use allhands_schedule::Collective;
use allhands_settings::TransportName;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::ability::Ability;
use super::rail;
use crate::job::Job;
use crate::plan::Prepared;
use crate::team::Layout;

/// An allreduce's move has an input and an output for each rank.
const MAX_FUSED_RANKS: usize = MAX_POINTERS / 2;
/// The coordinator exchanges ten messages with each rank of a hierarchy, which take about as long as this much data.
const HIERARCHY_BYTES_PER_RANK: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum PlainRoute {
    /// Fused within a node, and as a hierarchy across nodes.
    Kernels,
    Nccl,
}

impl PlainRoute {
    pub const ALL: [Self; 2] = [Self::Kernels, Self::Nccl];

    /// As coll-trace names it.
    pub fn transport(self) -> &'static str {
        match self {
            Self::Kernels => "TL_CUDA",
            Self::Nccl => "TL_NCCL",
        }
    }
}

/// How each route would serve a call, if it can. Ranks may differ in this; the first call then finds that out.
#[derive(Clone, Copy, Default)]
pub(super) struct FastRoutes {
    pub kernel: Option<Kernel>,
    pub nccl: Option<Function>,
    prefers_nccl: bool,
}

impl FastRoutes {
    /// Before any verdict.
    pub fn of(job: &Job, prepared: &Prepared, ability: Ability) -> Self {
        let shape = prepared.call.shape;
        let moves_its_result = shape.collective.reduces() && shape.aliasing == Aliasing::InPlaceAtStart;
        if shape.collective.is_scan() || shape.collective == Collective::NeighborAlltoallv || moves_its_result {
            return Self::default();
        }
        let layout = &prepared.layout;
        let suits_hierarchy = || {
            let is_large = shape.bytes >= HIERARCHY_BYTES_PER_RANK * layout.members().len();
            is_large && rail::serves(shape) && rail::has_rails(layout)
        };
        let suits_kernels = layout.topology.node_counts().most_on_a_node <= MAX_FUSED_RANKS
            && (!prepared.uses_network || suits_hierarchy());
        let allows = |name, score| score > 0 && job.settings.transports.allows(name);
        Self {
            kernel: ability.kernel.filter(|_| suits_kernels && allows(TransportName::Cuda, ability.cuda_score)),
            nccl: ability.nccl.filter(|_| allows(TransportName::Nccl, ability.nccl_score)),
            prefers_nccl: ability.nccl_score > ability.cuda_score,
        }
    }

    /// What the blocks' addresses must be a multiple of.
    pub fn alignment(self, route: PlainRoute) -> usize {
        match route {
            PlainRoute::Kernels => self.kernel.map_or(1, |kernel| kernel.element_bytes),
            PlainRoute::Nccl => self.nccl.map_or(1, |function| function.element_bytes),
        }
    }
}

/// Whether an error would meet every call on a route, unlike a lack of memory or an unsuitable buffer.
pub(super) fn is_lasting(error: &Error) -> bool {
    matches!(error, Error::Unavailable(_) | Error::Failed(_))
}

enum Verdict {
    Works,
    RuledOut(String),
}

/// By the id of the group's layout.
#[derive(Default)]
pub(super) struct Verdicts(HashMap<(u64, PlainRoute), Verdict>);

impl Verdicts {
    /// A call's route, whatever its buffers. NCCL is not loaded for a call that would not take it.
    pub fn route_for(&self, layout: &Layout, routes: FastRoutes) -> Option<PlainRoute> {
        let is_open = |route| self.reason_against(layout, route).is_none();
        let has_kernels = routes.kernel.is_some() && is_open(PlainRoute::Kernels);
        let wants_nccl = routes.nccl.is_some() && (routes.prefers_nccl || !has_kernels);
        if wants_nccl && is_open(PlainRoute::Nccl) && nccl::version().is_ok() {
            return Some(PlainRoute::Nccl);
        }
        has_kernels.then_some(PlainRoute::Kernels)
    }

    /// For a route that has served a call.
    pub fn confirm(&mut self, layout: &Layout, route: PlainRoute) {
        self.0.entry((layout.id, route)).or_insert(Verdict::Works);
    }

    pub fn is_confirmed(&self, layout: &Layout, route: PlainRoute) -> bool {
        matches!(self.0.get(&(layout.id, route)), Some(Verdict::Works))
    }

    /// Says whether that is news. The first reason stands.
    pub fn rule_out(&mut self, layout: &Layout, route: PlainRoute, reason: &str) -> bool {
        let is_news = self.reason_against(layout, route).is_none();
        if is_news {
            self.0.insert((layout.id, route), Verdict::RuledOut(reason.to_owned()));
        }
        is_news
    }

    pub fn reason_against(&self, layout: &Layout, route: PlainRoute) -> Option<&str> {
        let Verdict::RuledOut(reason) = self.0.get(&(layout.id, route))? else { return None };
        Some(reason)
    }
}
