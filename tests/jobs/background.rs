//! The progress thread, and waits that sleep.

use std::thread::sleep;
use std::time::Duration;

use allhands::{Call, ErrorKind, InPlace, Op, Result};

use crate::harness::{argument, job};

const SECOND: Duration = Duration::from_secs(1);

fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// How often the threads with this name, or the calling one, have gone to sleep.
fn sleeps_of(name: Option<&str>) -> u64 {
    let folders = match name {
        Some(_) => std::fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path()).collect(),
        None => vec!["/proc/thread-self".into()],
    };
    let statuses = folders.iter().filter_map(|folder| std::fs::read_to_string(folder.join("status")).ok());
    let field = |status: &str, key| status.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().to_owned();
    let own = statuses.filter(|status| name.is_none_or(|name| field(status, "Name:") == name));
    own.map(|status| field(&status, "voluntary_ctxt_switches:").parse::<u64>().unwrap()).sum()
}

#[test]
fn a_large_call_finishes_while_its_callers_sleep() {
    let job = job(|context| {
        let world = context.world();
        let mut request = world.persistent(Call::allreduce(InPlace, vec![1u32; 4 << 20], Op::Sum))?;
        // Ranks that poll at the same time could finish it in one post or test. So they take turns, on another context.
        let other_context = crate::context_with(&[])?;
        for turn in 0..world.size() {
            if turn == world.rank() {
                request.start()?;
            }
            other_context.world().barrier()?;
        }
        if world.rank() == 0 {
            let has_thread = argument::<bool>();
            assert_eq!(test_seldom(|| request.test(), if has_thread { 80 } else { 4 })?, has_thread);
        }
        other_context.world().barrier()?;
        assert!(request.dst()?.iter().all(|sum| *sum as usize == world.size()));
        Ok(())
    });
    job.with(true).pass_on(&["2", "2+2"]);
    job.with(false).env("ALLHANDS_PROGRESS_THREAD", "n").pass_on(&["1+1"]);
}

#[test]
fn a_rank_that_waits_leaves_its_core_alone() {
    job(|context| {
        let world = context.world();
        world.barrier()?;
        if world.rank() == 0 {
            sleep(3 * SECOND);
        }
        let before = (processor_time(), sleeps_of(None));
        // One rank waits for the call itself, and one leaves it to the progress thread.
        let request = world.submit(Call::barrier())?;
        if world.rank() == 2 {
            sleep(3 * SECOND);
        }
        request.wait()?;
        assert!(processor_time() - before.0 < 3 * SECOND / 20, "{:?}", processor_time() - before.0);
        assert!(sleeps_of(None) - before.1 < 300, "{}", sleeps_of(None) - before.1);
        Ok(())
    })
    .pass_on(&["3", "1+1+1"]);
}

#[test]
fn the_thread_is_still_while_no_call_is_left_alone() {
    job(|context| {
        let world = context.world();
        world.submit(Call::barrier())?.wait()?;
        sleep(SECOND / 4);
        let before = sleeps_of(Some("allhands-prog"));
        for _ in 0..20 {
            sleep(SECOND / 100 * world.rank() as u32);
            world.barrier()?;
        }
        assert!(before > 0 && sleeps_of(Some("allhands-prog")) == before);
        Ok(())
    })
    .pass_on(&["2"]);
}

#[test]
fn a_call_that_is_left_alone_is_no_stall() {
    let job = job(|context| {
        let world = context.world();
        sleep((2 * SECOND + SECOND / 5) * world.rank() as u32);
        let request = world.submit(Call::barrier())?;
        sleep(2 * SECOND * (1 - world.rank() as u32));
        request.wait().map(drop)
    });
    let text = job.env("ALLHANDS_STALL_REPORT", "1").on("2").pass();
    assert!(!text.contains("stall"), "{text}");
}

