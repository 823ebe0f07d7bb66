//! What `allhands simulate` shows and refuses.

use allhands_cl::Layer;
use allhands_schedule::Collective::{self, *};
use allhands_settings::Tuning;
use allhands_sim::{Error, Figure, NodeReport, Scenario};

use crate::cases::{forcing, rows};

#[test]
fn the_table_has_a_row_for_each_level() {
    let text = Scenario::new(Allreduce, 1 << 18, 4, 2).report(&Tuning::default()).unwrap().to_string();
    let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert!(lines[0].starts_with("rab in 4 fragments, depth 4, ordered: correct, modelled time"), "{text}");
    assert_eq!(lines[2], "node 2 1 (1) 1048576 (1048576) 1048576 (1048576) 8 (2)");
    assert_eq!(lines[3], "rank 4 3 (2) 2097152 (1572864) 2097152 (1572864) 24 (6)");
}

#[test]
fn no_count_lies_below_its_bound() {
    for collective in Collective::ALL {
        for (count, ranks, nodes) in [(1, 1, 1), (0, 4, 2), (1, 7, 3), (5000, 12, 2), (5000, 5, 5)] {
            let scenario = Scenario { levels: vec![2], ..Scenario::new(collective, count, ranks, nodes) };
            let report = scenario.report(&Tuning::default()).unwrap();
            let mut figures = report.levels.iter().flat_map(|level| [level.sent, level.received, level.messages]);
            assert!(figures.all(|figure| figure.counted >= figure.bound), "{collective}: {report}");
        }
    }
}

#[test]
fn a_node_also_has_its_transfers_and_copies() {
    let text = |count, nodes| Scenario::new(Allreduce, count, 2, nodes).report(&Tuning::default()).unwrap().to_string();
    assert!(text(2, 1).contains("critical path: 1 (1)\n  Bytes that the busiest rank copies: 16 (16)\n"));
    assert!(!text(1 << 20, 1).contains("critical path") && text(1 << 20, 1).contains("copies: 8388608 (8388608)"));
    assert!(!text(2, 2).contains("critical path") && !text(2, 2).contains("copies"));
}

#[test]
fn transfers_match_the_textbook_counts() {
    for (collective, algorithm, radix, count, counted, bound) in [
        // A binomial tree and recursive doubling are optimal.
        (Bcast, "knomial", 2, 2, 4, 4),
        (Allreduce, "knomial", 2, 2, 4, 4),
        // The root pays for each peer, whether it writes or reads.
        (Bcast, "knomial", 16, 2, 15, 4),
        (Reduce, "knomial", 16, 2, 15, 4),
        (Bcast, "chain", 2, 2, 15, 4),
        // Each message has a flag and two lines of data.
        (Bcast, "knomial", 2, 32, 4 * 3, 4),
        // Messages of 16, 32, 64 and 128 bytes, of which only the first fits beside its flag.
        (Allgather, "knomial", 2, 4, 1 + 2 + 2 + 3, 5),
    ] {
        let basic_rules = vec![format!("{collective}:inf:@{algorithm}").parse().unwrap()];
        let tuning = Tuning { basic_rules, radix: [Some(radix); 16], ..Tuning::default() };
        let report = Scenario::new(collective, count, 16, 1).report(&tuning).unwrap();
        assert_eq!(report.node.unwrap().transfers, Some(Figure { counted, bound }), "{collective}: {report}");
    }
}

#[test]
fn no_algorithm_beats_the_bounds_of_a_node() {
    for (algorithm, collective) in rows() {
        let levels = if algorithm.layer == Layer::Hier { vec![2] } else { Vec::new() };
        for (count, ranks) in [(0, 4), (1, 2), (2, 3), (2, 16), (5, 13), (300, 8)] {
            let scenario = Scenario { levels: levels.clone(), ..Scenario::new(collective, count, ranks, 1) };
            let report = scenario.report(&forcing(algorithm, collective)).unwrap();
            let NodeReport { transfers, copied } = report.node.unwrap();
            let holds = |figure: Figure| figure.counted >= figure.bound;
            assert!(transfers.is_some_and(holds) && holds(copied), "{collective} of {count} on {ranks}: {report}");
        }
    }
}

#[test]
fn nonsense_and_excess_are_refused_with_the_cause() {
    let cases = [
        (Scenario::new(Bcast, 1, 0, 1), "ranks must number"),
        (Scenario::new(Bcast, 1, usize::MAX, 1), "ranks must number"),
        (Scenario::new(Bcast, 1, 4, 5), "nodes, not 5"),
        (Scenario::new(Bcast, 1, 4, 0), "nodes, not 0"),
        (Scenario { levels: vec![2, 0], ..Scenario::new(Bcast, 1, 4, 1) }, "levels"),
        (Scenario { element: 0, ..Scenario::new(Bcast, 1, 4, 1) }, "no element"),
        (Scenario::new(Bcast, usize::MAX, 4, 1), "16 GiB"),
        (Scenario::new(Alltoall, 1, 4096, 64), "up to 2048 ranks"),
        (Scenario::new(Allreduce, 1 << 30, 4096, 64), "chunks"),
    ];
    for (scenario, cause) in cases {
        let error = scenario.report(&Tuning::default()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let disabled = Tuning { basic_rules: vec!["0".parse().unwrap()], ..Tuning::default() };
    assert!(matches!(Scenario::new(Bcast, 1, 4, 1).report(&disabled), Err(Error::Declined(_))));
}
