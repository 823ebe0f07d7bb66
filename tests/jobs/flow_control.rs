//! Ranks that are far apart in time: the budget slows senders down, and what is no longer needed is given back.

use std::time::{Duration, Instant};

use allhands::{Call, Op};
use allhands_core::Collective;

use crate::harness::{Usage, job};
use crate::reference::Case;

const LAYOUTS: [&str; 2] = ["3", "1+1+1"];

#[test]
fn every_collective_works_with_any_budget() {
    let job = job(|context| {
        let world = context.world();
        for (collective, count) in Collective::ALL.into_iter().flat_map(|it| [(it, 3), (it, 5_000), (it, 300_000)]) {
            let trial = Case::new(collective, count).on(&world);
            let (src, mut dst) = trial.buffers(0);
            trial.run_on(&src, &mut dst)?;
            trial.check(0, Some(&src), &dst);
        }
        Ok(())
    });
    for budget in ["0", "20k"] {
        job.env("ALLHANDS_UNEXPECTED_LIMIT", budget).pass_on(&["4", "2+2"]);
    }
}

/// Each rank has another budget, too.
#[test]
fn one_teams_backlog_does_not_stop_another() {
    let job = crate::harness::bare_job(|| {
        let budget = (100_000 << crate::harness::own_rank()).to_string();
        let context = crate::context_with(&[("ALLHANDS_UNEXPECTED_LIMIT", &budget)])?;
        let (busy, late) = (context.world(), context.world().duplicate()?);
        let is_root = late.rank() == 0;
        let mut buffers: Vec<_> = (0..500).map(|call| vec![if is_root { call } else { -1 }; 1000]).collect();
        allhands::scope(|scope| {
            let mut start_all = Some(&mut buffers);
            let mut start = || {
                start_all
                    .take()
                    .into_iter()
                    .flatten()
                    .try_for_each(|it| late.start(scope, Call::bcast(&mut it[..], 0)).map(drop))
            };
            if is_root {
                start()?;
            }
            for round in 0..200 {
                assert_eq!(busy.allreduce_one(round, Op::Sum)?, 3 * round);
            }
            start()
        })?;
        assert!((0..).zip(&buffers).all(|(call, buffer)| buffer.iter().all(|value| *value == call)));
        Ok(())
    });
    job.pass_on(&LAYOUTS);
}

/// If they were kept, they would fill the root's share, and its broadcasts would wait for receives that never come.
#[test]
fn messages_for_a_destroyed_team_are_dropped() {
    let job = job(|context| {
        let world = context.world();
        for _ in 0..100 {
            let team = world.duplicate()?;
            if world.rank() == 0 {
                team.bcast(&mut [0u8; 4096], 0)?;
            }
            world.barrier()?;
        }
        Ok(())
    });
    job.env("ALLHANDS_UNEXPECTED_LIMIT", "200k").env("ALLHANDS_TIMEOUT", 20).pass_on(&LAYOUTS);
}

#[test]
fn idle_chunks_go_back_to_the_system_while_no_call_is_made() {
    job(|context| {
        let world = context.world();
        world.barrier()?;
        let before = Usage::now().shared_kib;
        world.run(Call::alltoall(&vec![1u8; 3 << 22], &mut vec![0u8; 3 << 22]))?;
        assert!(Usage::now().shared_kib > before + 1024);
        let started = Instant::now();
        while Usage::now().shared_kib > before + 256 {
            assert!(started.elapsed() < Duration::from_secs(30), "{:?}", Usage::now());
            std::thread::sleep(Duration::from_millis(100));
        }
        let mut values = vec![world.rank() as u32; 1 << 20];
        world.bcast(&mut values, 1)?;
        assert!(values.iter().all(|value| *value == 1));
        Ok(())
    })
    .pass_on(&["3"]);
}