#[test]
fn threads_sleep_side_by_side() {
    job(|context| {
        let teams: Vec<_> = (0..3).map(|_| context.world().duplicate()).collect::<Result<_, _>>()?;
        std::thread::scope(|threads| {
            for (seed, team) in (0..).zip(&teams) {
                threads.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(10 * seed + team.rank() as u64);
                    for round in 0..60 {
                        sleep(Duration::from_micros(random.u64(..4000)));
                        let call = Call::allreduce(InPlace, vec![1; 1 + round % 3 * 100_000], Op::Sum);
                        let request = team.submit(call).unwrap();
                        sleep(Duration::from_micros(random.u64(..2) * 2000));
                        assert!(request.wait().unwrap().1.iter().all(|sum| *sum == team.size()));
                    }
                });
            }
        });
        Ok(())
    })
    .pass_on(&["2", "2+1"]);
}

/// Tests so seldom that the progress thread makes nearly all passes. Says whether the call has ended in time.
fn test_seldom(mut test: impl FnMut() -> Result<bool>, times: u32) -> Result<bool> {
    for _ in 0..times {
        sleep(SECOND / 4);
        if test()? {
            return Ok(true);
        }
    }
    Ok(false)
}

#[test]
fn a_call_that_is_tested_seldom_is_reported_when_it_stalls() {
    let job = job(|context| {
        sleep(4 * SECOND * context.rank() as u32);
        let request = context.world().submit(Call::barrier())?;
        assert!(test_seldom(|| request.test(), 100)?);
        Ok(())
    });
    let text = job.env("ALLHANDS_STALL_REPORT", "0.5").on("2").pass();
    assert!(text.contains("rank 0 waits for rank 1"), "{text}");
}

#[test]
fn a_call_that_is_tested_seldom_fails_on_a_mismatch_or_a_peer_that_has_left() {
    job(|context| {
        let world = context.world();
        // Each waits for the other, and neither sends anything.
        let request = world.duplicate()?.submit(Call::bcast(vec![1], 1 - world.rank()))?;
        assert_eq!(test_seldom(|| request.test(), 40).unwrap_err().kind(), ErrorKind::Mismatch);
        if world.rank() == 0 {
            let request = world.submit(Call::barrier())?;
            assert_eq!(test_seldom(|| request.test(), 40).unwrap_err().kind(), ErrorKind::PeerLost);
        }
        Ok(())
    })
    .pass_on(&["2"]);
}

#[test]
fn a_wait_in_a_callback_sleeps() {
    const ROUNDS: usize = 20;
    job(|context| {
        let world = context.world();
        let (crowded, inner) = (world.duplicate()?, world.duplicate()?);
        // Far from both ends of a long queue, a call often ends in the last passes before a sleep.
        let crowd = || (0..100).map(|_| crowded.submit(Call::barrier())).collect::<Result<Vec<_>>>();
        let crowds = if world.rank() == 0 {
            let (sender, receiver) = std::sync::mpsc::channel();
            let older = crowd()?;
            for _ in 0..ROUNDS {
                let (inner, sender) = (inner.clone(), sender.clone());
                world.submit(Call::bcast(vec![1], 1))?.on_completion(move |_| {
                    let before = sleeps_of(None);
                    inner.barrier().and_then(|()| inner.barrier()).unwrap();
                    drop(inner);
                    sender.send(sleeps_of(None) - before).unwrap();
                });
            }
            let newer = crowd()?;
            world.run(Call::barrier().tag(1))?;
            let sleeps: Vec<_> = receiver.iter().take(ROUNDS).collect();
            assert!(!sleeps.contains(&0), "{sleeps:?}");
            [older, newer]
        } else {
            world.run(Call::barrier().tag(1))?;
            for _ in 0..ROUNDS {
                sleep(SECOND / 10);
                world.bcast(&mut [1], 1)?;
                inner.barrier()?;
                sleep(SECOND / 8);
                inner.barrier()?;
            }
            [crowd()?, crowd()?]
        };
        crowds.into_iter().flatten().try_for_each(|request| request.wait().map(drop))
    })
    .pass_on(&["2"]);
}
