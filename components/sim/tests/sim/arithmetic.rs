//! The order of additions, the number of roundings, and averages.

use std::collections::BTreeSet;

use allhands_cl::{Layer, Precision};
use allhands_schedule::Collective::{self, *};
use allhands_schedule::Order;
use allhands_settings::Tuning;
use allhands_sim::{Error, Job, Layout, Operation, Simulation, Sum, Violation};
use fastrand::Rng;

use crate::cases::*;

const REDUCTIONS: [Collective; 4] = [Allreduce, Reduce, ReduceScatter, ReduceScatterv];

fn sums(rng: &mut Rng, layout: &Layout, operation: &Operation, tuning: &Tuning) -> BTreeSet<Sum> {
    check(layout, operation, tuning, Simulation::seeded(rng.u64(..))).1.sums
}

/// On a vector of about `bytes`.
fn reduction(rng: &mut Rng, collective: Collective, ranks: usize, bytes: usize, precision: Precision) -> Operation {
    let count = bytes.div_ceil(if matches!(collective, Allreduce | Reduce | Scan | Exscan) { 4 } else { 4 * ranks });
    Operation { precision, average: false, ..random_operation(rng, collective, ranks, count, 4) }
}

/// That all ranks agree is checked in every run.
#[test]
fn the_order_does_not_depend_on_timing() {
    let rng = &mut Rng::with_seed(1);
    for layout in placements() {
        for (collective, bytes) in REDUCTIONS.into_iter().flat_map(|kind| [(kind, 8), (kind, MIB)]) {
            let operation = reduction(rng, collective, layout.ranks(), bytes, Precision::Full);
            let [first, second] = [(); 2].map(|()| sums(rng, &layout, &operation, &Tuning::default()));
            assert_eq!(first, second);
        }
    }
}

/// The ways in which the elements of many unlike reductions on `ranks` are computed.
fn ways(rng: &mut Rng, ranks: usize, precision: Precision, average: bool, reproducible: bool) -> usize {
    let mut ways = BTreeSet::new();
    for (collective, bytes) in REDUCTIONS.into_iter().flat_map(|kind| [4, 1000, 700 * KIB].map(|bytes| (kind, bytes))) {
        let mut tuning = Tuning { reproducible, radix: [pick(rng, &[None, Some(3)]); 16], ..Tuning::default() };
        if rng.bool() {
            tuning = pipelined(tuning, bytes / rng.usize(1..5), 2, Order::Ordered);
        }
        let operation = Operation { average, ..reduction(rng, collective, ranks, bytes, precision) };
        let layout = random_layout(rng, ranks, false);
        ways.extend(sums(rng, &layout, &operation, &tuning));
    }
    ways.len()
}

#[test]
fn in_reproducible_mode_the_order_depends_only_on_the_team_size() {
    let rng = &mut Rng::with_seed(2);
    for ranks in 1..=33 {
        let precision = PRECISIONS[1 + ranks % 3];
        assert_eq!(ways(rng, ranks, precision, ranks % 4 == 1, true), 1, "{ranks} ranks, {precision:?}");
    }
    assert!(ways(rng, 6, Precision::Full, false, false) > 1, "the default mode has just one order too");
}

#[test]
fn narrow_floats_fold_once_within_a_node() {
    let rng = &mut Rng::with_seed(3);
    let nodes = [Layout::even(3, 1), Layout::even(8, 1), Layout::even(33, 1), Layout::even(16, 1).with_levels(&[2, 2])];
    let pairs = [Layout::of_sizes(&[3, 1]), Layout::even(24, 2).with_levels(&[2, 2])];
    for (layout, folds) in nodes.iter().map(|node| (node, 1)).chain(pairs.iter().map(|pair| (pair, 2))) {
        for (collective, bytes) in REDUCTIONS.into_iter().flat_map(|kind| [(kind, 4), (kind, MIB)]) {
            for precision in [Precision::Bfloat16, Precision::Float16] {
                let operation = reduction(rng, collective, layout.ranks(), bytes, precision);
                let most = sums(rng, layout, &operation, &Tuning::default()).iter().map(|sum| sum.folds).max();
                assert_eq!(most, Some(folds), "{operation:?} on {layout:?}");
            }
        }
    }
}

