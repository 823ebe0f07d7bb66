//! What `allhands simulate` shows and refuses.

use allhands_cl::Fabric;
use allhands_schedule::Collective::{self, *};
use allhands_settings::Tuning;
use allhands_sim::{Error, Scenario};

fn scenario(collective: Collective, count: usize, ranks: usize, nodes: usize) -> Scenario {
    Scenario { collective, count, element: 4, ranks, nodes, levels: Vec::new(), fabric: Fabric::default() }
}

#[test]
fn the_table_has_a_row_for_each_level() {
    let text = scenario(Allreduce, 1 << 18, 4, 2).report(&Tuning::default()).unwrap().to_string();
    let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert!(lines[0].starts_with("rab in 4 fragments, depth 4, ordered: correct, modelled time"), "{text}");
    assert_eq!(lines[2], "node 2 1 (1) 1048576 (1048576) 1048576 (1048576) 8 (2)");
    assert_eq!(lines[3], "rank 4 3 (2) 2097152 (1572864) 2097152 (1572864) 40 (6)");
}

#[test]
fn no_count_lies_below_its_bound() {
    for collective in Collective::ALL {
        for (count, ranks, nodes) in [(1, 1, 1), (0, 4, 2), (1, 7, 3), (5000, 12, 2), (5000, 5, 5)] {
            let scenario = Scenario { levels: vec![2], ..scenario(collective, count, ranks, nodes) };
            let report = scenario.report(&Tuning::default()).unwrap();
            let mut figures = report.levels.iter().flat_map(|level| [level.sent, level.received, level.messages]);
            assert!(figures.all(|figure| figure.counted >= figure.bound), "{collective}: {report}");
        }
    }
}

#[test]
fn nonsense_and_excess_are_refused_with_the_cause() {
    let cases = [
        (scenario(Bcast, 1, 0, 1), "ranks must number"),
        (scenario(Bcast, 1, usize::MAX, 1), "ranks must number"),
        (scenario(Bcast, 1, 4, 5), "nodes, not 5"),
        (scenario(Bcast, 1, 4, 0), "nodes, not 0"),
        (Scenario { levels: vec![2, 0], ..scenario(Bcast, 1, 4, 1) }, "levels"),
        (Scenario { element: 0, ..scenario(Bcast, 1, 4, 1) }, "no element"),
        (scenario(Bcast, usize::MAX, 4, 1), "16 GiB"),
        (scenario(Alltoall, 1, 4096, 64), "up to 2048 ranks"),
        (scenario(Allreduce, 1 << 30, 4096, 64), "chunks"),
    ];
    for (scenario, cause) in cases {
        let error = scenario.report(&Tuning::default()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let disabled = Tuning { basic_rules: vec!["0".parse().unwrap()], ..Tuning::default() };
    assert!(matches!(scenario(Bcast, 1, 4, 1).report(&disabled), Err(Error::Declined(_))));
}
