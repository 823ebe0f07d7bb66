//! Plain posts whose buffers go through the ranks' windows.

use std::time::{Duration, Instant};

use allhands::cuda::{ForeignBuffer, Gpu};
use allhands::{Call, InPlace, Op};

use crate::driver::Stream;
use crate::rank::{Rank, sums, terms};
use crate::{collectives, memory, plain_routes};

/// Checks that some rank has used its window in the body.
fn around(rank: &Rank, body: fn(&Rank)) {
    body(rank);
    assert!(rank.control.allreduce_one(rank.context.device_usage().window_bytes, Op::Max).unwrap() > 0);
}

pub fn fused(rank: &Rank) {
    around(rank, collectives::fused);
}

pub fn hierarchy(rank: &Rank) {
    around(rank, plain_routes::hierarchy);
}

/// The limit is 4 MiB. Only what fits in it is mapped, and a free makes room again.
pub fn spare_what_is_past_the_limit(rank: &Rank) {
    let bcast = |buffer: &mut _| {
        rank.team.run(Call::bcast(buffer, 0)).unwrap();
        rank.context.device_usage().window_bytes > 0
    };
    let [mut first, mut second] = [0; 2].map(|_| rank.gpu.zeros::<u8>(3 << 20).unwrap());
    assert!(!bcast(&mut first));
    assert!(bcast(&mut second));
    drop(first);
    assert!(rank.context.trim_device_memory());
    assert!(!bcast(&mut second));
    assert_eq!(rank.routes(), [3, 0, 0]);
}

/// The buffer is past the limit, so no peer has mapped it.
pub fn leave_memory_free_at_once(rank: &Rank, bytes: usize) {
    rank.check_sum(&rank.team, 9, 0);
    let before = rank.free_bytes();
    let buffer = rank.gpu.zeros::<u8>(bytes).unwrap();
    // SAFETY: it is a part of the buffer, and the call blocks.
    let start = unsafe { ForeignBuffer::new(buffer.as_ptr(), 4096) };
    rank.team.run(Call::allreduce(InPlace, start, Op::Sum)).unwrap();
    drop(buffer);
    // The windows may be new.
    assert!(rank.free_bytes() + bytes / 2 > before);
    assert_eq!(rank.routes(), [2, 0, 0]);
}

