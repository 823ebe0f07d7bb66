//! Ranks that disagree, stall or give up get an error or a report that says who and what.

use std::time::Duration;

use allhands::{Call, Context, CustomOp, ErrorKind, InPlace, Op};

use crate::harness::{argument, bare_job, job, own_rank};
use crate::{context_with, side_by_side};

#[test]
fn a_mismatch_names_the_odd_rank_and_stays_inside_the_buffers() {
    let job = job(|context| {
        let (world, fault) = (context.world(), argument::<String>());
        let (fault, count) =
            fault.split_once(' ').map(|(fault, count)| (fault, count.parse::<usize>().unwrap())).unwrap();
        let (mut all, is_odd) = (vec![7i32; 2 * count + 2], world.rank() == 2);
        let values = &mut all[..count + usize::from(is_odd && fault == "count")];
        let first = match (fault, is_odd) {
            ("datatype", true) => {
                world.run(Call::allreduce(InPlace, bytemuck::cast_slice_mut::<_, f32>(values), Op::Sum))
            }
            ("op", true) => world.run(Call::allreduce(InPlace, values, Op::Max)),
            ("root", _) => world.bcast(values, if is_odd { 2 } else { 0 }),
            ("collective", true) => world.barrier(),
            _ => world.run(Call::allreduce(InPlace, values, Op::Sum)),
        };
        // A broadcast's root hears from nobody, so it may learn of the mismatch only in its next call.
        assert!(first.is_err() || fault == "root");
        let error = first.and_then(|()| world.barrier()).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Mismatch, Some(2)), "{error}");
        assert!(
            error.to_string().lines().next().unwrap().contains("rank 2 on")
                && all[count + 1..].iter().all(|it| *it == 7)
        );
        Ok(())
    });
    let faults = ["count", "datatype", "op", "root", "collective"];
    let cases = faults.map(|fault| [2, 1 << 18].map(|count| format!("{fault} {count}")));
    side_by_side(cases.as_flattened(), 5, |case| job.with(case).pass_on(&["3", "2+1"]));
}

#[test]
fn a_timeout_names_the_absent_rank() {
    let job = job(|context| {
        let (world, side) = (context.world(), context.world().duplicate()?);
        if world.rank() != 2 {
            let error = world.run(Call::barrier().timeout(Duration::from_secs(1))).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(2)), "{error}");
        }
        side.barrier()
    });
    side_by_side(&["3", "2+1"], 2, |layout| job.pass_on(&[layout]));
}

#[test]
fn a_stall_is_reported_once_for_the_job_and_the_call_goes_on() {
    let job = job(|context| {
        let world = context.world();
        world.bcast(&mut [0u8; 3], 0)?;
        world.allreduce_one(1, Op::Max)?;
        std::thread::sleep(Duration::from_secs(if world.rank() == 2 { 4 } else { 0 }));
        assert_eq!(world.allreduce_one(1, Op::Sum)?, 5);
        Ok(())
    });
    let text = job.env("ALLHANDS_STALL_REPORT", 1).on("3+2").pass();
    assert_eq!(text.matches("allhands: stall").count(), 1, "{text}");
    assert!(text.contains("rank 2 on") && text.contains("has not arrived") && text.contains("last did"), "{text}");
}

#[test]
fn any_thread_can_abort_a_team_and_other_teams_go_on() {
    job(|context| {
        let (world, doomed) = (context.world(), context.world().duplicate()?);
        let error = std::thread::scope(|threads| {
            if world.rank() == 1 {
                threads.spawn(|| {
                    std::thread::sleep(Duration::from_millis(50));
                    doomed.abort("out of \x1b[31mpatience");
                });
            }
            // Rank 3 stays away, so only the abort can end the call.
            if world.rank() == 3 { None } else { doomed.barrier().err() }
        });
        world.barrier()?;
        let error = error.unwrap_or_else(|| doomed.barrier().unwrap_err());
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Aborted, Some(1)), "{error}");
        assert!(error.to_string().ends_with("[31mpatience") && !error.to_string().contains('\x1b'), "{error}");
        assert_eq!(doomed.regroup()?.allreduce_one(1, Op::Sum)?, 4);
        Ok(())
    })
    .pass_on(&["4", "2+2"]);
}

#[test]
fn different_settings_fail_every_rank_at_the_start() {
    let job =
        bare_job(|| context_with(&[("CL_BASIC_TUNE", if own_rank() == 2 { "allreduce:@ring" } else { "" })]).map(drop));
    job.on("2+2").run().expect_errors(4, "settings differ: rank 2 on");
}

