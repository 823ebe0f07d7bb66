//! The default choices stay near the lower bounds.

use std::collections::BTreeSet;

use allhands_cl::{Algorithm, Fabric, Layer, Policy, Precision, Shape};
use allhands_schedule::Collective::{self, *};
use allhands_schedule::Task;
use allhands_settings::{AlgorithmId, TransportName, Tuning};
use allhands_sim::{Figure, Job, Layout, Operation, Report, Scenario, Simulation};

use crate::cases::*;

/// The count of 4-byte elements for a vector, or all blocks together, of about `bytes`.
fn count(collective: Collective, ranks: usize, bytes: usize) -> usize {
    bytes.div_ceil(if matches!(collective, Allreduce | Bcast | Reduce | Scan | Exscan) { 4 } else { 4 * ranks })
}

fn report(collective: Collective, bytes: usize, ranks: usize, nodes: usize, levels: &[u32]) -> Report {
    let count = count(collective, ranks, bytes);
    Scenario { levels: levels.to_vec(), ..Scenario::new(collective, count, ranks, nodes) }
        .report(&Tuning::default())
        .unwrap()
}

fn is_near(figure: Figure, factor: f64) -> bool {
    figure.counted >= figure.bound && figure.counted as f64 <= factor * figure.bound as f64
}

#[test]
fn large_messages_load_each_link_little_and_small_ones_take_logarithmic_rounds() {
    for (nodes, each) in [(2, 2), (3, 5), (4, 8), (7, 1), (13, 4), (16, 4), (64, 2)] {
        for collective in [Allreduce, Bcast, Reduce, Allgather, ReduceScatter] {
            for bytes in [MIB, 16 * MIB].into_iter().filter(|bytes| bytes * nodes <= 128 * MIB) {
                let large = report(collective, bytes, nodes * each, nodes, &[]);
                let link = &large.levels[0];
                assert!(is_near(link.sent, 1.1) && is_near(link.received, 1.1), "{collective} of {bytes}: {large}");
            }
            let small = report(collective, 8, nodes * each, nodes, &[]);
            // Ranks that do not fit a recursive exchange add a round at each end.
            assert!(small.levels.iter().all(|level| level.rounds.counted <= level.rounds.bound + 2), "{small}");
        }
    }
}

#[test]
fn on_a_node_each_rank_copies_and_reads_little_more_than_it_must() {
    for ranks in [8, 64, 256] {
        // One pass into shared memory, and one into the output where that is the whole vector.
        for (collective, passes) in
            [(Allreduce, 2.0), (Bcast, 2.0), (Reduce, 2.0), (Allgather, 1.125), (ReduceScatter, 1.0)]
        {
            let report = report(collective, 2 * MIB, ranks, 1, &[]);
            assert!(is_near(report.levels[0].received, 1.1), "{collective}: {report}");
            assert!(
                report.node.unwrap().copied.counted as f64 <= 1.01 * passes * (2 * MIB) as f64,
                "{collective}: {report}"
            );
        }
    }
}

#[test]
fn levels_within_a_node_spread_a_large_allreduce_over_all_ranks() {
    for levels in [&[2][..], &[2, 4]] {
        let report = report(Allreduce, 4 * MIB, 64, 1, levels);
        assert!(is_near(report.levels[0].sent, 1.1), "{report}");
        assert!(is_near(report.levels.last().unwrap().received, 1.1), "{report}");
        assert!(report.node.unwrap().copied.counted <= 9 * MIB, "{report}");
    }
}

#[test]
fn a_broadcast_enters_each_socket_and_each_cache_once() {
    let layout = Layout::even(64, 1).with_levels(&[2, 4]);
    for (root, bytes) in [(0, 8), (37, 40 * KIB), (63, 3 * MIB)] {
        let operation = Operation { root, ..Operation::new(Bcast, bytes, 1) };
        let (_, outcome) = check(&layout, &operation, &Tuning::default(), Simulation::PROMPT);
        let [_, socket, _, cache, _] = outcome.traffic.levels;
        assert_eq!((socket.bytes, cache.bytes), (bytes, 7 * bytes));
    }
}

#[test]
fn a_large_reduce_leaves_each_socket_once() {
    let report = report(Reduce, 2 * MIB, 64, 1, &[2]);
    assert!(is_near(report.levels[0].sent, 1.0), "{report}");
}

