//! How calls on streams take their places among each other, and among plain posts.

use std::time::{Duration, Instant};

use allhands::cuda::DeviceBuffer;
use allhands::{Call, ErrorKind, InPlace, Op, Persistent};
use allhands_core::{Collective, Operation};

use crate::driver::Stream;
use crate::rank::{Rank, sums, terms};

fn sum(rank: &Rank, seed: i32) -> Persistent<InPlace, DeviceBuffer<i32>> {
    rank.team.persistent(Call::allreduce(InPlace, rank.gpu.upload(&terms(rank.me, 4, seed)).unwrap(), Op::Sum)).unwrap()
}

/// Both ranks post X and then Y. Rank 0 posts X plainly, and rank 1 is late.
pub fn survives_a_late_rank(rank: &Rank) {
    let stream = rank.stream_with_route();
    let (mut x, mut y) = (sum(rank, 0), sum(rank, 1000));
    if rank.me == 0 {
        x.start().unwrap();
    } else {
        std::thread::sleep(Duration::from_millis(2500));
        x.start_on(stream.raw()).unwrap();
    }
    y.start_on(stream.raw()).unwrap();
    let got = [x.dst().unwrap().to_vec().unwrap(), y.dst().unwrap().to_vec().unwrap()];
    assert_eq!(got, [sums(2, 4, 0), sums(2, 4, 1000)]);
}

/// The calls have equal arguments, so only their order tells them apart.
pub fn is_checked(rank: &Rank) {
    let stream = rank.stream_with_route();
    let mut requests = [sum(rank, 0), sum(rank, 1000)];
    let started = [rank.me, 1 - rank.me].into_iter().try_for_each(|which| requests[which].start_on(stream.raw()));
    let error = started.and_then(|()| requests[0].wait()).unwrap_err();
    assert!(error.kind() == ErrorKind::Mismatch && error.to_string().contains("in different orders"), "{error}");
}

pub fn capture_on_one_rank_is_a_mismatch(rank: &Rank) {
    let (stream, mut request) = (rank.stream_with_route(), sum(rank, 0));
    if rank.me == 0 {
        let graph = stream.capture(|| request.start_on(stream.raw()).unwrap());
        stream.replay(&graph);
    } else {
        request.start_on(stream.raw()).unwrap();
    }
    stream.synchronize();
    assert_eq!(rank.team.barrier().unwrap_err().kind(), ErrorKind::Mismatch);
}

/// Two threads send on one stream, as they do with the default one.
pub fn of_two_threads_on_a_stream(rank: &Rank) {
    let stream = Stream::new(0);
    let (raw, team, me) = (stream.raw(), &rank.team, rank.me);
    let buffers = [0, 1].map(|tag| rank.gpu.upload(&[tag; 16]).unwrap());
    std::thread::scope(|threads| {
        for (buffer, tag) in buffers.iter().zip(0..) {
            threads.spawn(move || {
                for _ in 0..30 {
                    if me == 0 {
                        allhands::scope(|scope| {
                            (0..100).try_for_each(|_| team.start_on(scope, raw, Call::send(buffer, 1, tag)).map(drop))
                        })
                        .unwrap();
                        continue;
                    }
                    for _ in 0..100 {
                        let mut received = [9i32; 16];
                        team.run(Call::recv(&mut received, 0, tag)).unwrap();
                        assert_eq!(received, [tag as i32; 16]);
                    }
                }
            });
        }
    });
    rank.control.barrier().unwrap();
}

/// A call without GPU buffers is initialised before the route is there, and posted afterwards.
pub fn init_before_route(rank: &Rank) {
    let barrier = rank.team.core().init(&Operation::new(Collective::Barrier)).unwrap();
    let stream = rank.stream_with_route();
    if rank.me == 0 {
        barrier.post().unwrap();
    } else {
        std::thread::sleep(Duration::from_millis(100));
        barrier.post_on(stream.raw()).unwrap();
    }
    barrier.wait().unwrap();
}

/// A plain barrier is pending on rank 0, as in termination detection.
pub fn pending_plain(rank: &Rank) {
    let stream = rank.stream_with_route();
    let mut barrier = rank.team.persistent(Call::barrier()).unwrap();
    let mut x = sum(rank, 0);
    if rank.me == 0 {
        barrier.start().unwrap();
    }
    let started = Instant::now();
    for _ in 0..3 {
        x.start_on(stream.raw()).and_then(|()| x.wait()).unwrap();
    }
    assert!(started.elapsed() < Duration::from_secs(20), "the posts have waited for the barrier");
    if rank.me != 0 {
        barrier.start().unwrap();
    }
    barrier.wait().unwrap();
}

/// The later of two running calls on a stream is dropped, and nobody polls the earlier one.
pub fn later_call_is_dropped(rank: &Rank) {
    let stream = rank.stream_with_route();
    if rank.me == 0 {
        let [first, second] = [0; 2].map(|_| rank.team.core().init(&Operation::new(Collective::Barrier)).unwrap());
        first.post_on(stream.raw()).and_then(|()| second.post_on(stream.raw())).unwrap();
        drop(second);
        assert_eq!(first.wait().unwrap_err().kind(), ErrorKind::Aborted);
    }
    rank.control.barrier().unwrap();
}

/// The stream is synchronised, and the request is started again or dropped without a poll.
pub fn needs_only_the_stream(rank: &Rank) {
    let (stream, mut request) = (rank.stream_with_route(), sum(rank, 0));
    for _ in 0..50 {
        request.start_on(stream.raw()).unwrap();
        stream.synchronize();
    }
    let barrier = rank.team.core().init(&Operation::new(Collective::Barrier)).unwrap();
    barrier.post_on(stream.raw()).unwrap();
    stream.synchronize();
    drop(barrier);
    rank.team.barrier().unwrap();
}

/// As torch's isend and then irecv on both ranks: two channels, each on its own stream.
pub fn of_crossing_tags(rank: &Rank) {
    let streams = [0; 2].map(Stream::new);
    let mut requests = [0, 1].map(|root| {
        rank.team.persistent(Call::bcast(rank.gpu.zeros::<i32>(4).unwrap(), root).tag(root as u16)).unwrap()
    });
    for _ in 0..5 {
        for which in [rank.me, 1 - rank.me] {
            requests[which].start_on(streams[which].raw()).unwrap();
        }
        requests.iter().for_each(|request| request.wait().unwrap());
    }
    assert!(rank.routes()[0] >= 6, "{:?}", rank.routes());
}
