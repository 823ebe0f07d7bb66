//! On large nodes with two sockets, the default choices stay near the lower bounds.

use allhands_cl::{AlgorithmId, Shape};
use allhands_schedule::Collective::{self, *};
use allhands_schedule::Rank;
use allhands_settings::Tuning;
use allhands_sim::{Figure, Layout, Report, Scenario};

use crate::cases::MIB;

const POWERS_OF_TWO: [usize; 3] = [64, 128, 256];
const OTHER_SIZES: [usize; 3] = [65, 100, 127];
const FIXED_FORMS: [Collective; 4] = [Allreduce, Bcast, Allgather, ReduceScatter];
const ALL_FORMS: [Collective; 6] = [Allreduce, Bcast, Allgather, ReduceScatter, Allgatherv, ReduceScatterv];

/// Each call on each machine, without a count. The sockets have one cache each, or four.
fn scenarios(sizes: &[usize], collectives: &[Collective]) -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for &ranks in sizes {
        for levels in [vec![2], vec![2, 4]] {
            for &collective in collectives {
                scenarios.push(Scenario { levels: levels.clone(), ..Scenario::new(collective, 0, ranks, 1) });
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
    for scenario in scenarios(&POWERS_OF_TWO, &ALL_FORMS) {
        let report = report(&scenario, 8);
        assert!(is_within(report.node.unwrap().transfers.unwrap(), 1.5), "{scenario:?}: {report}");
    }
}

#[test]
fn other_numbers_of_ranks_take_a_few_times_as_many() {
    for scenario in scenarios(&OTHER_SIZES, &ALL_FORMS) {
        // Here the model puts `gab` just ahead, since it takes the lines of one message to move together.
        let is_near_tie = (scenario.collective, scenario.ranks, &scenario.levels[..]) == (Allgatherv, 65, &[2]);
        let report = report(&scenario, 8);
        let factor = if is_near_tie { 11.0 } else { 4.0 };
        assert!(is_within(report.node.unwrap().transfers.unwrap(), factor), "{scenario:?}: {report}");
    }
}

#[test]
fn blocks_of_a_few_lines_take_few_transfers() {
    for (collective, ranks, bytes) in [(ReduceScatter, 127, 64), (Allgather, 128, 64), (Allgather, 128, 128)] {
        let report = report(&Scenario { levels: vec![2], ..Scenario::new(collective, 0, ranks, 1) }, bytes);
        assert!(is_within(report.node.unwrap().transfers.unwrap(), 1.2), "{collective} of {bytes}: {report}");
    }
}

#[test]
fn in_large_calls_no_rank_copies_or_reads_much_more_than_it_must() {
    for scenario in scenarios(&POWERS_OF_TWO, &FIXED_FORMS) {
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

#[test]
fn the_cost_of_by_level_grows_with_the_ranks_that_one_rank_serves() {
    let micros = |extra_ranks: usize| {
        let mut layout = Layout::even(2 + extra_ranks, 1);
        layout.locations[0][1] = 1;
        let topology = layout.topology(&Vec::from_iter(0..layout.ranks() as Rank));
        let choices =
            layout.policy(&Tuning::default()).alternatives(topology.group(0), &Shape::new(Allreduce, 8).into());
        choices.iter().find(|choice| choice.algorithm.id == AlgorithmId::ByLevel).unwrap().micros
    };
    assert!(micros(255) > 2.0 * micros(63));
}
