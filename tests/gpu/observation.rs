//! Stall reports, the job's status and spans see calls on GPU buffers as they see any other.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use allhands::{Call, InPlace, Op};
use allhands_core::running_jobs;

use crate::collector::Collector;
use crate::driver::Stream;
use crate::rank::{Rank, sums, terms};

const LEN: usize = 100_000;
/// The cases report a stall after one second.
const STALL: Duration = Duration::from_millis(2500);
const STATUS_TIMEOUT: Duration = Duration::from_secs(20);

fn sum(rank: &Rank, stream: Option<&Stream>) {
    let mut buffer = rank.gpu.upload(&terms(rank.me, LEN, 0)).unwrap();
    let call = Call::allreduce(InPlace, &mut buffer, Op::Sum);
    match stream {
        Some(stream) => allhands::scope(|scope| rank.team.start_on(scope, stream.raw(), call).map(drop)).unwrap(),
        None => rank.team.run(call).unwrap(),
    }
    assert!(buffer.to_vec().unwrap() == sums(rank.size, LEN, 0));
}

/// Gives what this process writes to stderr during `work`.
pub fn capture_stderr(work: impl FnOnce()) -> String {
    let redirect_to = |descriptor| {
        // SAFETY: the call takes no pointers, and stderr stays open.
        assert!(unsafe { libc::dup2(descriptor, libc::STDERR_FILENO) } >= 0);
    };
    let original = io::stderr().as_fd().try_clone_to_owned().unwrap();
    let (mut reader, writer) = io::pipe().unwrap();
    redirect_to(writer.as_raw_fd());
    drop(writer);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    redirect_to(original.as_raw_fd());
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    assert!(outcome.is_ok(), "{text}");
    text
}

/// Asks both of this process's contexts until one has a stall, and gives that one's status.
fn await_stall() -> String {
    let started = Instant::now();
    loop {
        let own = running_jobs().unwrap().into_iter().filter(|job| job.pids.contains(&std::process::id()));
        let statuses: Vec<_> = own.map(|job| job.status().unwrap()).collect();
        if let Some(status) = statuses.iter().find(|status| status.starts_with("stall for ")) {
            return status.clone();
        }
        assert!(started.elapsed() < STATUS_TIMEOUT, "{statuses:?}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Rank 1 of two is late.
pub fn stall<const ON_STREAM: bool>() {
    const WAIT: &str = "rank 0 waits for rank 1 in call 2 (allreduce of 100000 int32, op sum)";
    let rank = Rank::join();
    let stream = ON_STREAM.then(|| Stream::new(0));
    sum(&rank, stream.as_ref());
    let pid = rank.control.allgather_one(std::process::id()).unwrap()[1];
    let blames_rank_1 = |text: &str| {
        let headline = text.lines().find(|line| line.contains("stall for ")).unwrap_or_default();
        headline.contains(": rank 1 on ") && headline.ends_with(&format!("(pid {pid}) has not arrived"))
    };
    let printed = capture_stderr(|| {
        if rank.me == 1 {
            let status = await_stall();
            assert!(blames_rank_1(&status) && status.contains(WAIT), "{status}");
            std::thread::sleep(STALL);
        }
        sum(&rank, stream.as_ref());
    });
    assert_eq!(printed.matches("allhands: stall").count(), usize::from(rank.me == 0), "{printed}");
    assert!(rank.me == 1 || (blames_rank_1(&printed) && printed.contains(WAIT)), "{printed}");
}

/// The library's own messages about a call get no span.
pub fn spans(rank: &Rank) {
    let stream = Stream::new(0);
    let collector = Collector::default();
    tracing::subscriber::with_default(collector.clone(), || {
        sum(rank, None);
        sum(rank, Some(&stream));
    });
    assert_eq!(rank.routes().iter().sum::<u64>(), 2);
    let calls = collector.spans("collective");
    assert_eq!(calls.len(), 2, "{calls:?}");
    for call in calls {
        let facts = ["collective", "bytes", "status"].map(|name| &call.fields[name][..]);
        assert!(facts == ["allreduce", "400000", "0"] && call.is_closed, "{call:?}");
    }
    assert!(collector.spans("stage").iter().all(|stage| stage.is_closed), "{:?}", collector.entries());
}