#[test]
fn hierarchical_forms_cross_between_two_nodes_once() {
    const BLOCK: usize = 128;
    for (near, far) in [(2, 2), (3, 1), (1, 3), (5, 4)] {
        // `by_level` crosses once for each rail, and so is chosen only within a node.
        let crosses_once =
            |algorithm: &Algorithm| algorithm.layer == Layer::Hier && algorithm.id != AlgorithmId::ByLevel;
        for (algorithm, collective) in rows().filter(|(algorithm, _)| crosses_once(algorithm)) {
            let layout = Layout::of_sizes(&[near, far]);
            let operation = Operation::new(collective, BLOCK / 4, 4);
            let (_, outcome) = check(&layout, &operation, &forcing(algorithm, collective), Simulation::PROMPT);
            let blocks = match collective {
                Allreduce | Barrier => 2,
                Gather | Scatter => far,
                Allgather | Allgatherv | ReduceScatter | ReduceScatterv => near + far,
                Alltoall | Alltoallv => 2 * near * far,
                _ => 1,
            };
            let messages = match algorithm.id {
                AlgorithmId::Relay if collective == Bcast => 8,
                AlgorithmId::Relay => near + far,
                AlgorithmId::SplitRail => 2 * near.min(far),
                _ => 2 - usize::from(collective.is_rooted()),
            };
            let link = &outcome.traffic.levels[0];
            let block = if collective.is_dataless() { 1 } else { BLOCK };
            assert_eq!(
                (link.rounds, link.bytes, link.messages),
                (1, blocks * block, messages),
                "{collective}@{}",
                algorithm.id
            );
        }
    }
}

#[test]
fn small_calls_cross_between_two_nodes_in_one_message_each_way() {
    for collective in rows().filter(|(algorithm, _)| algorithm.layer == Layer::Hier).map(|(_, kind)| kind) {
        let report = report(collective, 4, 16, 2, &[]);
        assert!(is_near(report.levels[0].messages, 1.0), "{collective}: {report}");
    }
}

#[test]
fn two_nodes_of_two_use_rab_at_every_size() {
    for count in (0..28).map(|power| 1 << power) {
        let job = Job::on_all(&Layout::of_sizes(&[2, 2]), Operation::new(Allreduce, count, 4), &Tuning::default());
        assert_eq!(job.unwrap().choice.algorithm.id, AlgorithmId::Rab, "{count} elements");
    }
}

#[test]
fn scratch_does_not_grow_with_the_message() {
    let variants = [(Precision::Exact, false, false), (Precision::Float16, true, false), (Precision::Full, true, true)];
    for layout in placements().into_iter().chain([Layout::even(8, 1), Layout::even(6, 6), Layout::even(64, 32)]) {
        for (collective, (precision, average, reproducible)) in
            Collective::ALL.into_iter().flat_map(|kind| variants.map(|variant| (kind, variant)))
        {
            // Uneven blocks cannot be cut into like fragments, so there these variants copy the input.
            if collective == ReduceScatterv && average {
                continue;
            }
            for bytes in [16 * MIB, 160 * MIB] {
                let plain = Operation::new(collective, count(collective, layout.ranks(), bytes), 4);
                let operation = Operation { precision, average, aliasing: ALIASINGS.to_vec(), ..plain };
                let job = Job::on_all(&layout, operation, &Tuning { reproducible, ..Tuning::default() }).unwrap();
                let scratch = job.plans.iter().map(|plan| plan.scratch_bytes()).max().unwrap();
                let limit = if layout.ranks() > 20 { 32 * MIB } else { 9 * MIB };
                assert!(
                    scratch <= limit,
                    "{collective}@{} of {bytes}, {precision:?}: {scratch} on {layout:?}",
                    job.choice
                );
            }
        }
    }
}

/// The tasks and the peers in the allreduce of a node's leader.
fn plan_size(nodes: usize, each: usize, bytes: usize) -> [usize; 2] {
    let topology = Layout::even(nodes * each, nodes).topology(&Vec::from_iter(0..(nodes * each) as u32));
    let policy = Policy { tuning: &Tuning::default(), network: TransportName::Tcp, fabric: Fabric::default() };
    let planned = policy.plan(topology.group(0), &Shape { element: 4, ..Shape::new(Allreduce, bytes) }.into()).unwrap();
    let tasks = planned.plan.graph(0).tasks();
    let lanes = tasks.iter().flat_map(Task::sources).chain(tasks.iter().flat_map(|task| task.targets.clone()));
    [tasks.len(), lanes.map(|lane| lane.rank).collect::<BTreeSet<_>>().len()]
}

