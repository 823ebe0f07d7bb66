//! Seeded random cases, and the means to force an algorithm.

use allhands_cl::{ALGORITHMS, Algorithm, Aliasing, Fabric, Layer, Precision};
use allhands_schedule::{Collective, Order};
use allhands_settings::{Pipelining, TransportName, Tuning};
use allhands_sim::{Job, Layout, Operation, Outcome, Simulation, Spacing};
use fastrand::Rng;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const ALIASINGS: [Aliasing; 3] = [Aliasing::Separate, Aliasing::InPlace, Aliasing::InPlaceAtStart];
pub const PRECISIONS: [Precision; 4] = [Precision::Exact, Precision::Full, Precision::Bfloat16, Precision::Float16];

/// Every algorithm with each of its collectives.
pub fn rows() -> impl Iterator<Item = (&'static Algorithm, Collective)> {
    ALGORITHMS.iter().flat_map(|algorithm| algorithm.collectives.iter().map(move |kind| (algorithm, *kind)))
}

pub fn forcing(algorithm: &Algorithm, collective: Collective) -> Tuning {
    let rules = vec![format!("{collective}:inf:@{}", algorithm.id).parse().unwrap()];
    match algorithm.layer {
        Layer::Basic => Tuning { basic_rules: rules, ..Tuning::default() },
        Layer::Hier => Tuning { hier_rules: rules, ..Tuning::default() },
    }
}

pub fn pipelined(tuning: Tuning, fragment_bytes: usize, depth: usize, order: Order) -> Tuning {
    let all = Pipelining::Fixed { threshold: 0, fragment_bytes, min_fragments: 1, depth, order };
    Tuning {
        rab: all,
        split_rail: all,
        bcast_2step: all,
        reduce_2step: all,
        allreduce_sra: all,
        reduce_srg: all,
        ..tuning
    }
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// The placements that have tripped other libraries.
pub fn placements() -> Vec<Layout> {
    let mut layouts = [&[2, 2][..], &[3, 1], &[1, 3], &[4, 2, 1], &[3, 3]].map(Layout::of_sizes).to_vec();
    layouts.extend(
        [&[0, 1, 0, 1, 0][..], &[0, 1, 1, 0], &[0, 1, 2, 0, 1, 2, 0, 1]].map(|nodes| Layout::of_nodes(nodes.to_vec())),
    );
    layouts.extend([Layout::even(8, 1).with_levels(&[2, 2]), Layout::even(19, 2).with_levels(&[2, 2, 2])]);
    layouts
}

/// Blocked, interleaved or random; flat or nested. From three ranks on it has parts, if `has_parts`.
pub fn random_layout(rng: &mut Rng, ranks: usize, has_parts: bool) -> Layout {
    let nodes = if has_parts { rng.usize(2..ranks.max(3)).min(rng.usize(2..20)) } else { rng.usize(1..=ranks) };
    let mut layout = match rng.u8(..4) {
        0 => Layout::even(ranks, nodes),
        1 => Layout::of_nodes((0..ranks).map(|rank| rank % nodes)),
        2 => Layout::of_nodes((0..ranks).map(|rank| if rank < 2 { rank } else { rng.usize(..nodes) })),
        _ => Layout::even(ranks, 1).with_levels(if has_parts { &[2] } else { &[] }),
    };
    if rng.u8(..3) == 0 {
        layout = layout.with_levels(pick(rng, &[&[2][..], &[2, 3], &[2, 2, 2]]));
    }
    let network = pick(rng, &[TransportName::Tcp, TransportName::Ucp]);
    let fabric = pick(rng, &[Fabric::default(), Fabric::default(), Fabric::Rdma { mbits: 25_000 }]);
    Layout { oversubscription: pick(rng, &[1.0, 1.0, 1.0, 3.0]), network, ..layout }.with_fabric(fabric)
}

/// Any root, aliasing and spacing, with blocks of about `count` elements.
pub fn random_operation(
    rng: &mut Rng,
    collective: Collective,
    ranks: usize,
    count: usize,
    element: usize,
) -> Operation {
    let mut operation = Operation::new(collective, count, element);
    operation.root = rng.usize(..ranks);
    operation.counts.extend((0..rng.usize(..7)).map(|_| pick(rng, &[0, 1, count / 2, count, count + 1])));
    operation.spacing = Spacing { gap: rng.usize(..3), reversed: rng.bool() };
    operation.aliasing = (0..pick(rng, &[1, 1, 5])).map(|_| pick(rng, &ALIASINGS)).collect();
    operation.average = rng.u8(..4) == 0;
    if collective == Collective::NeighborAlltoallv {
        operation.offsets = (0..rng.usize(..7)).map(|_| rng.isize(-3..=3)).collect();
    }
    operation
}

/// Runs one job, and names the case if it fails.
pub fn check(layout: &Layout, operation: &Operation, tuning: &Tuning, simulation: Simulation) -> (Job, Outcome) {
    let run = |job: Job| simulation.run(layout, std::slice::from_ref(&job)).map(|outcome| (job, outcome));
    Job::on_all(layout, operation.clone(), tuning).and_then(run).unwrap_or_else(|error| {
        let nodes = &layout.locations[..layout.ranks().min(40)];
        panic!("{error}\n{operation:?}\n{} ranks: {nodes:?}\n{simulation:?}\n{tuning:?}", layout.ranks())
    })
}

/// Runs one job twice on the delivery that the seed picks, and asserts that `algorithm` served it.
pub fn check_forced(rng: &mut Rng, algorithm: &Algorithm, layout: &Layout, operation: &Operation, tuning: &Tuning) {
    let posts = if layout.ranks() > 100 { 1 } else { 2 };
    let (job, _) = check(layout, operation, tuning, Simulation { posts, ..Simulation::seeded(rng.u64(..)) });
    assert!(std::ptr::eq(job.choice.algorithm, algorithm), "{} served in place of {}", job.choice, algorithm.id);
    assert!(job.choice.is_forced);
}
