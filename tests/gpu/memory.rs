//! Where buffers come from, and what happens when memory is short.

use allhands::cuda::{DeviceBuffer, ForeignBuffer, Gpu};
use allhands::{Call, Context, ErrorKind, InPlace, Op};

use crate::driver::{self, Stream};
use crate::rank::{Rank, sums, terms};
use crate::trial::Posting;

/// Buffers of unknown kind load no driver, and are still recognised once the program has loaded one.
pub fn host_only_program() {
    let has_driver = || std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda");
    let context = Context::from_env().unwrap();
    let sum = |start, len| {
        // SAFETY: the callers keep their buffers until this returns.
        context.world().run(Call::allreduce(InPlace, unsafe { ForeignBuffer::new(start, len) }, Op::Sum)).unwrap();
    };
    let mut numbers = [1];
    sum(numbers.as_mut_ptr(), 1);
    assert!(numbers == [2] && !has_driver());

    let on_gpu = Gpu::open(0).unwrap().upload(&[1]).unwrap();
    sum(numbers.as_mut_ptr(), 1);
    sum(on_gpu.as_ptr(), 1);
    assert_eq!((numbers, on_gpu.to_vec().unwrap(), context.device_usage().fused), ([4], vec![2], 1));
    assert!(has_driver() && !driver::has_current_context());
}

/// A mapping that went by address would still show the old buffer.
pub fn reused_address(rank: &Rank) {
    let mut addresses = Vec::new();
    for seed in 0..6 {
        let mut buffer = rank.gpu.upload(&terms(rank.me, 1 << 20, seed)).unwrap();
        rank.team.run(Call::allreduce(InPlace, &mut buffer, Op::Sum)).unwrap();
        assert!(buffer.to_vec().unwrap() == sums(rank.size, 1 << 20, seed));
        addresses.push(buffer.as_ptr());
        assert!(rank.context.device_usage().mapped_allocations <= 1, "freed buffers are still mapped");
    }
    assert!(rank.me == 0 || (1..6).any(|turn| addresses[..turn].contains(&addresses[turn])), "no address came back");
    assert_eq!(rank.routes(), [6, 0, 0]);
}

/// Each rank has a GPU of its own, so each maps the other's buffers. The limit is 16 MiB, which `later_len` may exceed.
pub fn unmapped_by_later_calls(rank: &Rank, later_len: usize) {
    let mut later = rank.gpu.zeros::<i32>(later_len).unwrap();
    let mut mapped_after_sums = |calls| {
        (0..calls).for_each(|_| rank.team.run(Call::allreduce(InPlace, &mut later, Op::Sum)).unwrap());
        rank.context.device_usage().mapped_allocations
    };
    assert_eq!(mapped_after_sums(1), 1);
    rank.check_sum(&rank.team, 1 << 20, 0);
    assert_eq!(rank.context.device_usage().mapped_allocations, 3);
    assert_eq!(mapped_after_sums(16), 1);
}

/// Rank 0 learns of rank 1's free while its stream waits for a call that rank 1 makes only after the plain posts.
pub fn unmapped_only_after_calls_on_streams(rank: &Rank) {
    let (stream, other_team) = (rank.stream_with_route(), rank.team.duplicate().unwrap());
    let [mut plain, mut on_stream] = [&other_team, &rank.team].map(|team| {
        team.persistent(Call::allreduce(InPlace, rank.gpu.zeros::<i32>(1 << 20).unwrap(), Op::Sum)).unwrap()
    });
    let mapped = || rank.context.device_usage().mapped_allocations;
    plain.run().unwrap();
    rank.check_sum(&other_team, 1 << 20, 0);
    if rank.me == 0 {
        on_stream.start_on(stream.raw()).unwrap();
    }
    (0..16).for_each(|_| plain.run().unwrap());
    if rank.me == 0 {
        assert_eq!(mapped(), 3);
    } else {
        on_stream.start_on(stream.raw()).unwrap();
    }
    on_stream.wait().and_then(|()| plain.run()).unwrap();
    assert_eq!(mapped(), 1);
}

pub fn pool_memory(rank: &Rank) {
    const LEN: usize = 300_000;
    let (stream, plain) = (Stream::new(0), rank.gpu.zeros(LEN).unwrap());
    let (pooled, input) = (stream.allocate(LEN), rank.gpu.upload(&terms(rank.me, LEN, 0)).unwrap());
    // SAFETY: it is freed after the request is dropped.
    let call = Call::allreduce(InPlace, unsafe { ForeignBuffer::new(pooled, LEN) }, Op::Sum);
    let mut request = rank.team.persistent(call).unwrap();
    for is_on_stream in [false, true] {
        stream.copy_buffer(&input, pooled);
        stream.synchronize();
        if is_on_stream { request.start_on(stream.raw()) } else { request.start() }
            .and_then(|()| request.wait())
            .unwrap();
        stream.copy(pooled, plain.as_ptr(), LEN);
        stream.synchronize();
        assert!(plain.to_vec().unwrap() == sums(rank.size, LEN, 0));
    }
    drop(request);
    stream.free(pooled);
    assert_eq!(rank.routes(), [2, 0, 0]);
}

