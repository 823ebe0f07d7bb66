//! Things end in any order, and long runs leak nothing.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use allhands::{Call, Context, Error, InPlace, Op, Result};
use allhands_core::{Operation, TeamId, TeamOptions};

use crate::harness::{Usage, bare_job, job};
use crate::reference::Case;

#[test]
fn a_scope_drains_on_an_error_and_on_a_panic() {
    job(|context| {
        let world = context.world();
        for should_panic in [false, true] {
            let mut ones = vec![1; 100_000];
            std::thread::sleep(Duration::from_millis(30 * context.rank() as u64));
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                allhands::scope(|scope| -> Result<()> {
                    let _forgotten =
                        std::mem::ManuallyDrop::new(world.start(scope, Call::allreduce(InPlace, &mut ones, Op::Sum))?);
                    if should_panic { resume_unwind(Box::new(())) } else { Err(Error::invalid("early")) }
                })
            }));
            assert_eq!(outcome.ok(), (!should_panic).then(|| Err(Error::invalid("early"))));
            assert!(ones.iter().all(|sum| *sum == 2));
        }
        world.barrier()
    })
    .on("2")
    .pass();
}

#[test]
fn a_running_request_may_be_dropped_or_forgotten() {
    job(|context| {
        let world = context.world();
        for give_up in [drop, std::mem::forget] {
            let mut request = world.persistent(Call::allreduce(InPlace, vec![1; 1_000_000], Op::Sum))?;
            request.start()?;
            if world.rank() == 0 {
                give_up(request);
            } else {
                assert!(request.dst()?.iter().all(|sum| *sum == 2));
            }
            let churn = vec![7; 1_000_000];
            world.barrier()?;
            assert!(churn.iter().all(|value| *value == 7));
        }
        Ok(())
    })
    .on("2")
    .pass();
}

#[test]
fn teams_requests_and_buffers_outlive_their_makers() {
    job(|context| {
        let (team, mut shared) = (context.world().duplicate()?, context.allocate_shared::<u32>(100_000)?);
        drop(context);
        shared.fill(team.allreduce_one(1, Op::Sum)?);
        let mut request = team.persistent(Call::allreduce(InPlace, shared, Op::Sum))?;
        drop(team);
        request.run()?;
        assert!(request.into_buffers().1.iter().all(|sum| *sum == 9));
        Ok(())
    })
    .pass_on(&["3", "2+1"]);
}

#[test]
fn a_rank_may_exit_right_after_its_last_call() {
    job(|context| {
        std::thread::sleep(Duration::from_millis(if context.rank() == 0 { 0 } else { 400 }));
        Case::new(allhands_core::Collective::Bcast, 100).on(&context.world()).run(0)?;
        std::mem::forget(context);
        Ok(())
    })
    .on("2")
    .pass();
}

#[test]
fn contexts_come_and_go_without_a_trace() {
    bare_job(|| {
        let cycle = |_| Case::new(allhands_core::Collective::Allreduce, 2000).on(&Context::from_env()?.world()).run(0);
        (0..3).try_for_each(cycle)?;
        let before = Usage::now();
        (0..150).try_for_each(cycle)?;
        before.assert_flat();
        Ok(())
    })
    .on("2+1")
    .pass();
}

#[test]
fn a_hundred_thousand_team_cycles_stay_flat() {
    job(|context| {
        let world = context.world();
        let cycle = |round: u64| world.duplicate()?.allreduce_one(round, Op::Sum).map(|sum| assert_eq!(sum, 4 * round));
        (0..2000).try_for_each(cycle)?;
        let before = Usage::now();
        (0..100_000).try_for_each(cycle)?;
        before.assert_flat();
        let teams = (0..3000).map(|_| world.duplicate()).collect::<Result<Vec<_>>>()?;
        for (team, round) in teams.iter().rev().zip(0..) {
            assert_eq!(team.allreduce_one(round, Op::Sum)?, 4 * round);
        }
        assert!(Usage::now().descriptors <= before.descriptors + 8);
        Ok(())
    })
    .on("4")
    .pass();
}

/// These teams are told apart by counting, as those of the C API are.
#[test]
fn teams_without_an_agreed_name_stay_flat() {
    bare_job(|| {
        let config = allhands::Config::from_env(None, None)?;
        let mut rendezvous = allhands::Rendezvous::meet(&allhands::Identity::from_env()?, &config.settings())?;
        let context = allhands_core::Context::new(&mut rendezvous, Ok(config), Default::default())?;
        let cycle = |round: u64| {
            for id in [TeamId::InOrder, TeamId::Given(7), TeamId::Given(round)] {
                let team = context.team(vec![0, 1], TeamOptions { id, ..TeamOptions::default() })?;
                let barrier = team.init(&Operation::new(allhands_core::Collective::Barrier))?;
                barrier.post()?;
                barrier.wait()?;
            }
            Ok::<(), Error>(())
        };
        (0..2000).try_for_each(cycle)?;
        let before = Usage::now();
        (2000..150_000).try_for_each(cycle)?;
        before.assert_flat();
        Ok(())
    })
    .on("2")
    .pass();
}

#[test]
fn a_million_mixed_collectives_stay_flat() {
    job(|context| {
        let (world, mut random) = (context.world(), fastrand::Rng::with_seed(1));
        let trials: Vec<_> =
            (0..500).map(|_| Case::random(&mut random, 3, &[0, 1, 2, 9, 40, 150]).on(&world)).collect();
        let run = |round: u64| trials[round as usize % trials.len()].run(round);
        (0..20_000).try_for_each(run)?;
        let before = Usage::now();
        (0..1_000_000).try_for_each(run)?;
        before.assert_flat();
        Ok(())
    })
    .on("3")
    .pass();
}
