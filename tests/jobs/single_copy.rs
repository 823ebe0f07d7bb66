//! Large messages that the receiver reads from its sender's process, and every way in which that can go wrong.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread::sleep;
use std::time::{Duration, Instant};

use allhands::{Call, ErrorKind, Result, Team};
use allhands_core::Collective::{self, *};
use allhands_core::{Aliasing, Operation, Region};

use crate::harness::{Job, argument, bare_job, die, job, own_rank, say};
use crate::reference::Case;
use crate::surroundings::deny;

/// It goes as two chunks, which need no credit.
const MESSAGE_BYTES: usize = 128 << 10;

static READS: AtomicUsize = AtomicUsize::new(0);
static FAILED_READS: AtomicUsize = AtomicUsize::new(0);
/// Those of `READS` that fetched only the cookie.
static INCOMPLETE_READS: AtomicUsize = AtomicUsize::new(0);
/// How long the next read stops before it begins, as if its rank had lost its core.
static PAUSE_MILLIS: AtomicU64 = AtomicU64::new(0);

/// Takes the place of libc's in this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_readv(
    pid: libc::pid_t,
    local: *const libc::iovec,
    local_count: libc::c_ulong,
    remote: *const libc::iovec,
    remote_count: libc::c_ulong,
    flags: libc::c_ulong,
) -> isize {
    sleep(Duration::from_millis(PAUSE_MILLIS.swap(0, Relaxed)));
    // SAFETY: the arguments are the caller's.
    let read =
        unsafe { libc::syscall(libc::SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags) };
    if read < 0 { &FAILED_READS } else { &READS }.fetch_add(1, Relaxed);
    // SAFETY: the library passes the cookie and the payload.
    if read == 8 && unsafe { (*local.add(1)).iov_len } > 0 {
        INCOMPLETE_READS.fetch_add(1, Relaxed);
    }
    read as isize
}

fn forced(job: &Job) -> Job {
    job.env("ALLHANDS_SINGLE_COPY", "y")
}

/// Without a progress thread, a sender that makes no call leaves its payloads exposed.
fn still(job: &Job) -> Job {
    forced(job).env("ALLHANDS_PROGRESS_THREAD", "n").on("2")
}

/// Repeats an exchange until all ranks have got as far. A receiver that is late gets copies, so one round may not do.
fn exchange_until(team: &Team, is_far_enough: impl Fn() -> bool) -> Result<()> {
    let started = Instant::now();
    for round in (0..).take_while(|_| started.elapsed() < Duration::from_secs(30)) {
        Case::new(Alltoall, 100_000).on(team).run(round)?;
        if team.allgather_one(u8::from(is_far_enough()))?.iter().all(|is_far| *is_far == 1) {
            return Ok(());
        }
    }
    panic!("it has made {READS:?} reads, and {FAILED_READS:?} have failed");
}

fn run_all(team: &Team, collectives: impl IntoIterator<Item = Collective>) -> Result<()> {
    for (round, collective) in (0..).zip(collectives) {
        for (count, in_place) in [(9000, false), (300_001, false), (300_001, true)] {
            let root = round as usize % team.size();
            Case { root, in_place, ..Case::new(collective, count) }.on(team).run(round)?;
        }
    }
    Ok(())
}

#[test]
fn data_that_is_only_moved_is_read_from_its_sender() {
    let job = job(|context| {
        let world = context.world();
        run_all(&world, Collective::ALL.into_iter().filter(|collective| collective.reduces()))?;
        assert_eq!(READS.load(Relaxed), 0, "a reduction folds chunks where they lie");
        run_all(&world, Collective::ALL)?;
        let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
        let mut message = vec![0; 1 << 20];
        world.sendrecv(&vec![world.rank(); 1 << 20], next, &mut message, previous, 0)?;
        assert!(message.iter().all(|word| *word == previous));
        exchange_until(&world, || READS.load(Relaxed) > 0)
    });
    forced(&job).pass_on(&["2", "3", "2+2"]);
    forced(&job).env("ALLHANDS_UNEXPECTED_LIMIT", 0).pass_on(&["2"]);
}

