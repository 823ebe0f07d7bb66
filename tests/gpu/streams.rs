//! Calls that take their place in a stream's order.

use std::time::{Duration, Instant};

use allhands::cuda::Gpu;
use allhands::{Call, ErrorKind, InPlace, Op, Team};
use cudarc::driver::sys::CUresult;

use crate::driver::Stream;
use crate::rank::{Rank, sums, terms};
use crate::trial::Posting;

const LEN: usize = 200_000;

/// The input is written after the post, and the result is read by work that was queued before it was there.
pub fn keeps_order(rank: &Rank) {
    let (stream, result, buffer) = (Stream::new(0), rank.gpu.zeros(LEN).unwrap(), rank.gpu.zeros(LEN).unwrap());
    let (address, mut request) =
        (buffer.as_ptr(), rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap());
    for seed in 0..4 {
        let (input, is_late) =
            (rank.gpu.upload(&terms(rank.me, LEN, seed)).unwrap(), seed > 0 && seed as usize % 2 == rank.me);
        if is_late {
            stream.pause();
        }
        stream.copy_buffer(&input, address);
        request.start_on(stream.raw()).unwrap();
        stream.copy(address, result.as_ptr(), LEN);
        let started = Instant::now();
        while is_late && started.elapsed() < Duration::from_millis(30) {
            assert!(!request.test().unwrap() && stream.query() == CUresult::CUDA_ERROR_NOT_READY);
        }
        if is_late {
            stream.resume();
        }
        request.wait().unwrap();
        stream.synchronize();
        assert!(result.to_vec().unwrap() == sums(rank.size, LEN, seed));
    }
    stream.pause();
    allhands::scope(|scope| {
        let barrier = rank.team.start_on(scope, stream.raw(), Call::barrier())?;
        assert!((0..1000).all(|_| !barrier.test().unwrap()));
        stream.resume();
        Ok(())
    })
    .unwrap();
}

/// The free waits for the held stream, and keeps other threads from launching in its context. That must stop neither
/// the call on the stream, nor one that rank 0 had started before it knew of any stream.
pub fn survives_a_free(rank: &Rank) {
    let (stream, spare) = (Stream::new(0), rank.gpu.zeros::<u8>(8 << 20).unwrap());
    let [mut earlier, mut on_stream] = [0, 1].map(|seed| {
        let buffer = rank.gpu.upload(&terms(rank.me, LEN, seed)).unwrap();
        rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap()
    });
    for turn in 0..rank.size {
        if turn == rank.me {
            earlier.start().unwrap();
            on_stream.start_on(stream.raw()).unwrap();
        }
        rank.control.barrier().unwrap();
    }
    std::thread::scope(|threads| {
        threads.spawn(|| spare.free().unwrap());
        std::thread::sleep(Duration::from_millis(50));
        earlier.wait().and_then(|()| on_stream.wait()).unwrap();
    });
    for (request, seed) in [(&mut earlier, 0), (&mut on_stream, 1)] {
        assert!(request.dst().unwrap().to_vec().unwrap() == sums(rank.size, LEN, seed));
    }
}

