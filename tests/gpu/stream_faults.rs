//! A failure ends the work on a stream, and is named. These cases have no progress thread, and poll only afterwards.

use std::time::Duration;

use allhands::{BufferMut, Call, Error, ErrorKind, InPlace, Op, Source};

use crate::driver::Stream;
use crate::observation::capture_stderr;
use crate::rank::Rank;
use crate::trial::Posting;

const LEN: usize = 100_000;

fn failure<S: Source<D::Item>, D: BufferMut>(rank: &Rank, stream: &Stream, call: Call<S, D>) -> Error {
    allhands::scope(|scope| rank.team.start_on(scope, stream.raw(), call).map(|_| stream.synchronize())).unwrap_err()
}

pub fn mismatch(rank: &Rank) {
    let stream = rank.stream_with_route();
    let mut buffer = rank.gpu.zeros::<i32>(LEN + usize::from(rank.me == 2)).unwrap();
    let error = failure(rank, &stream, Call::allreduce(InPlace, &mut buffer, Op::Sum));
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Mismatch, Some(2)), "{error}");
    assert!(error.to_string().contains("100001"), "{error}");
}

/// No signature covers these counts. The last rank's message is shorter than the first expects.
pub fn uneven_mismatch(rank: &Rank) {
    let stream = rank.stream_with_route();
    let (src, mut dst) = (rank.gpu.zeros::<u8>(5 - rank.me).unwrap(), rank.gpu.zeros(10).unwrap());
    let call = Call::gatherv(&src, &mut dst, &[5, 5], 0);
    let outcome = allhands::scope(|scope| rank.team.start_on(scope, stream.raw(), call).map(drop));
    let error = outcome.and_then(|()| rank.team.barrier()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
}

pub fn timeout(rank: &Rank) {
    let (stream, mut buffer) = (rank.stream_with_route(), rank.gpu.zeros::<i32>(LEN).unwrap());
    if rank.me != 1 {
        let error =
            failure(rank, &stream, Call::allreduce(InPlace, &mut buffer, Op::Sum).timeout(Duration::from_millis(200)));
        assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(1)), "{error}");
    }
    rank.control.barrier().unwrap();
}

/// No request runs while the graph does.
pub fn dead_rank_in_a_graph(rank: Rank) {
    let (stream, mut buffer) = (rank.stream_with_route(), rank.gpu.zeros::<i32>(LEN).unwrap());
    let graph = Posting::InGraph(&stream).run(&rank.team, Call::allreduce(InPlace, &mut buffer, Op::Sum)).unwrap();
    stream.replay(&graph);
    stream.synchronize();
    rank.control.barrier().unwrap();
    if rank.me == 1 {
        std::thread::sleep(Duration::from_millis(50));
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(0) };
    }
    let printed = capture_stderr(|| {
        (0..3).for_each(|_| stream.replay(&graph));
        // A free waits for the stream, and blocks most CUDA calls meanwhile.
        rank.gpu.zeros::<u8>(8 << 20).map(drop).unwrap();
        stream.synchronize();
    });
    let error = rank.team.barrier().unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(1)), "{error}");
    assert!(printed.contains("CUDA graphs give no results") && printed.contains("rank 1"), "{printed}");
}

/// The victim goes while the others wait in their first post.
pub fn dead_rank_at_the_start() {
    let (rank, stream) = (Rank::join(), Stream::new(0));
    let mut buffer = rank.gpu.zeros::<f32>(LEN).unwrap();
    if rank.me == 1 {
        std::thread::sleep(Duration::from_millis(100));
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(0) };
    }
    let call = Call::allreduce(InPlace, &mut buffer, Op::Sum);
    let error = allhands::scope(|scope| rank.team.start_on(scope, stream.raw(), call).map(drop)).unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(1)), "{error}");
    stream.synchronize();
}

/// The team fails while rank 0's kernel has yet to start, so its buffer is not free before the stream has gone on.
pub fn keeps_the_buffers(rank: &Rank) {
    let (stream, buffer) = (rank.stream_with_route(), rank.gpu.zeros::<i32>(LEN).unwrap());
    let mut request = rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
    if rank.me == 0 {
        stream.pause();
        request.start_on(stream.raw()).unwrap();
        rank.team.abort("the test says so");
        for _ in 0..200 {
            assert_eq!(request.test().ok(), Some(false));
            std::thread::sleep(Duration::from_millis(1));
        }
        stream.resume();
        assert_eq!(request.wait().unwrap_err().kind(), ErrorKind::Aborted);
    }
    rank.control.barrier().unwrap();
}

/// Rank 0 replays a graph on one stream while its earlier call still waits on another.
pub fn graph_beside_a_call(rank: &Rank) {
    let (stream, other) = (rank.stream_with_route(), Stream::new(0));
    let [mut captured, mut buffer] = [0; 2].map(|_| rank.gpu.zeros::<i32>(LEN).unwrap());
    let graph = Posting::InGraph(&other).run(&rank.team, Call::allreduce(InPlace, &mut captured, Op::Sum)).unwrap();
    if rank.me == 0 {
        other.replay(&graph);
        let error = failure(rank, &stream, Call::allreduce(InPlace, &mut buffer, Op::Sum));
        assert!(error.to_string().contains("a CUDA graph ran beside another call"), "{error}");
        other.synchronize();
    }
    rank.control.barrier().unwrap();
}

pub fn capture_is_refused(rank: &Rank) {
    let (stream, mut on_host) = (rank.stream_with_route(), [0; 9]);
    rank.control.barrier().unwrap();
    stream.capture(|| {
        let error =
            allhands::scope(|scope| rank.team.start_on(scope, stream.raw(), Call::bcast(&mut on_host, 0)).map(drop));
        assert!(
            error.unwrap_err().to_string().contains("cannot be captured in a CUDA graph: a buffer is in host memory")
        );
    });
}

pub fn old_card(rank: &Rank) {
    let (stream, mut buffer) = (rank.stream_with_route(), rank.gpu.zeros::<i32>(9).unwrap());
    rank.check_sum(&rank.team, 9, 0);
    assert_eq!(rank.routes(), [0, 0, 2]);
    rank.control.barrier().unwrap();
    stream.capture(|| {
        let error =
            allhands::scope(|scope| rank.team.start_on(scope, stream.raw(), Call::bcast(&mut buffer, 0)).map(drop));
        assert!(error.unwrap_err().to_string().contains("too old for the kernels: it has compute capability 6.1"));
    });
}