#[test]
fn by_default_it_is_tried_unless_ranks_share_cores() {
    let job = job(|context| {
        let world = context.world();
        if argument() {
            // The first read is the probe.
            return exchange_until(&world, || READS.load(Relaxed) > 1);
        }
        run_all(&world, [Alltoall; 20])?;
        assert_eq!(READS.load(Relaxed), 0);
        Ok(())
    });
    let job = job.env("ALLHANDS_SINGLE_COPY", "auto").on("2");
    let has_filter = std::fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t2");
    job.with(std::thread::available_parallelism().unwrap().get() > 1 && !has_filter).pass();
    job.with(false).under(&["taskset", "-c", "0"]).pass();
}

#[test]
fn by_default_it_is_not_tried_under_a_filter() {
    let filtered = bare_job(|| {
        deny(argument());
        run_all(&crate::context_with(&[("ALLHANDS_SINGLE_COPY", "auto")])?.world(), [Alltoall; 20])?;
        assert_eq!(READS.load(Relaxed) + FAILED_READS.load(Relaxed), 0);
        Ok(())
    });
    for denied in [libc::SYS_acct, libc::SYS_prctl] {
        filtered.with(denied).on("2").pass();
    }
}

/// The sender makes no progress until its message has arrived, so it could not copy one that it had exposed.
#[test]
fn by_default_nothing_is_exposed_to_a_rank_that_cannot_read_it() {
    let job = job(|context| {
        let world = context.world();
        let other_context = crate::context_with(&[])?;
        deny(libc::SYS_process_vm_readv);
        for _ in 0..60 {
            world.barrier()?;
            let bcast = world.submit(Call::bcast(vec![world.rank() as u8; MESSAGE_BYTES], 0))?;
            if world.rank() == 0 {
                other_context.world().barrier()?;
            }
            assert!(bcast.wait()?.1 == vec![0; MESSAGE_BYTES]);
            if world.rank() == 1 {
                other_context.world().barrier()?;
            }
        }
        Ok(())
    });
    job.env("ALLHANDS_SINGLE_COPY", "auto").env("ALLHANDS_PROGRESS_THREAD", "n").on("2").pass();
}

#[test]
fn a_rank_that_has_it_off_neither_reads_nor_is_read() {
    let job = bare_job(|| {
        let context = crate::context_with(&[("ALLHANDS_SINGLE_COPY", ["y", "n"][own_rank()])])?;
        run_all(&context.world(), [Alltoall; 20])?;
        assert_eq!(READS.load(Relaxed) + FAILED_READS.load(Relaxed), 0);
        Ok(())
    });
    job.on("2").pass();
}

#[test]
fn a_denied_read_is_not_tried_again_and_nothing_is_said() {
    let job = job(|context| {
        let world = context.world();
        if argument::<String>() == "later" {
            exchange_until(&world, || READS.load(Relaxed) > 0)?;
        }
        deny(libc::SYS_process_vm_readv);
        if argument::<String>() == "overtaken" && world.rank() == 1 {
            // The sender has then copied the payload by the time that the read fails.
            PAUSE_MILLIS.store(100, Relaxed);
        }
        exchange_until(&world, || FAILED_READS.load(Relaxed) > 0)?;
        run_all(&world, Collective::ALL)?;
        assert_eq!(FAILED_READS.load(Relaxed), 1);
        Ok(())
    });
    for when in ["at once", "later", "overtaken"] {
        assert_eq!(still(&job).with(when).pass().lines().count(), 2);
    }
}

/// Both ranks have id 1 and the same addresses, so each reads its own memory without an error.
#[test]
#[ignore = "needs root"]
fn a_process_id_of_another_namespace_is_found_out() {
    let job = job(|context| {
        let world = context.world();
        if world.rank() == 1 {
            PAUSE_MILLIS.store(argument(), Relaxed);
        }
        exchange_until(&world, || READS.load(Relaxed) + FAILED_READS.load(Relaxed) > 0)?;
        run_all(&world, Collective::ALL)?;
        say(format_args!("{} reads of a stranger", READS.load(Relaxed)));
        Ok(())
    });
    // During a pause, the sender copies the payload after all.
    for pause_millis in [0, 100] {
        let text = still(&job).with(pause_millis).under(&["unshare", "--pid", "--kill-child", "setarch", "-R"]).pass();
        assert_eq!(text.matches("1 reads of a stranger").count(), 2, "{text}");
    }
}