/// Rank 0 takes all of the card but `spare_bytes`, until the result is dropped.
pub fn fill_card(rank: &Rank, spare_bytes: usize) -> Vec<DeviceBuffer<u8>> {
    let (spare, mut ballast) =
        ((spare_bytes > 0).then(|| rank.gpu.zeros::<u8>(spare_bytes / rank.size).unwrap()), Vec::new());
    rank.control.barrier().unwrap();
    for bytes in (20..36).rev().map(|power| 1usize << power).filter(|_| rank.me == 0) {
        ballast.extend(std::iter::from_fn(|| rank.gpu.zeros::<u8>(bytes).ok()));
    }
    rank.control.barrier().map(|()| drop(spare)).and_then(|()| rank.control.barrier()).unwrap();
    ballast
}

/// The buffer is larger than what is left, and so is a window.
pub fn nearly_full(rank: &Rank) {
    const LEN: usize = 10 << 20;
    let (stream, mut buffer) = (Stream::new(0), rank.gpu.upload(&terms(rank.me, LEN, 0)).unwrap());
    let _ballast = fill_card(rank, 32 << 20);
    rank.team.run(Call::allreduce(InPlace, &mut buffer, Op::Sum)).unwrap();
    assert!(buffer.to_vec().unwrap() == sums(rank.size, LEN, 0));

    buffer.write(&terms(rank.me, LEN, 1)).unwrap();
    Posting::OnStream(&stream).run(&rank.team, Call::allreduce(InPlace, &mut buffer, Op::Sum));
    assert!(buffer.to_vec().unwrap() == sums(rank.size, LEN, 1));
    assert_eq!(rank.context.device_usage().window_bytes, 0);
    rank.control.barrier().unwrap();
}

/// Whether a stream still fits depends on the crumbs that are left.
pub fn quite_full(rank: &Rank) {
    let mut buffer = rank.gpu.upload(&[rank.me as u8; 9]).unwrap();
    let _ballast = fill_card(rank, 0);
    if rank.me == 0 {
        let error = rank.gpu.zeros::<u8>(4 << 20).unwrap_err();
        assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("4194304 bytes were wanted"));
    }
    match rank.team.run(Call::bcast(&mut buffer, 1)) {
        Ok(()) => assert_eq!(buffer.to_vec().unwrap(), [1; 9]),
        Err(error) => assert_says_what_is_short(&error, ""),
    }
    rank.control.barrier().unwrap();
}

/// No peer has mapped the buffer of a call on a stream.
pub fn freed_at_once(rank: &Rank) {
    let stream = rank.stream_with_route();
    let before = rank.free_bytes();
    let mut buffer = rank.gpu.zeros::<i32>(8 << 20).unwrap();
    Posting::OnStream(&stream).run(&rank.team, Call::allreduce(InPlace, &mut buffer, Op::Sum));
    drop(buffer);
    assert_eq!(rank.free_bytes(), before);
}

/// A large reduction between nodes is copied whole, and the copy is used again.
pub fn whole_copy(rank: &Rank) {
    (0..3).for_each(|seed| rank.check_sum(&rank.team, 1 << 20, seed));
    assert_eq!(rank.context.device_usage().pinned_bytes, 8 << 20);
}

pub fn pinned_gone_on_a_stream(rank: &Rank) {
    let (stream, mut buffer) = (Stream::new(0), rank.gpu.zeros::<u8>(1 << 20).unwrap());
    let error = allhands::scope(|scope| rank.team.start_on(scope, stream.raw(), Call::bcast(&mut buffer, 0)).map(drop))
        .unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("1048576 bytes of pinned"), "{error}");
    stream.synchronize();
}

pub fn pinned_short(rank: &Rank) {
    rank.check_sum(&rank.team, 1 << 20, 0);
    assert_eq!(rank.context.device_usage().pinned_bytes, 512 << 10);
}

pub fn pinned_gone(rank: &Rank) {
    let error = rank.team.run(Call::bcast(&mut rank.gpu.zeros::<u8>(9).unwrap(), 0)).unwrap_err();
    assert_says_what_is_short(&error, "ALLHANDS_CUDA_STAGING");
}

fn assert_says_what_is_short(error: &allhands::Error, setting: &str) {
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    let parts = ["were wanted", "bytes free", "Allhands holds", setting];
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}

pub fn trim(rank: &Rank) {
    let held = || (rank.context.device_usage().pinned_bytes, rank.context.device_usage().mapped_allocations);
    let mut scanned = rank.gpu.zeros::<i32>(1000).unwrap();
    for seed in 0..2 {
        rank.check_sum(&rank.team, 1000, seed);
        rank.team.run(Call::scan(InPlace, &mut scanned, Op::Sum)).unwrap();
        assert_eq!((held().0, rank.control.allreduce_one(held().1, Op::Sum).unwrap()), (16 << 20, 2));
        assert!(rank.context.trim_device_memory());
        assert_eq!(held(), (0, 0));
    }
}

/// UCX takes a large broadcast from one GPU buffer to the other, so nothing is staged.
pub fn direct_needs_no_pinned_memory(rank: &Rank) {
    const LEN: usize = 1 << 20;
    let mut buffer = rank.gpu.upload(&terms(rank.me, LEN, 0)).unwrap();
    rank.team.run(Call::bcast(&mut buffer, 1)).unwrap();
    assert!(buffer.to_vec().unwrap() == terms(1, LEN, 0));
    assert_eq!(rank.context.device_usage().pinned_bytes, 0);
}
