//! Sends and receives fail and stall with the same reports as collectives.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread::sleep;
use std::time::Duration;

use allhands::{AnySource, Call, ErrorKind, Sender};

use crate::harness::{Job, argument, die, job};
use crate::messages::pass_on_every_transport;
use crate::side_by_side;
use crate::ucx::over_ucx;

const SECOND: Duration = Duration::from_secs(1);

/// Three ranks on one node, over TCP and over UCX.
fn placements(job: &Job) -> Vec<Job> {
    [job.on("3"), job.on("1+1+1")].into_iter().chain(over_ucx(job.on("1+1+1"))).collect()
}

#[test]
fn a_message_that_does_not_fit_fails_the_team_and_writes_nothing() {
    let job = job(|context| {
        for (len, room, words) in [
            (12, 2, "sent 12 bytes, but rank 0"),
            (1 << 20, 1000, "has room for only 4000"),
            (7, 2, "expects elements of 4 bytes"),
        ] {
            let team = context.world().duplicate()?;
            let mut buffer = vec![7u32; room];
            let outcome = match team.rank() {
                0 => team.recv(&mut buffer, 2, 9).map(drop),
                2 => team.send(vec![0u8; len], 0, 9),
                _ => Ok(()),
            };
            let error = outcome.and_then(|()| team.barrier()).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::Mismatch, Some(2)), "{error}");
            assert!(error.to_string().contains(words) && error.to_string().contains("with tag 9"), "{error}");
            assert!(buffer.iter().all(|it| *it == 7));
        }
        context.world().barrier()
    });
    pass_on_every_transport(&job);
}

#[test]
fn a_dead_peer_is_named() {
    let job = job(|context| {
        let world = context.world();
        world.barrier()?;
        let outcome = match (world.rank(), &*argument::<String>()) {
            (2, _) => {
                sleep(SECOND / 4);
                die()
            }
            (_, "send") => world.send(vec![0u8; 64 << 20], 2, 0),
            (_, "receive") => world.recv(&mut [0], 2, 0).map(drop),
            _ => world.recv(&mut [0], AnySource, 0).map(drop),
        };
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(2)), "{error}");
        Ok(())
    });
    for case in ["send", "receive", "any"] {
        side_by_side(&placements(&job.with(case)), 3, |job| drop(job.tolerant().run().expect_done(2)));
    }
}

#[test]
fn a_receive_fails_once_no_sender_is_left() {
    let job = job(|context| {
        let world = context.world();
        let from = if argument() { AnySource } else { Sender::Member(2) };
        match world.rank() {
            0 => {
                assert_eq!(world.recv(&mut [0], from, 0)?.source, 2);
                assert_eq!(world.recv(&mut [0], from, 0).unwrap_err().kind(), ErrorKind::PeerLost);
            }
            1 => {}
            _ => {
                sleep(2 * SECOND);
                world.send(&[1], 0, 0)?;
            }
        }
        Ok(())
    });
    for takes_any in [false, true] {
        side_by_side(&placements(&job.with(takes_any)), 3, |job| drop(job.pass()));
    }
}

#[test]
fn a_stall_is_followed_through_messages_and_collectives() {
    let job = job(|context| {
        let world = context.world();
        let pair = world.split(usize::from(world.rank() == 2), 0)?;
        world.barrier()?;
        match world.rank() {
            1 => world.recv(&mut [0], 2, 42).map(drop)?,
            2 => {
                sleep(4 * SECOND);
                world.send(&[1], 1, 42)?;
            }
            _ => {}
        }
        pair.barrier()
    });
    side_by_side(&placements(&job.env("ALLHANDS_STALL_REPORT", 1)), 3, |job| {
        let text = job.pass();
        let reports: Vec<_> = text.lines().filter(|line| line.starts_with("allhands: ")).collect();
        assert!(
            matches!(reports[..], [only] if only.contains("rank 2 on ") && only.ends_with("has not sent")),
            "{text}"
        );
        assert!(text.contains("rank 1 waits for rank 2 in a receive from rank 2 with tag 42"), "{text}");
        assert!(text.contains("rank 0 waits for rank 1 in call 1 (barrier"), "{text}");
    });
}