#[test]
fn a_plan_grows_with_the_logarithm_of_the_team() {
    for (nodes, each) in [(1024, 64), (8192, 8), (65_536, 1), (65_535, 1), (1000, 1usize)] {
        for bytes in [8, 64 * KIB, MIB, 160 * MIB] {
            let [tasks, peers] = plan_size(nodes, each, bytes);
            let log = usize::ilog2(nodes) as usize;
            assert!(
                tasks <= 2 * each + 7 * log && peers <= each + 3 * log,
                "{nodes}x{each}, {bytes}: {tasks}, {peers}"
            );
        }
    }
}

#[test]
fn a_neighbour_exchange_costs_the_same_in_any_team() {
    for (ranks, nodes) in [(27, 3), (4096, 64)] {
        let operation = Operation { offsets: vec![1, -1, 3, -3, 9, -9], ..Operation::new(NeighborAlltoallv, 100, 8) };
        let (job, outcome) = check(&Layout::even(ranks, nodes), &operation, &Tuning::default(), Simulation::PROMPT);
        assert!(job.plans.iter().all(|plan| plan.graph(0).tasks().len() == 12 && plan.scratch_bytes() == 0));
        assert_eq!(outcome.traffic.levels.last().unwrap().messages, 6 * ranks);
    }
}

#[test]
fn a_scan_of_thousands_takes_logarithmic_rounds() {
    for collective in [Scan, Exscan] {
        let report = report(collective, 8, 4096, 64, &[]);
        assert!(report.levels.iter().all(|level| level.rounds.counted <= 13), "{report}");
    }
}

#[test]
fn the_choice_follows_the_kind_and_the_speed_of_the_network() {
    let is_whole = |fabric, bytes| {
        let layout = Layout::even(16, 16).with_fabric(fabric);
        let choice = Job::on_all(&layout, Operation::new(Allreduce, bytes, 1), &Tuning::default()).unwrap().choice;
        choice.algorithm.id == AlgorithmId::Knomial
    };
    // An exchange of whole vectors saves rounds and costs bytes, so a slow device ends it sooner.
    assert!(is_whole(Fabric::Tcp { mbits: None }, 8 * KIB));
    assert!(!is_whole(Fabric::Tcp { mbits: Some(1000) }, 8 * KIB));
    assert!(is_whole(Fabric::Rdma { mbits: 400_000 }, 32 * KIB));
    assert!(!is_whole(Fabric::Rdma { mbits: 25_000 }, 32 * KIB));
}

#[test]
fn fragments_are_enlarged_only_where_that_saves_rendezvous() {
    let fragments = |network, fabric| {
        let layout = Layout { network, fabric, ..Layout::even(4, 2) };
        Job::on_all(&layout, Operation::new(Allreduce, MIB, 4), &Tuning::default()).unwrap().plans[0].fragments()
    };
    assert_eq!(fragments(TransportName::Tcp, Fabric::default()), 16);
    assert_eq!(fragments(TransportName::Ucp, Fabric::default()), 16);
    assert_eq!(fragments(TransportName::Mpi, Fabric::default()), 4);
    assert_eq!(fragments(TransportName::Ucp, Fabric::Rdma { mbits: 25_000 }), 4);
}

#[test]
fn large_messages_load_each_link_little_on_any_network() {
    for fabric in [Fabric::Tcp { mbits: Some(1000) }, Fabric::Rdma { mbits: 25_000 }, Fabric::Rdma { mbits: 400_000 }] {
        for collective in [Allreduce, Bcast, Allgather, ReduceScatter] {
            let count = count(collective, 32, 4 * MIB);
            let scenario = Scenario { levels: vec![2], fabric, ..Scenario::new(collective, count, 32, 4) };
            let report = scenario.report(&Tuning::default()).unwrap();
            let link = &report.levels[0];
            assert!(is_near(link.sent, 1.1) && is_near(link.received, 1.1), "{collective} on {fabric:?}: {report}");
        }
    }
}
