//! Every algorithm, for each of its collectives.

use allhands_cl::{Algorithm, Layer};
use allhands_schedule::Collective::{self, *};
use allhands_schedule::Order;
use allhands_settings::AlgorithmId;
use allhands_sim::{Layout, Operation};
use fastrand::Rng;

use crate::cases::*;

/// Tries every row, so that one failure does not hide the next.
fn for_each_row(test: impl Fn(&mut Rng, &'static Algorithm, Collective) + std::panic::RefUnwindSafe) {
    let fails = |(seed, (algorithm, collective)): (u64, (&'static Algorithm, Collective))| {
        let result = std::panic::catch_unwind(|| test(&mut Rng::with_seed(seed), algorithm, collective));
        result.is_err().then(|| format!("{collective}@{} ({:?})", algorithm.id, algorithm.layer))
    };
    let failures: Vec<_> = (0..).zip(rows()).filter_map(fails).collect();
    assert!(failures.is_empty(), "{failures:?}");
}

fn check_random(
    rng: &mut Rng,
    algorithm: &Algorithm,
    collective: Collective,
    layout: &Layout,
    count: usize,
    element: usize,
) {
    let mut tuning = forcing(algorithm, collective);
    tuning.radix = [rng.bool().then(|| pick(rng, &[2, 3, 4, 5, 7, 8, 15, 64])); 16];
    let operation = random_operation(rng, collective, layout.ranks(), count, element);
    check_forced(rng, algorithm, layout, &operation, &tuning);
}

#[test]
fn at_1_to_33_ranks() {
    for_each_row(|rng, algorithm, collective| {
        let is_hier = algorithm.layer == Layer::Hier;
        for ranks in if is_hier { 3 } else { 1 }..=33 {
            for count in [rng.usize(..3), rng.usize(3..100)] {
                let layout = random_layout(rng, ranks, is_hier);
                let element = pick(rng, &[1, 4, 12]);
                check_random(rng, algorithm, collective, &layout, count, element);
            }
        }
    });
}

#[test]
fn at_a_few_hundred_ranks() {
    for_each_row(|rng, algorithm, collective| {
        let ranks = rng.usize(200..260);
        let layout = random_layout(rng, ranks, algorithm.layer == Layer::Hier);
        let count = if matches!(collective, Allreduce | Bcast | Reduce) { 1000 } else { 3 };
        check_random(rng, algorithm, collective, &layout, count, 8);
    });
}

#[test]
fn from_every_root_of_awkward_placements() {
    for_each_row(|rng, algorithm, collective| {
        for layout in placements() {
            for root in 0..if collective.is_rooted() { layout.ranks() } else { 1 } {
                for aliasing in ALIASINGS {
                    let operation = random_operation(rng, collective, layout.ranks(), 37, 4);
                    let operation = Operation { root, aliasing: vec![aliasing], ..operation };
                    check_forced(rng, algorithm, &layout, &operation, &forcing(algorithm, collective));
                }
            }
        }
    });
}

/// The chunk and the window of shared memory and of the network, and the default fragment.
#[test]
fn around_chunks_windows_and_fragments() {
    for_each_row(|rng, algorithm, collective| {
        let is_hier = algorithm.layer == Layer::Hier;
        for boundary in [16 * KIB, 128 * KIB, 144 * KIB, 256 * KIB, MIB, 2 * MIB, 2304 * KIB, 5 * MIB] {
            for step in 0..3 {
                let ranks = rng.usize(if is_hier { 3 } else { 2 }..7);
                let element = pick(rng, &[1, 8, 24]);
                let is_cut = matches!(collective, Allreduce | Bcast | Reduce) && rng.bool();
                let count = boundary / element * if is_cut { ranks } else { 1 } + step - 1;
                let layout = random_layout(rng, ranks, is_hier);
                check_random(rng, algorithm, collective, &layout, count, element);
            }
        }
    });
}

#[test]
fn in_every_pipeline_order() {
    for_each_row(|rng, algorithm, collective| {
        let has_setting =
            algorithm.layer == Layer::Hier || matches!(algorithm.id, AlgorithmId::SraKnomial | AlgorithmId::Srg);
        if !has_setting || !matches!(collective, Allreduce | Bcast | Reduce) {
            return;
        }
        for layout in placements() {
            for (order, depth) in Order::ALL.into_iter().flat_map(|order| [1, 2, 3, 8].map(|depth| (order, depth))) {
                let fragment = pick(rng, &[1, 16, 16, 50, 40_000]);
                let tuning = pipelined(forcing(algorithm, collective), 4 * fragment, depth, order);
                let count = fragment * rng.usize(1..10) + rng.usize(..3) - 1;
                let operation = random_operation(rng, collective, layout.ranks(), count, 4);
                check_forced(rng, algorithm, &layout, &operation, &tuning);
            }
        }
    });
}
