//! Small calls, which start from compiled steps and may have to hand over to a schedule at any of them.

use std::time::Duration;

use allhands::{Call, ErrorKind, InPlace, Op, Result, Team};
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

/// A blocking call has no request until it stalls. By then it may have partial results in scratch, while another thread's
/// calls use that scratch too.
#[test]
fn a_blocking_call_that_stalls_takes_its_partial_results_along() {
    let job = job(|context| {
        let world = context.world();
        let stall = |team: Team, seed| -> Result<()> {
            for (round, collective) in
                (seed..).zip([Reduce, Allreduce, Gather, ReduceScatter, Exscan].repeat(team.size()))
            {
                let trial = Case::new(collective, 5).on(&team);
                team.barrier()?;
                if team.rank() == round as usize / 5 % team.size() {
                    std::thread::sleep(Duration::from_millis(3));
                }
                trial.run(round)?;
            }
            Ok(())
        };
        stall(world.clone(), 0)?;
        let other = world.duplicate()?;
        std::thread::scope(|threads| {
            let thread = threads.spawn(|| stall(other, 1000));
            stall(world, 500).and(thread.join().unwrap())
        })
    });
    job.env("UCC_TL_UCP_KN_RADIX", 2).env("UCC_TUNE", "reduce,allreduce,gather:@knomial").pass_on(&["7"]);
}

#[test]
fn each_repeated_blocking_call_is_counted_and_traced_and_has_its_own_timeout() {
    let job = job(|context| {
        let world = context.world();
        let (team, side) = (world.duplicate()?, world.duplicate()?);
        let served = || context.tally().served(Allreduce);
        let before = served();
        for value in 0..50 {
            assert_eq!(team.allreduce_one(value, Op::Sum)?, 2 * value);
        }
        assert_eq!(served() - before, 50);
        if team.rank() == 0 {
            let mut value = 1;
            let call = Call::allreduce(InPlace, &mut value, Op::Sum).timeout(Duration::from_millis(300));
            let error = team.run(call).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(1)), "{error}");
            assert_eq!(team.bcast(&mut [1], 0).unwrap_err().kind(), ErrorKind::TimedOut);
        }
        drop(team);
        side.barrier()
    });
    job.on("2").pass();
    let text = job.on("2").env("UCC_COLL_TRACE", "info").pass();
    assert_eq!(text.matches("coll_init: Allreduce").count(), 51, "{text}");
}
