//! Small calls, which start from compiled steps and may have to hand over to a schedule at any of them.

use std::time::Duration;

use allhands_core::Collective::{self, *};

use crate::dawdle;
use crate::harness::job;
use crate::reference::Case;

/// Elements that fill a flag's cache line, a slot, a page, a chunk, and more than each.
const COUNTS: [usize; 9] = [1, 4, 5, 96, 97, 1024, 1025, 16384, 16385];

#[test]
fn any_rank_may_be_late_for_any_small_call() {
    let job = job(|context| {
        let world = context.world();
        let mut cases = fastrand::Rng::with_seed(1);
        let mut delays = fastrand::Rng::with_seed(world.rank() as u64);
        for round in 0..1000 {
            let trial = Case::random(&mut cases, world.size(), &COUNTS).on(&world);
            dawdle(&mut delays, 20);
            trial.run(round)?;
        }
        Ok(())
    });
    job.pass_on(&["2", "5", "2+2"]);
}

/// The root fills the ring to one rank, or uses up its credit, after it has sent the same result to others.
#[test]
fn a_send_may_stop_between_two_targets() {
    const CALLS: u64 = 150;
    let job = job(|context| {
        let world = context.world();
        let kinds: [Collective; 2] = [Bcast, Scatter];
        let cases = kinds.into_iter().flat_map(|kind| [2, 300, 16384].map(|count| (kind, count)));
        for ((collective, count), late) in cases.flat_map(|case| (1..world.size()).map(move |late| (case, late))) {
            let trial = Case::new(collective, count).on(&world);
            world.barrier()?;
            if world.rank() == late {
                std::thread::sleep(Duration::from_millis(20));
            }
            (0..CALLS).try_for_each(|round| trial.run(round))?;
        }
        Ok(())
    });
    job.pass_on(&["4"]);
    job.env("ALLHANDS_UNEXPECTED_LIMIT", "20k").pass_on(&["4"]);
}
