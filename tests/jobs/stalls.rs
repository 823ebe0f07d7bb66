//! A job that does not move says why, once and by its own rank numbers, and can be asked at any time.

use std::time::{Duration, Instant};

use allhands::{Call, Context, ErrorKind, Op, Result, Team};
use allhands_core::running_jobs;

use crate::harness::{TIME_LIMIT, argument, die, job, say};
use crate::side_by_side;

/// Four ranks in two rows and two columns. Rank 3 is the second of both its teams.
fn row_and_column(context: &Context) -> Result<(Team, Team)> {
    let world = context.world();
    let rank = world.rank();
    Ok((world.subteam([rank & 2, rank | 1])?, world.subteam([rank & 1, rank | 2])?))
}

/// Asks this process's own job until its status is as expected.
fn await_status(context: &Context, is_expected: impl Fn(&str) -> bool) -> String {
    let started = Instant::now();
    loop {
        let jobs = running_jobs().unwrap();
        let own = jobs.iter().find(|job| job.pids.contains(&std::process::id())).expect("the job is found");
        assert_eq!(own.ranks, context.size());
        let status = own.status().unwrap();
        if is_expected(&status) {
            return status;
        }
        assert!(started.elapsed() < TIME_LIMIT / 4, "{status}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn a_chain_of_waits_is_followed_to_its_first_cause_and_reported_once() {
    let job = job(|context| {
        let (row, column) = row_and_column(&context)?;
        row.set_name(&format!("row \x1b{}", context.rank() / 2));
        context.world().barrier()?;
        if context.rank() == 3 {
            say(format_args!("stuck: (pid {})", std::process::id()));
            std::thread::sleep(Duration::from_secs(5));
        }
        assert_eq!(row.allreduce_one(1, Op::Sum)? + column.allreduce_one(1, Op::Sum)?, 4);
        Ok(())
    });
    side_by_side(&["4", "2+2"], 2, |layout| {
        let text = job.env("ALLHANDS_STALL_REPORT", 1).on(layout).pass();
        let pid = text.lines().find_map(|line| line.strip_prefix("stuck: ")).unwrap();
        let reports: Vec<_> = text.lines().filter(|line| line.starts_with("allhands: ")).collect();
        let [headline] = reports[..] else { panic!("{text}") };
        assert!(headline.contains(": rank 3 on ") && headline.ends_with(&format!("{pid} has not arrived")), "{text}");
        assert!(
            text.contains("rank 2 waits for rank 3 in call 1 (allreduce of 1 int32, op sum) on team \"row "),
            "{text}"
        );
        assert!(text.contains("rank 0 waits for rank 2 in") && text.contains("(ranks 0, 2)"), "{text}");
        assert!(!text.contains('\x1b'), "{text}");
    });
}

#[test]
fn a_cycle_between_two_teams_is_called_a_deadlock() {
    let job = job(|context| {
        let world = context.world();
        let teams = [world.duplicate()?, world.duplicate()?];
        teams[0].set_name("left");
        teams[1].set_name("right");
        world.barrier()?;
        let error = teams[world.rank()].run(Call::barrier().timeout(Duration::from_secs(4))).unwrap_err();
        assert!(error.kind() == ErrorKind::TimedOut && error.to_string().contains("deadlock"), "{error}");
        world.barrier()
    });
    side_by_side(&["2", "1+1"], 2, |layout| {
        let text = job.env("ALLHANDS_STALL_REPORT", 1).on(layout).pass();
        assert_eq!(text.matches("allhands: ").count(), 1, "{text}");
        assert!(text.contains("allhands: deadlock for ") && text.contains("wait for each other"), "{text}");
        assert!(
            text.contains("rank 0 waits for rank 1 in call 1 (barrier") && text.contains("team \"right\""),
            "{text}"
        );
    });
}

#[test]
fn the_status_shows_what_each_rank_is_in_or_last_did() {
    let job = job(|context| {
        let (row, column) = row_and_column(&context)?;
        context.world().bcast(&mut [0u8; 3], 0)?;
        if context.rank() == 3 {
            // Each rank notices in its own time that it is blocked.
            let status = await_status(&context, |status| status.matches("has waited for").count() == 3);
            assert!(status.starts_with("stall for ") && status.contains("rank 0 waits for rank 2"), "{status}");
            let line_of = |rank| status.lines().find(|line| line.starts_with(&format!("rank {rank} on "))).unwrap();
            assert!(line_of(3).contains("last did call 1 (bcast of 3 bytes, root 0)"), "{status}");
            assert!(line_of(2).contains("has waited for") && line_of(2).contains("(ranks 2, 3)"), "{status}");
        }
        row.barrier()?;
        column.barrier()?;
        // A call that has ended is no longer held for blocked, though its rank makes no progress any more.
        let file = std::env::temp_dir()
            .join(format!("allhands-asked-{}", context.world().allreduce_one(std::process::id(), Op::Max)?));
        if context.rank() == 3 {
            let status = await_status(&context, |status| status.contains("no call is blocked"));
            std::fs::write(&file, "")?;
            assert_eq!(status.matches("last did call 2 (allreduce").count(), 4, "{status}");
        }
        while !file.exists() {
            std::thread::sleep(Duration::from_millis(20));
        }
        context.world().barrier()?;
        let _ = std::fs::remove_file(file);
        Ok(())
    });
    job.pass_on(&["4", "2+2"]);
}

#[test]
fn a_timeout_is_noticed_behind_many_outstanding_calls() {
    let job = job(|context| {
        let world = context.world();
        let (busy, late) = (world.duplicate()?, world.duplicate()?);
        allhands::scope(|scope| {
            let start_many = || (0..10_000).try_for_each(|_| busy.start(scope, Call::barrier()).map(drop));
            if world.rank() == 0 {
                start_many()?;
                let doomed = late.start(scope, Call::barrier().timeout(Duration::from_millis(500)))?;
                start_many()?;
                let error = doomed.wait().unwrap_err();
                assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(1)), "{error}");
                world.barrier()
            } else {
                world.barrier()?;
                start_many()?;
                start_many()
            }
        })
    });
    job.pass_on(&["2"]);
}

