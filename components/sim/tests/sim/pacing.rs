//! Flow control: what a late rank has to hold, and how many peers an alltoall sends to at once.

use allhands_cl::Aliasing;
use allhands_schedule::Collective::{self, Alltoall, Gather};
use allhands_schedule::Rank;
use allhands_settings::{AlgorithmId, Tuning};
use allhands_sim::{Delivery, Job, Layout, Operation, Simulation};

use crate::cases::{forcing, rows};

const RANKS: usize = 4096;
const BLOCK: usize = 8 << 10;
const POSTS: usize = 12;

fn forced(collective: Collective, id: AlgorithmId) -> Tuning {
    let (algorithm, _) = rows().find(|(algorithm, kind)| algorithm.id == id && *kind == collective).unwrap();
    forcing(algorithm, collective)
}

/// The most that the root holds, if it starts only when all others have run as far as they can.
fn held_by_late_root(budget: usize) -> usize {
    let layout = Layout::even(RANKS, 1);
    let tuning = forced(Gather, AlgorithmId::Linear);
    let job = Job::on_all(&layout, Operation::new(Gather, BLOCK, 1), &tuning).unwrap();
    assert_eq!(job.choice.algorithm.id, AlgorithmId::Linear);
    let delivery = Delivery { budget, ..Delivery::PROMPT };
    let simulation = Simulation { delivery, posts: POSTS, late_rank: Some(0), ..Simulation::PROMPT };
    simulation.run(&layout, &[job]).unwrap().traffic.most_held[0]
}

#[test]
fn a_late_root_of_4096_ranks_stays_within_its_budget() {
    const BUDGET: usize = 256 << 20;
    assert_eq!(held_by_late_root(usize::MAX), (RANKS - 1) * POSTS * BLOCK);
    const { assert!((RANKS - 1) * POSTS * BLOCK > BUDGET) };
    assert!((BUDGET / 4..=BUDGET).contains(&held_by_late_root(BUDGET)));
}

fn pairwise(ranks: usize, aliasing: Aliasing) -> (Layout, Job) {
    let layout = Layout::even(ranks, 1);
    let operation = Operation { aliasing: vec![aliasing], ..Operation::new(Alltoall, 3 << 20, 1) };
    let tuning = forced(Alltoall, AlgorithmId::Pairwise);
    let job = Job::on_all(&layout, operation, &tuning).unwrap();
    (layout, job)
}

#[test]
fn an_alltoall_of_large_blocks_ends_on_every_link_also_in_place() {
    for aliasing in [Aliasing::Separate, Aliasing::InPlace] {
        let (layout, job) = pairwise(13, aliasing);
        let jobs = [job];
        for (seed, delivery) in (0..).zip(Delivery::all()) {
            Simulation { seed, delivery, ..Simulation::PROMPT }.run(&layout, &jobs).unwrap();
        }
    }
}

#[test]
fn an_alltoall_sends_large_blocks_to_a_few_peers_at_a_time() {
    let (_, job) = pairwise(40, Aliasing::Separate);
    let first: Vec<Rank> =
        job.plans[0].graph(0).first_tasks().flat_map(|task| &task.targets).map(|lane| lane.rank).collect();
    assert_eq!(first, [1, 2, 3, 4, 5, 6, 7, 8]);
}