#[test]
fn ranks_that_all_send_first_are_in_a_deadlock() {
    let job = job(|context| {
        let world = context.world();
        let next = (world.rank() + 1) % world.size();
        let team = world.duplicate()?;
        let error = team.run(Call::send(&vec![0u8; 100 << 20], next, 1).timeout(2 * SECOND)).unwrap_err();
        assert!(error.kind() == ErrorKind::TimedOut && error.to_string().contains("deadlock"), "{error}");
        world.barrier()
    });
    side_by_side(&[placements(&job), vec![job.on("1")]].concat(), 2, |job| drop(job.pass()));
}

#[test]
fn an_abort_ends_a_receive_and_other_teams_go_on() {
    let job = job(|context| {
        let world = context.world();
        let team = world.duplicate()?;
        let receiving = team.submit(Call::recv(vec![0], AnySource, 0))?;
        let sending = team.submit(Call::send(vec![0u8; 100 << 20], 0, 1))?;
        world.barrier()?;
        if world.rank() == 1 {
            team.abort("enough");
        }
        assert_eq!(receiving.wait().unwrap_err().kind(), ErrorKind::Aborted);
        assert_eq!(sending.wait().unwrap_err().kind(), ErrorKind::Aborted);
        assert_eq!(team.send(&[0], 0, 0).unwrap_err().kind(), ErrorKind::Aborted);
        let (next, previous) = crate::messages::ring(&world);
        assert_eq!(world.sendrecv(&vec![1; 500_000], next, &mut vec![0; 500_000], previous, 1)?.len, 500_000);
        Ok(())
    });
    pass_on_every_transport(&job);
}

/// If they were kept, they would fill the sender's share.
#[test]
fn messages_for_a_destroyed_team_are_dropped() {
    let job = job(|context| {
        let world = context.world();
        for _ in 0..100 {
            let team = world.duplicate()?;
            if world.rank() == 0 {
                team.send(&[0u8; 4096], 1, 0)?;
            }
            world.barrier()?;
        }
        Ok(())
    });
    let job = job.env("ALLHANDS_UNEXPECTED_LIMIT", "200k").env("ALLHANDS_TIMEOUT", 20);
    side_by_side(&placements(&job), 1, |job| drop(job.pass()));
}

#[test]
fn a_scope_that_fails_does_not_wait_for_its_messages() {
    let job = job(|context| {
        let world = context.world();
        for (should_panic, should_send) in [(false, false), (true, false), (false, true)] {
            let team = world.duplicate()?;
            let (next, previous) = crate::messages::ring(&team);
            let mut buffer = vec![0u8; 20 << 20];
            world.barrier()?;
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                allhands::try_scope(|scope| -> Result<(), Box<dyn std::error::Error>> {
                    // A faster rank may have aborted the team already.
                    let _ = match should_send {
                        true => team.start(scope, Call::send(&buffer, next, 0)).map(drop),
                        false => team.start(scope, Call::recv(&mut buffer, previous, 0)).map(drop),
                    };
                    if should_panic { resume_unwind(Box::new(())) } else { Err("no input".into()) }
                })
            }));
            assert_eq!(outcome.ok().map(|it| it.unwrap_err().to_string()), (!should_panic).then(|| "no input".into()));
            assert!(team.barrier().unwrap_err().to_string().contains("a scope failed"));
        }
        world.barrier()
    });
    side_by_side(&placements(&job), 3, |job| drop(job.pass()));
}

#[test]
fn dropping_a_persistent_receive_withdraws_it_and_loses_no_later_message() {
    let job = job(|context| {
        let world = context.world();
        let (next, previous) = crate::messages::ring(&world);
        for from in [AnySource, Sender::Member(previous)] {
            let mut receive = world.persistent(Call::recv(vec![0], from, 5))?;
            receive.start()?;
            drop(receive);
            world.barrier()?;
            let mut got = [0];
            world.sendrecv(&[world.rank()], next, &mut got, previous, 5)?;
            assert_eq!(got, [previous]);
            world.barrier()?;
        }
        Ok(())
    });
    side_by_side(&placements(&job), 3, |job| drop(job.pass()));
}