#[test]
fn many_blocked_calls_do_not_hide_a_lost_rank() {
    let job = job(|context| {
        let world = context.world();
        let rank = world.rank();
        let with_rank_2 = (rank != 1).then(|| world.subteam([0, 2])).transpose()?;
        let will_die = argument::<bool>();
        if rank == 2 {
            std::thread::sleep(Duration::from_secs(1));
            return if will_die { die() } else { Ok(()) };
        }
        let pair = world.subteam([0, 1])?;
        let teams = (0..300).map(|_| pair.duplicate()).collect::<Result<Vec<_>>>()?;
        allhands::scope(|scope| {
            let start_on =
                |teams: &[Team]| teams.iter().try_for_each(|team| team.start(scope, Call::barrier()).map(drop));
            let Some(with_rank_2) = &with_rank_2 else {
                pair.barrier()?;
                return start_on(&teams);
            };
            // A death is found anywhere in the queue, and a rank that has left is missed by the newest call.
            let (before, after) = teams.split_at(if will_die { 299 } else { 300 });
            start_on(before)?;
            // Lets these take all the watchdog's places first.
            let started = Instant::now();
            while started.elapsed() < Duration::from_millis(600) {
                context.progress();
            }
            let doomed = with_rank_2.start(scope, Call::barrier())?;
            start_on(after)?;
            let error = doomed.wait().unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(1)), "{error}");
            pair.barrier()
        })
    });
    job.on("3").with(true).tolerant().run().expect_done(2);
    job.on("3").with(false).pass();
}

#[test]
fn the_status_reaches_past_ranks_that_have_left() {
    let job = job(|context| {
        // In a ring of six, ranks 1 and 4 are the only ways to ranks 2 and 3.
        let (rank, world) = (context.rank(), context.world());
        if rank % 3 == 1 {
            return Ok(());
        }
        let rest = world.subteam([0, 2, 3, 5])?;
        rest.barrier()?;
        let file =
            std::env::temp_dir().join(format!("allhands-asked-{}", rest.allreduce_one(std::process::id(), Op::Max)?));
        if rank == 0 {
            let status = await_status(&context, |status| status.matches("has exited").count() == 2);
            std::fs::write(&file, "")?;
            assert_eq!(status.matches("last did").count(), 4, "{status}");
        }
        while !file.exists() {
            std::thread::sleep(Duration::from_millis(20));
        }
        rest.barrier()?;
        let _ = std::fs::remove_file(file);
        Ok(())
    });
    job.pass_on(&["6"]);
}

#[test]
fn a_stopped_process_is_waited_for_past_the_link_timeout() {
    let job = job(|context| {
        let world = context.world();
        world.barrier()?;
        if world.rank() == 2 {
            let script = format!("kill -STOP {0}; sleep 4; kill -CONT {0}", std::process::id());
            assert!(std::process::Command::new("sh").args(["-c", &script]).status()?.success());
        }
        assert_eq!(world.allreduce_one(1, Op::Sum)?, 3);
        Ok(())
    });
    side_by_side(&["3", "2+1"], 2, |layout| {
        let text = job.env("ALLHANDS_LINK_TIMEOUT", 1).env("ALLHANDS_STALL_REPORT", 1).on(layout).pass();
        assert!(text.contains("rank 2 on") && text.contains("does not answer"), "{text}");
    });
}