#[test]
fn a_bad_setting_on_one_rank_fails_every_rank_with_its_cause() {
    let job = bare_job(|| Context::from_env().map(drop));
    let spoil_rank_1 = r#"[ $ALLHANDS_RANK = 1 ] && export ALLHANDS_TIMEOUT=soon; exec "$@""#;
    job.under(&["sh", "-c", spoil_rank_1, "sh"]).on("3").run().expect_errors(3, "ALLHANDS_TIMEOUT: bad value 'soon'");
}

#[test]
fn a_long_call_is_traced_in_one_whole_line() {
    let job = job(|context| {
        crate::reference::Case::new(allhands_core::Collective::Alltoallv, 100).on(&context.world()).run(0)
    });
    let text = job.env("UCC_COLL_TRACE", "info").on("64").pass();
    let lines: Vec<_> = text.lines().filter(|line| line.contains("coll_init")).collect();
    assert!(matches!(lines[..], [line] if line.contains("Alltoallv") && line.contains("pairwise")), "{text}");
}

#[test]
fn a_call_may_be_persistent_on_some_ranks_only() {
    let job = job(|context| {
        let (world, mut sum) = (context.world(), vec![1]);
        if world.rank() == 0 {
            let mut request = world.persistent(Call::allreduce(InPlace, sum, Op::Sum))?;
            request.run()?;
            sum = request.into_buffers().1;
        } else {
            world.run(Call::allreduce(InPlace, &mut sum, Op::Sum))?;
        }
        assert_eq!(sum, [3]);
        Ok(())
    });
    job.pass_on(&["3", "2+1"]);
}

#[test]
fn a_mismatch_is_found_behind_many_waiting_teams() {
    let job = job(|context| {
        let (world, rank) = (context.world(), context.rank());
        let teams = (0..20).map(|_| world.duplicate()).collect::<allhands::Result<Vec<_>>>()?;
        allhands::scope(|scope| {
            let start_barriers = || teams.iter().try_for_each(|team| team.start(scope, Call::barrier()).map(drop));
            if rank == 0 {
                start_barriers()?;
            }
            // Each takes the other for the root, so no message ever shows the mismatch.
            let error = world.bcast(&mut [0u8], 1 - rank).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
            if rank == 0 { Ok(()) } else { start_barriers() }
        })
    });
    job.pass_on(&["2"]);
}

/// The receiver is held up inside its reduction, in its post or in its wait, until the sender has reused the buffer.
#[test]
fn memory_that_a_failed_rank_had_shared_is_never_taken_for_its_data() {
    // Two chunks. One as short as the second is always read in place, where longer ones are sometimes copied.
    const BYTES: usize = (64 << 10) + 1024;
    let job = job(|context| {
        let (world, side) = (context.world(), context.world().duplicate()?);
        let overwritten = std::env::var("ALLHANDS_TEST_FILE").unwrap();
        if world.rank() == 1 {
            let mut shared = context.allocate_shared::<u8>(BYTES)?;
            shared.fill(1);
            let (add, mut unused) = (CustomOp::new(|a: u8, b| a + b), []);
            side.barrier()?;
            let outcome = world.run(Call::reduce(&shared, &mut unused, &add, 0).timeout(Duration::from_millis(300)));
            assert_eq!(
                outcome.unwrap_err().kind(),
                ErrorKind::TimedOut,
                "only a buffer in flight keeps the call waiting"
            );
            shared.fill(2);
            std::fs::write(overwritten, "")?;
            return side.barrier();
        }
        let add = CustomOp::new(move |a: u8, b| {
            while !std::fs::exists(&overwritten).unwrap() {
                std::thread::sleep(Duration::from_millis(10));
            }
            a + b
        });
        let mut request = world.persistent(Call::reduce(vec![0u8; BYTES], vec![0u8; BYTES], &add, 0))?;
        if argument::<String>() == "post" {
            side.barrier()?;
            std::thread::sleep(Duration::from_millis(100));
            request.start()?;
        } else {
            request.start()?;
            side.barrier()?;
        }
        assert_eq!(request.wait().unwrap_err().kind(), ErrorKind::TimedOut);
        side.barrier()
    });
    for finishes_in in ["post", "wait"] {
        let overwritten = std::env::temp_dir().join(format!("allhands-overwritten-{}", std::process::id()));
        job.env("ALLHANDS_TEST_FILE", overwritten.display()).with(finishes_in).pass_on(&["2"]);
        std::fs::remove_file(overwritten).unwrap();
    }
}
