//! On large nodes with two sockets, the default choices stay near the lower bounds.

use allhands_cl::{Fabric, Shape};
use allhands_schedule::Collective::{self, *};
use allhands_schedule::Rank;
use allhands_settings::Tuning;
use allhands_sim::{Figure, Layout, Report, Scenario};

use crate::cases::MIB;

/// Each call on each machine, without a count. The sockets have one cache each, or four.
fn scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for ranks in [64, 128, 256] {
        for levels in [vec![2], vec![2, 4]] {
            for collective in [Allreduce, Bcast, Allgather, ReduceScatter] {
                let levels = levels.clone();
                let fabric = Fabric::default();
                scenarios.push(Scenario { collective, count: 0, element: 4, ranks, nodes: 1, levels, fabric });
            }
        }
    }
    scenarios
}

fn report(scenario: &Scenario, bytes: usize) -> Report {
    Scenario { count: bytes / scenario.element, ..scenario.clone() }.report(&Tuning::default()).unwrap()
}

fn is_within(figure: Figure, factor: f64) -> bool {
    figure.counted as f64 <= factor * figure.bound as f64
}

fn has_blocks(collective: Collective) -> bool {
    matches!(collective, Allgather | ReduceScatter)
}

#[test]
fn small_calls_take_few_transfers() {
    for scenario in scenarios() {
        let report = report(&scenario, 8);
        assert!(is_within(report.node.unwrap().transfers.unwrap(), 1.5), "{scenario:?}: {report}");
    }
}

#[test]
fn in_large_calls_no_rank_copies_or_reads_much_more_than_it_must() {
    for scenario in scenarios() {
        let Scenario { collective, ranks, .. } = scenario;
        let report = report(&scenario, if has_blocks(collective) { MIB / ranks } else { MIB });
        let read = report.levels.last().unwrap().received;
        assert!(is_within(report.node.unwrap().copied, 1.2) && is_within(read, 1.2), "{scenario:?}: {report}");

        // Blocks of 1 MiB each take too long to simulate here. The same algorithm moves them in the same proportions.
        let layout = Layout::even(ranks, 1).with_levels(&scenario.levels);
        let topology = layout.topology(&Vec::from_iter(0..ranks as Rank));
        let call = Shape::new(collective, MIB).into();
        let choice = layout.policy(&Tuning::default()).choose(topology.group(0), &call).unwrap();
        assert_eq!(choice.algorithm, report.choice.algorithm, "{scenario:?}");
    }
}
