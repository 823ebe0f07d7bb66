//! Many collectives in flight on overlapping teams, started in another order on each rank.

use allhands_schedule::{Collective, Order, Rank};
use allhands_settings::Tuning;
use allhands_sim::{Job, Layout, Operation, Simulation};
use fastrand::Rng;

use crate::cases::*;

fn random_job(rng: &mut Rng, layout: &Layout) -> Job {
    let mut members: Vec<_> = (0..layout.ranks() as Rank).collect();
    rng.shuffle(&mut members);
    members.truncate(rng.usize(1..=2 * layout.ranks()));
    let (algorithm, collective) = pick(rng, &rows().collect::<Vec<_>>());
    let count = pick(rng, &[0, 1, 5, 33, 1000, 40_000]);
    let element = pick(rng, &[1, 2, 8]);
    let mut tuning = if rng.bool() { forcing(algorithm, collective) } else { Tuning::default() };
    tuning.reproducible = rng.u8(..6) == 0;
    tuning.hier = rng.u8(..6) > 0;
    if rng.bool() {
        tuning = pipelined(tuning, 1 + count * element / rng.usize(1..8), rng.usize(1..5), pick(rng, &Order::ALL));
    }
    let operation = random_operation(rng, collective, members.len(), count, element);
    let precision = pick(rng, &PRECISIONS);
    Job::new(layout, members, Operation { precision, ..operation }, &tuning).unwrap()
}

#[test]
fn random_mixes_match_the_serial_reference() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let ranks = rng.usize(2..13);
        let layout = random_layout(rng, ranks, false);
        let jobs: Vec<_> = (0..12).map(|_| random_job(rng, &layout)).collect();
        let result = Simulation { posts: 2, ..Simulation::seeded(seed) }.run(&layout, &jobs);
        assert_eq!(result.err(), None, "seed {seed}");
    }
}

#[test]
fn long_pipelines_and_many_reposts() {
    let layout = Layout::of_nodes([0, 1, 0, 1]);
    for (seed, order) in (0..).zip(Order::ALL) {
        for (fragments, posts) in [(3, 300), (700, 2)] {
            let tuning = pipelined(Tuning::default(), 64, 2, order);
            let job = |kind| Job::on_all(&layout, Operation::new(kind, 16 * fragments, 4), &tuning).unwrap();
            let jobs = [Collective::Allreduce, Collective::Bcast, Collective::Reduce].map(job);
            assert!(jobs.iter().all(|job| job.plans[0].fragments() == fragments));
            assert_eq!(Simulation { posts, ..Simulation::seeded(seed) }.run(&layout, &jobs).err(), None);
        }
    }
}

#[test]
fn offsets_past_32_bits() {
    let layout = Layout::of_sizes(&[2, 2]);
    for collective in [Collective::Allgatherv, Collective::Alltoallv, Collective::Gatherv, Collective::Scatterv] {
        let mut operation = Operation::new(collective, 3, 8);
        operation.spacing.gap = (1 << 28) + 1;
        check(&layout, &operation, &Tuning::default(), Simulation::seeded(1));
    }
}
