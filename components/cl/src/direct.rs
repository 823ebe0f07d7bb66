//! Plans for ranks that all reach each other at the same cost, as the GPUs of a node do: data goes straight from its
//! source to its destination, and each reduction folds once.

use allhands_schedule::Collective::*;
use allhands_schedule::{Builder, Graph};
use allhands_settings::{AlgorithmId, Memory};

use crate::planner::Planner;
use crate::{Aliasing, Call, Group, Layer, Policy, Shape, algorithms_for};

/// What a round of messages costs.
#[derive(Clone, Copy, Debug)]
pub struct Rounds {
    /// The most bytes that a rank sends to one peer in a round.
    pub most_bytes: usize,
    /// The bytes that a rank could send in the time that it waits at the end of a round.
    pub wait_as_bytes: usize,
}

/// One rank's share of such a plan.
#[derive(Debug)]
pub struct Direct {
    /// It needs no scratch. A reduce-scatter in place leaves its block where that is in the input.
    pub graph: Graph,
    /// Whether ranks send on what they have folded, on each lane's successor. It is equal on all ranks.
    pub has_two_shots: bool,
}

impl Policy<'_> {
    /// The direct plan of `call` for one member of `team`. Without `rounds`, an allreduce takes one shot.
    pub fn plan_direct(&self, team: Group, call: &Call, rounds: Option<Rounds>) -> Direct {
        let collective = call.shape.collective;
        let has_two_shots = collective == Allreduce
            && team.size > 1
            && rounds.is_some_and(|rounds| self.prefers_two_shots(team.size, call.shape.bytes, rounds));
        let id = match collective {
            _ if collective.is_dataless() => return Direct { graph: Graph::default(), has_two_shots },
            Allreduce if has_two_shots => AlgorithmId::Linear,
            Allreduce | Bcast | Reduce => AlgorithmId::Knomial,
            Alltoall | Alltoallv => AlgorithmId::Pairwise,
            _ => AlgorithmId::Linear,
        };
        let mut algorithms = algorithms_for(collective).filter(|algorithm| algorithm.layer == Layer::Basic);
        let algorithm = algorithms.find(|algorithm| algorithm.id == id).expect("every collective has a direct one");
        let aliasing = if call.shape.aliasing == Aliasing::Separate { Aliasing::Separate } else { Aliasing::InPlace };
        let shape = Shape { aliasing, ..call.shape };
        let mut planner = Planner { builder: Builder::default(), shape, selector: self, has_large_messages: false };
        planner.begin_direct_stage(id.name(), team);
        let mut args = call.args(team.me, team.size);
        args.radix = team.size.max(2);
        (algorithm.build)(&mut planner, team, args);
        Direct { graph: planner.builder.finish(), has_two_shots }
    }

    /// A rule of `UCC_TL_CUDA_TUNE` may name `knomial` for one shot, or `linear` for two.
    fn prefers_two_shots(&self, ranks: usize, bytes: usize, rounds: Rounds) -> bool {
        let rules = self.tuning.cuda_rules.iter().rev();
        let covering = rules.filter(|rule| rule.covers(Allreduce, bytes, Memory::Cuda, ranks));
        let named = covering.filter_map(|rule| rule.algorithm.as_ref()?.id()).find_map(|id| match id {
            AlgorithmId::Knomial => Some(false),
            AlgorithmId::Linear => Some(true),
            _ => None,
        });
        let shot = |bytes: usize| {
            let waits = bytes.div_ceil(rounds.most_bytes).max(1);
            (waits as f64) * (rounds.wait_as_bytes as f64) + (bytes * (ranks - 1)) as f64
        };
        named.unwrap_or_else(|| 2.0 * shot(bytes.div_ceil(ranks)) < shot(bytes) && ranks > 2)
    }
}