/// Rank 1 starts a call with rank 0, and then waits for rank 2 outside the library. Rank 2 has a call with rank 0.
pub fn hold_up_no_other_call(rank: &Rank) {
    let teams = [2, 1].map(|left_out| rank.team.split((rank.me == left_out).into(), rank.me).unwrap());
    let [mut first, mut second] = teams.each_ref().map(|team| plain_routes::sum_on(rank, team, 9, 0));
    first.run().and_then(|()| second.run()).and_then(|()| rank.control.barrier()).unwrap();
    if rank.me != 2 {
        first.start().unwrap();
        for _ in 0..if rank.me == 0 { 100 } else { 1 } {
            first.test().unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    if rank.me != 1 {
        second.run().unwrap();
    }
    rank.control.barrier().and_then(|()| first.wait()).unwrap();
    assert_eq!(rank.routes()[2], 0);
}

/// Calls that have ended leave their windows to later ones.
pub fn are_used_again(rank: &Rank) {
    (0..10).for_each(|seed| rank.check_sum(&rank.team, 1000 << (seed % 2 * 8), seed));
    assert_eq!(rank.context.device_usage().window_bytes, (512 << 10) + (2 << 20));
}

/// The largest window has 2 MiB. Four calls get one of those, and the others the smallest.
pub fn shrink_for_many_calls(rank: &Rank) {
    const LEN: usize = 1 << 20;
    let mut requests = Vec::from_iter((0..12).map(|seed| plain_routes::sum_on(rank, &rank.team, LEN, seed)));
    requests.iter_mut().for_each(|request| request.start().unwrap());
    for (request, seed) in requests.iter_mut().zip(0..) {
        assert!(request.dst().unwrap().to_vec().unwrap() == sums(rank.size, LEN, seed));
    }
    assert_eq!(rank.routes(), [12, 0, 0]);
    assert!(rank.context.device_usage().window_bytes <= 4 * (2 << 20) + 8 * (512 << 10));
}

pub fn serve_many_calls_at_once(rank: &Rank) {
    plain_routes::overlap_groups(rank, 100_000);
    assert_eq!(rank.routes(), [20 * rank.size as u64, 0, 0]);
}

/// Each rank has a GPU of its own, and rank 1 has memory from the stream-ordered pool.
pub fn take_pool_memory(rank: &Rank) {
    let stream = Stream::new(rank.me % Gpu::count().unwrap());
    let (pooled, buffer) = (stream.allocate(9), rank.gpu.upload(&terms(rank.me, 9, 0)).unwrap());
    let address = if rank.me == 1 { pooled } else { buffer.as_ptr() };
    // SAFETY: it has this length, and nothing else uses it until the call has ended.
    let sum = || rank.team.run(Call::allreduce(InPlace, unsafe { ForeignBuffer::new(address, 9) }, Op::Sum));
    stream.copy_buffer(&buffer, pooled);
    stream.synchronize();
    sum().unwrap();
    assert_eq!((rank.routes(), rank.context.device_usage().window_bytes > 0), ([1, 0, 0], rank.me == 1));

    // The same call works beside a stream that waits.
    let mut received = rank.gpu.zeros::<i32>(1).unwrap();
    allhands::scope(|scope| {
        let _receive = rank.team.start_on(scope, stream.raw(), Call::recv(&mut received, rank.me, 0))?;
        sum().and_then(|()| rank.team.send(&[1], rank.me, 0))
    })
    .unwrap();
    assert_eq!(rank.routes()[1], 0);
    if rank.me == 1 {
        stream.copy(pooled, buffer.as_ptr(), 9);
    }
    stream.free(pooled);
    stream.synchronize();
    assert!(buffer.to_vec().unwrap().into_iter().eq(sums(rank.size, 9, 0).iter().map(|sum| sum * rank.size as i32)));
}

/// A team fails after each number of turns, while another has a call that needs windows too.
pub fn pass_on_after_a_failure(rank: &Rank) {
    const LEN: usize = 200_000;
    for turns in 1..24 {
        let doomed = rank.team.duplicate().unwrap();
        let mut requests = [&doomed, &rank.team].map(|team| plain_routes::sum_on(rank, team, LEN, turns));
        requests.iter_mut().for_each(|request| request.start().unwrap());
        for _ in 0..turns {
            let _ = requests[0].test();
            rank.control.barrier().unwrap();
        }
        doomed.abort("the test says so");
        std::thread::sleep(Duration::from_millis(5 * rank.me as u64));
        let _ = requests[0].wait();
        assert!(requests[1].dst().unwrap().to_vec().unwrap() == sums(rank.size, LEN, turns), "after {turns} turns");
    }
    // A failed call gives its window back once its peers have left it.
    assert!(rank.context.device_usage().window_bytes <= 4 * (512 << 10));
}

/// The window does not fit either, so the call is staged.
pub fn are_done_without_on_a_full_card(rank: &Rank) {
    const LEN: usize = 10 << 20;
    let mut buffer = rank.gpu.upload(&terms(rank.me, LEN, 0)).unwrap();
    let _ballast = memory::fill_card(rank, 32 << 20);
    rank.team.run(Call::allreduce(InPlace, &mut buffer, Op::Sum)).unwrap();
    assert!(buffer.to_vec().unwrap() == sums(rank.size, LEN, 0));
    assert_eq!(rank.routes(), [0, 0, 1]);
    rank.control.barrier().unwrap();
}

/// Rank 0 stops polling in a call, so it cannot say that it has left. If it posts last, it first hands out the work, and
/// may then launch on rank 1's window at any time.
pub fn outlast_a_silent_peer(rank: &Rank, last_to_post: usize) {
    let doomed = rank.team.duplicate().unwrap();
    let mut request = plain_routes::sum_on(rank, &doomed, 9, 0);
    request.run().unwrap();
    if rank.me == last_to_post {
        std::thread::sleep(Duration::from_millis(300));
    }
    request.start().unwrap();
    if rank.me == 0 {
        // That team is on another context, so this one stays silent.
        rank.control.barrier().unwrap();
        request.wait().unwrap_err();
    } else {
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(1) {
            request.test().unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
        doomed.abort("the test says so");
        request.wait().unwrap_err();
        rank.control.barrier().unwrap();
    }
    rank.check_sum(&rank.team, 9, 1);
    let windows = if rank.me == 1 && last_to_post == 0 { 2 } else { 1 };
    assert_eq!(rank.context.device_usage().window_bytes, windows * (512 << 10));
}

pub fn take_managed_memory(rank: &Rank) {
    const LEN: usize = 300_000;
    let stream = Stream::new(0);
    let buffer = rank.gpu.upload(&terms(rank.me, LEN, 0)).unwrap();
    let managed = stream.allocate_managed(LEN);
    stream.copy_buffer(&buffer, managed);
    stream.synchronize();
    // SAFETY: it has this length, and nothing else uses it until the call has ended.
    rank.team.run(Call::allreduce(InPlace, unsafe { ForeignBuffer::new(managed, LEN) }, Op::Sum)).unwrap();
    stream.copy(managed, buffer.as_ptr(), LEN);
    stream.free(managed);
    assert!(buffer.to_vec().unwrap() == sums(rank.size, LEN, 0));
    assert_eq!(rank.routes(), [1, 0, 0]);
    assert!(rank.context.device_usage().window_bytes > 0);
}