#[test]
fn a_late_receiver_does_not_hold_its_sender_up() {
    let job = job(|context| {
        let (world, side) = (context.world(), context.world().duplicate()?);
        for byte in 1..=20u8 {
            let mut message = vec![if world.rank() == 0 { byte } else { 0 }; MESSAGE_BYTES];
            if world.rank() == 1 {
                side.barrier()?;
            }
            world.bcast(&mut message, 0)?;
            assert!(message.iter().all(|it| *it == byte));
            message.fill(0);
            if world.rank() == 0 {
                side.barrier()?;
            }
        }
        Ok(())
    });
    still(&job).pass();
}

/// The sender exposes a broadcast. While its receiver is about to read that, it ends the call and overwrites the buffer.
#[test]
fn a_read_that_its_sender_has_overtaken_gives_the_right_data_or_an_error() {
    let job = job(|context| {
        let (world, side) = (context.world(), context.world().duplicate()?);
        let ending = argument::<String>();
        let mut message = vec![if world.rank() == 0 { 7u8 } else { 0 }; MESSAGE_BYTES];
        world.barrier()?;
        if world.rank() == 0 {
            let operation = Operation {
                bytes: MESSAGE_BYTES,
                // SAFETY: the request is dropped before the message is used again.
                dst: unsafe { Region::new(message.as_mut_ptr(), MESSAGE_BYTES) },
                aliasing: Aliasing::InPlace,
                ..Operation::new(Bcast)
            };
            let request = world.core().init(&operation)?;
            request.post()?;
            sleep(Duration::from_millis(500));
            match ending.as_str() {
                "finishes" => request.wait()?,
                "dies" => die(),
                _ => {}
            }
            drop(request);
            message.fill(9);
            return side.barrier();
        }
        PAUSE_MILLIS.store(1500, Relaxed);
        let outcome = world.bcast(&mut message, 0);
        if READS.load(Relaxed) + FAILED_READS.load(Relaxed) == 1 && outcome.is_ok() == (ending == "finishes") {
            say(format_args!("the read was too slow"));
        }
        match outcome {
            Ok(()) => assert!(message.iter().all(|byte| *byte == 7)),
            Err(error) => {
                let kind = if ending == "dies" { ErrorKind::PeerLost } else { ErrorKind::Aborted };
                assert!(ending != "finishes" && (error.kind(), error.rank()) == (kind, Some(0)), "{error}");
            }
        }
        if ending == "dies" { Ok(()) } else { side.barrier() }
    });
    crate::side_by_side(&[("finishes", 2), ("cancels", 2), ("dies", 1)], 3, |(ending, survivors)| {
        // A sender that loses its core within its post copies the payload, which completes the call.
        let is_overtaken =
            |_| still(&job).with(ending).tolerant().run().expect_done(*survivors).contains("the read was too slow");
        assert!((0..5).any(is_overtaken), "no read was under way when the sender {ending}");
    });
}

/// The buffer is large enough for the allocator to unmap it.
#[test]
fn a_read_that_fails_on_a_buffer_that_was_given_back_does_not_end_single_copies() {
    let job = job(|context| {
        let (world, doomed) = (context.world(), context.world().duplicate()?);
        let mut message = vec![7u8; 64 << 20];
        world.barrier()?;
        if world.rank() == 0 {
            let bcast = doomed.submit(Call::bcast(message, 0))?;
            sleep(Duration::from_millis(300));
            doomed.abort("the test says so");
            drop(bcast.wait());
        } else {
            PAUSE_MILLIS.store(1000, Relaxed);
            doomed.bcast(&mut message, 0).unwrap_err();
            say(format_args!("{} incomplete reads", INCOMPLETE_READS.load(Relaxed)));
        }
        let earlier = READS.load(Relaxed);
        exchange_until(&world, || READS.load(Relaxed) > earlier)
    });
    assert!((0..5).any(|_| !still(&job).pass().contains("0 incomplete reads")), "no read met an unmapped buffer");
}
