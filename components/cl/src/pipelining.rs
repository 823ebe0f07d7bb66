//! Decides how a call is cut into fragments.

use allhands_schedule::Collective::{Allreduce, Bcast, Exscan, Reduce, ReduceScatter};
use allhands_schedule::{Order, Pipeline};
use allhands_settings::{AlgorithmId, Pipelining, TransportName};

use crate::cost::{MAX_DEFAULT_FRAGMENT_BYTES, default_fragment_bytes};
use crate::{Choice, Fabric, Group, Layer, Medium, Policy, Precision, Shape};

const DEFAULT_DEPTH: usize = 4;
/// A link of an exscan's chain takes in a whole fragment before it passes that on, so fragments stand for chunks.
const EXSCAN_CHAIN: Pipelining = Pipelining::Fixed {
    threshold: 0,
    fragment_bytes: 128 << 10,
    min_fragments: 1,
    depth: DEFAULT_DEPTH,
    order: Order::Ordered,
};

pub(crate) fn for_call(policy: &Policy, team: Group, shape: Shape, choice: Choice) -> Pipeline {
    let tuning = policy.tuning;
    let has_divide_stage = shape.average && !choice.folds_once(team.size);
    let setting = match (shape.collective, choice.algorithm.id) {
        (Allreduce, AlgorithmId::Rab) => tuning.rab,
        (Allreduce, AlgorithmId::SplitRail) => tuning.split_rail,
        (Allreduce, AlgorithmId::SraKnomial) => tuning.allreduce_sra,
        (Bcast, AlgorithmId::TwoStep) => tuning.bcast_2step,
        (Reduce, AlgorithmId::TwoStep) => tuning.reduce_2step,
        (Reduce, AlgorithmId::Srg) => tuning.reduce_srg,
        // It is one stage, and has no scratch.
        (Bcast, AlgorithmId::Relay) => Pipelining::Off,
        (Exscan, AlgorithmId::Chain) => EXSCAN_CHAIN,
        (Allreduce | Bcast | Reduce, _) => Pipelining::Auto,
        // These work on a copy of the input.
        (ReduceScatter, AlgorithmId::ViaAllreduce) => Pipelining::Auto,
        (ReduceScatter, _) if has_divide_stage && shape.precision == Precision::Float16 => Pipelining::Auto,
        _ => Pipelining::Off,
    };
    // A flat algorithm overlaps its own steps by streaming; fragments only bound the scratch that some then need.
    let has_stages = choice.algorithm.layer == Layer::Hier || tuning.reproducible;
    let (fragment_bytes, depth, order) = match setting {
        Pipelining::Auto if has_stages || has_divide_stage => {
            let parts = team.split().map_or(team.size, |split| split.parts());
            let blocks = if shape.collective == ReduceScatter { team.size } else { 1 };
            let mut fragment_bytes = default_fragment_bytes(parts);
            if prefers_large_fragments(policy) && team.link().medium == Medium::Network {
                fragment_bytes = enlarged(fragment_bytes, shape.bytes * blocks);
            }
            (fragment_bytes / blocks, DEFAULT_DEPTH, Order::Ordered)
        }
        Pipelining::Fixed { threshold, fragment_bytes, min_fragments, depth, order } if shape.bytes >= threshold => {
            let share = shape.bytes.div_ceil(min_fragments.max(1)).next_multiple_of(shape.element as usize);
            (fragment_bytes.min(share), depth, order)
        }
        _ => return Pipeline::WHOLE,
    };
    let element = shape.element as usize;
    Pipeline { fragment_bytes: (fragment_bytes - fragment_bytes % element).max(element), depth, order }
}

/// UCX's TCP sends the messages of an ordinary fragment eagerly, so there is no rendezvous to save.
fn prefers_large_fragments(policy: &Policy) -> bool {
    let is_tcp_of_ucx = policy.network == TransportName::Ucp && matches!(policy.fabric, Fabric::Tcp { .. });
    policy.prefers_large_messages() && !is_tcp_of_ucx
}

/// Up to four times the fragment, for as long as a call of `bytes` has enough of them to fill the pipeline.
fn enlarged(fragment_bytes: usize, bytes: usize) -> usize {
    let factor = (bytes / DEFAULT_DEPTH / fragment_bytes).clamp(1, 4);
    (fragment_bytes * factor).min(MAX_DEFAULT_FRAGMENT_BYTES)
}