/// Nobody polls: the progress thread finishes one call, and fails one that the other rank has left before.
pub fn is_released_unpolled() {
    let (rank, stream) = (Rank::join(), Stream::new(0));
    let buffer = rank.gpu.upload(&terms(rank.me, LEN, 0)).unwrap();
    let mut request = rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
    let await_stream = || {
        let started = Instant::now();
        while stream.query() == CUresult::CUDA_ERROR_NOT_READY {
            assert!(started.elapsed() < Duration::from_secs(20), "the stream is still held");
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    request.start_on(stream.raw()).unwrap();
    await_stream();
    assert!(request.dst().unwrap().to_vec().unwrap() == sums(rank.size, LEN, 0));
    if rank.me == 0 {
        request.start_on(stream.raw()).unwrap();
        await_stream();
        assert_eq!(request.wait().unwrap_err().kind(), ErrorKind::PeerLost);
    }
}

/// The second call is on another stream, maybe of another GPU, and must not overtake the first, whose stream stands still.
pub fn share_one_order(rank: &Rank) {
    let first = rank.stream_with_route();
    let second = Stream::new(rank.me % Gpu::count().unwrap());
    let [mut earlier, mut later] = [0, 1].map(|seed| {
        let buffer = rank.gpu.upload(&terms(rank.me, LEN, seed)).unwrap();
        rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap()
    });
    if rank.me == 0 {
        first.pause();
    }
    earlier.start_on(first.raw()).unwrap();
    later.start_on(second.raw()).unwrap();
    std::thread::sleep(Duration::from_millis(50));
    first.resume();
    second.synchronize();
    for (request, seed) in [(&mut earlier, 0), (&mut later, 1)] {
        assert!(request.dst().unwrap().to_vec().unwrap() == sums(rank.size, LEN, seed));
    }
}

/// Each rank's first post must return before the next rank makes its own. The team gets its route later.
pub fn first_post_returns(rank: &Rank) {
    let (stream, buffer) = (Stream::new(0), rank.gpu.upload(&terms(rank.me, LEN, 0)).unwrap());
    let mut request = rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
    for turn in 0..rank.size {
        if turn == rank.me {
            request.start_on(stream.raw()).unwrap();
        }
        rank.control.barrier().unwrap();
    }
    assert!(request.dst().unwrap().to_vec().unwrap() == sums(rank.size, LEN, 0));
    rank.control.barrier().unwrap();
    request.start_on(stream.raw()).and_then(|()| request.wait()).unwrap();
    assert_eq!(rank.routes(), [1, 0, 1]);
}

/// Without windows, calls on different streams may be posted in any order.
pub fn in_any_order(rank: &Rank) {
    let streams = [0; 2].map(Stream::new);
    let mut requests = [0, 1].map(|seed| {
        let buffer = rank.gpu.upload(&terms(rank.me, LEN, seed)).unwrap();
        rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap()
    });
    for which in [rank.me % 2, 1 - rank.me % 2] {
        requests[which].start_on(streams[which].raw()).unwrap();
    }
    for (request, seed) in requests.iter_mut().zip(0..) {
        assert!(request.dst().unwrap().to_vec().unwrap() == sums(rank.size, LEN, seed));
    }
}

/// A plain post and a call on a stream are polled, by the progress thread and by another, all through a capture.
pub fn leave_a_capture_alone(rank: &Rank) {
    let (stream, captured) = (rank.stream_with_route(), Stream::new(0));
    let other_team = rank.team.duplicate().unwrap();
    let [from, to] = [0, 1].map(|seed| rank.gpu.upload(&terms(0, LEN, seed)).unwrap());
    let sum =
        |team: &Team| team.persistent(Call::allreduce(InPlace, rank.gpu.zeros::<i32>(LEN).unwrap(), Op::Sum)).unwrap();
    let (mut plain, mut on_stream) = (sum(&other_team), sum(&rank.team));
    let graph = captured.capture(|| {
        captured.copy_buffer(&from, to.as_ptr());
        std::thread::scope(|threads| {
            threads.spawn(|| {
                std::thread::sleep(Duration::from_millis(50 * rank.me as u64));
                plain.run().unwrap();
            });
            std::thread::sleep(Duration::from_millis(100 * rank.me as u64));
            on_stream.start_on(stream.raw()).and_then(|()| on_stream.wait()).unwrap();
        });
    });
    captured.replay(&graph);
    captured.synchronize();
    assert!(to.to_vec().unwrap() == terms(0, LEN, 0));
}

/// The team's first call is captured, so its route is set up during the capture.
pub fn capture_comes_first<const IS_GLOBAL: bool>(rank: &Rank) {
    let (stream, mut buffer) = (Stream::new(0), rank.gpu.zeros(LEN).unwrap());
    std::thread::sleep(Duration::from_millis(100 * rank.me as u64));
    let sum = || drop(Posting::OnStream(&stream).run(&rank.team, Call::allreduce(InPlace, &mut buffer, Op::Sum)));
    let graph = if IS_GLOBAL { stream.capture(sum) } else { stream.capture_locally(sum) };
    for seed in 0..70 {
        buffer.write(&terms(rank.me, LEN, seed)).unwrap();
        stream.replay(&graph);
        stream.synchronize();
        assert!(buffer.to_vec().unwrap() == sums(rank.size, LEN, seed));
    }
}

/// A receive holds one stream while a team's route is set up, and its message is sent only afterwards. So the set-up must
/// not wait for the GPU, whether or not it succeeds.
pub fn set_up_beside_a_held_stream(rank: &Rank) {
    let (stream, held, peer) = (rank.stream_with_route(), Stream::new(0), 1 - rank.me);
    let team = rank.team.duplicate().unwrap();
    let [mut sum, sent, mut received] = [0; 3].map(|_| rank.gpu.upload(&terms(rank.me, LEN, 0)).unwrap());
    allhands::scope(|scope| {
        let _receive = rank.team.start_on(scope, held.raw(), Call::recv(&mut received, peer, 0))?;
        team.start_on(scope, stream.raw(), Call::allreduce(InPlace, &mut sum, Op::Sum))?.wait()?;
        rank.team.start_on(scope, stream.raw(), Call::send(&sent, peer, 0)).map(drop)
    })
    .unwrap();
    assert!(sum.to_vec().unwrap() == sums(2, LEN, 0) && received.to_vec().unwrap() == terms(peer, LEN, 0));
}

/// CUDA lets only one context map a peer's memory, so a plain post beside a stream must leave that to the caller's.
pub fn windows_follow_the_private_context(rank: &Rank) {
    let (stream, peer) = (Stream::new(0), 1 - rank.me);
    let [sent, mut received, mut numbers] = [0; 3].map(|_| rank.gpu.zeros::<f32>(9).unwrap());
    allhands::scope(|scope| {
        let _receive = rank.team.start_on(scope, stream.raw(), Call::recv(&mut received, peer, 0))?;
        // An average is fused even now.
        rank.team.run(Call::allreduce(InPlace, &mut numbers, Op::Avg))?;
        rank.team.run(Call::send(&sent, peer, 0)).map(drop)
    })
    .unwrap();
    let before = rank.routes()[0];
    rank.stream_with_route();
    assert_eq!((before, rank.routes()[0]), (1, 2));
}

/// On rank 0 the first plain post, which needs the private context, comes while a free waits for a held stream.
pub fn first_plain_post_meets_a_free(rank: &Rank) {
    let (stream, spare) = (Stream::new(0), rank.gpu.zeros::<u8>(8 << 20).unwrap());
    let [mut on_stream, mut plain] = [0, 1].map(|seed| {
        let buffer = rank.gpu.upload(&terms(rank.me, LEN, seed)).unwrap();
        rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap()
    });
    if rank.me != 0 {
        std::thread::sleep(Duration::from_millis(400));
    }
    on_stream.start_on(stream.raw()).unwrap();
    std::thread::scope(|threads| {
        threads.spawn(|| spare.free().unwrap());
        std::thread::sleep(Duration::from_millis(50));
        plain.start().and_then(|()| plain.wait()).and_then(|()| on_stream.wait()).unwrap();
    });
    for (request, seed) in [(&mut on_stream, 0), (&mut plain, 1)] {
        assert!(request.dst().unwrap().to_vec().unwrap() == sums(rank.size, LEN, seed));
    }
}
