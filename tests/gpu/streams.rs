//! Calls that take their place in a stream's order.

use std::time::{Duration, Instant};

use allhands::{Call, ErrorKind, InPlace, Op};
use cudarc::driver::sys::CUresult;

use crate::driver::Stream;
use crate::rank::{Rank, sums, terms};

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