#[test]
fn every_algorithm_averages_and_float16_never_stores_a_whole_sum() {
    let rng = &mut Rng::with_seed(4);
    for (algorithm, collective) in rows().filter(|(_, collective)| collective.reduces() && !collective.is_scan()) {
        for (ranks, bytes) in [(4, 1500 * KIB), (5, 4), (15, 1000), (28, 100)] {
            // Across nodes, a narrow type rules out no algorithm.
            let layout = Layout::of_nodes((0..ranks).map(|rank| rank % 3));
            for precision in PRECISIONS {
                let operation = Operation { average: true, ..reduction(rng, collective, ranks, bytes, precision) };
                let mut tuning = forcing(algorithm, collective);
                tuning.radix = [(algorithm.layer == Layer::Basic).then(|| rng.u32(2..16)); 16];
                let (job, outcome) = check(&layout, &operation, &tuning, Simulation::seeded(rng.u64(..)));
                assert!(std::ptr::eq(job.choice.algorithm, algorithm));
                let could_overflow = outcome.sums.iter().any(|sum| sum.was_undivided);
                assert!(precision != Precision::Float16 || !could_overflow, "{collective}@{}", job.choice);
            }
        }
    }
}

/// Every run checks the order. An algorithm that cannot keep it must give way, even if a rule names it.
#[test]
fn operations_that_do_not_commute_keep_rank_order() {
    let rng = &mut Rng::with_seed(5);
    let mut served = BTreeSet::new();
    for (algorithm, collective) in rows().filter(|(_, collective)| collective.reduces()) {
        let random = (1..=20).map(|ranks| random_layout(rng, ranks, false));
        for layout in random.collect::<Vec<_>>().into_iter().chain(placements()) {
            let bytes = pick(rng, &[4, 1000, 700 * KIB]);
            let operation = reduction(rng, collective, layout.ranks(), bytes, Precision::NonCommutative);
            let mut tuning = forcing(algorithm, collective);
            tuning.radix = [pick(rng, &[None, Some(2), Some(3)]); 16];
            tuning.reproducible = rng.u8(..8) == 0;
            let (job, _) = check(&layout, &operation, &tuning, Simulation::seeded(rng.u64(..)));
            served.insert((job.choice.algorithm.layer.name(), job.choice.algorithm.id.name(), collective));
        }
    }
    assert!(served.contains(&("hier", "rab", Allreduce)) && !served.contains(&("basic", "ring", Allreduce)));
}

#[test]
fn the_check_of_rank_order_catches_a_ring() {
    let layout = Layout::even(3, 1);
    let tuning = Tuning { basic_rules: vec!["@ring".parse().unwrap()], ..Tuning::default() };
    let commuting = Operation::new(Allreduce, 30, 4);
    let ordered = Operation { precision: Precision::NonCommutative, ..commuting.clone() };
    let mut job = Job::on_all(&layout, ordered, &tuning).unwrap();
    job.plans = Job::on_all(&layout, commuting, &tuning).unwrap().plans;
    let error = Simulation::PROMPT.run(&layout, &[job]).unwrap_err();
    assert!(matches!(error, Error::Wrong { violation: Violation::OutOfOrder, .. }), "{error}");
}

#[test]
fn reproducible_scans_and_operations_that_do_not_commute_have_one_order() {
    let rng = &mut Rng::with_seed(6);
    let tuning = Tuning { reproducible: true, ..Tuning::default() };
    let scans = [Scan, Exscan].map(|scan| (scan, Precision::Full));
    for (collective, precision) in REDUCTIONS.map(|kind| (kind, Precision::NonCommutative)).into_iter().chain(scans) {
        let [first, second] = [(Layout::even(7, 1), 400), (Layout::even(7, 3), MIB)].map(|(layout, bytes)| {
            let operation = reduction(rng, collective, 7, bytes, precision);
            sums(rng, &layout, &operation, &tuning)
        });
        assert_eq!(first, second, "{collective}");
    }
}
