//! Every rank gets an error that names the cause, and nothing hangs.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use allhands::cuda::{ForeignBuffer, Gpu};
use allhands::{Call, Context, ErrorKind, InPlace, Op};

use crate::driver::{self, Stream};
use crate::rank::Rank;

const LEN: usize = 100_000;

fn sum(rank: &Rank, len: usize) -> allhands::Result<()> {
    rank.team.run(Call::allreduce(InPlace, &mut rank.gpu.zeros::<f32>(len)?, Op::Sum))
}

pub fn illegal_address() {
    sticky_error("CUDA_ERROR_ILLEGAL_ADDRESS");
}

/// The fake driver has no name for the error that it is told to give.
pub fn other_sticky_error() {
    sticky_error("CUDA_ERROR_OTHER");
}

/// Rank 1 faults while all are inside the call.
fn sticky_error(name: &str) {
    let (rank, stream) = (Rank::join(), Stream::new(0));
    let ([freed, unwound, buffer], fault) = ([0; 3].map(|_| rank.gpu.zeros::<i32>(LEN).unwrap()), stream.fault());
    let mut request = rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
    request.start_on(stream.raw()).and_then(|()| request.wait()).unwrap();
    if rank.me == 1 {
        stream.pause();
        fault();
    }
    request.start_on(stream.raw()).unwrap();
    rank.control.barrier().unwrap();
    stream.resume();
    let error = request.wait().unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Device, Some(1)), "{error}");
    assert!(error.to_string().contains(name), "{error}");
    if rank.me != 1 {
        stream.synchronize();
        return freed.free().unwrap();
    }
    let first = freed.free().unwrap_err();
    assert!(error.to_string().ends_with(&first.to_string()), "{first}");
    assert_eq!(rank.gpu.zeros::<u8>(1).unwrap_err(), first);
    let unwinding = panic::catch_unwind(AssertUnwindSafe(move || {
        let _dropped_while_unwinding = (unwound, request, rank);
        panic::resume_unwind(Box::new(first));
    }));
    assert!(unwinding.unwrap_err().is::<allhands::Error>());
}

/// Host buffers of unknown kind need no driver that works.
fn sum_beside_a_useless_driver(cause: &str) -> Context {
    driver::load();
    let context = Context::from_env().unwrap();
    let mut numbers = [1];
    // SAFETY: the call blocks.
    let buffer = unsafe { ForeignBuffer::new(numbers.as_mut_ptr(), 1) };
    context.world().run(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
    assert_eq!(numbers, [context.world().size()]);
    let error = Gpu::count().unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    context
}

pub fn stub_driver() {
    sum_beside_a_useless_driver("stub");
}

/// Its device buffers must not be taken for the host's.
pub fn old_driver() {
    const CAUSE: &str = "the driver is for CUDA 11.8";
    let on_gpu = driver::allocate_without_the_library(8);
    let context = sum_beside_a_useless_driver(CAUSE);
    // The error fails the whole team, so it must be one on which no peer is still in an earlier call.
    let team = context.world().subteam(0..context.world().size()).unwrap();
    // SAFETY: the memory is never freed.
    let error = team.run(Call::bcast(unsafe { ForeignBuffer::new(on_gpu, 8) }, 0)).unwrap_err();
    assert!(error.to_string().contains(CAUSE), "{error}");
}

pub fn mismatch(rank: &Rank) {
    let error = sum(rank, if rank.me == 2 { LEN + 1 } else { LEN }).unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Mismatch, Some(2)), "{error}");
}

/// No signature covers the counts of a gatherv.
pub fn uneven_mismatch(rank: &Rank) {
    let (src, mut dst) = (rank.gpu.zeros::<u8>(4 + rank.me).unwrap(), rank.gpu.zeros(8).unwrap());
    let error = rank.team.run(Call::gatherv(&src, &mut dst, &[4, 4], 0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
}

pub fn overlong_buffer(rank: &Rank) {
    let buffer = rank.gpu.zeros::<u8>((4 - 2 * rank.me) << 20).unwrap();
    // SAFETY: the library is to notice that it is too short, before it touches it.
    let error = rank.team.run(Call::bcast(unsafe { ForeignBuffer::new(buffer.as_ptr(), 4 << 20) }, 0)).unwrap_err();
    assert!(error.rank() == Some(1) && error.to_string().contains("past the end of its allocation"), "{error}");
}

/// The failure also lets the stream go on.
pub fn timeout(rank: &Rank) {
    let (stream, mut buffer) = (Stream::new(0), rank.gpu.zeros::<f32>(LEN).unwrap());
    allhands::scope(|scope| rank.team.start_on(scope, stream.raw(), Call::bcast(&mut buffer, 0)).map(drop)).unwrap();
    if rank.me != 1 {
        let call = Call::allreduce(InPlace, &mut buffer, Op::Sum).timeout(Duration::from_millis(200));
        let error = allhands::scope(|scope| rank.team.start_on(scope, stream.raw(), call).map(drop)).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(1)), "{error}");
        stream.synchronize();
    }
    rank.control.barrier().unwrap();
}

/// The victim goes in mid-negotiation, without closing its context.
pub fn dead_rank(victim: usize) {
    let rank = Rank::join();
    sum(&rank, LEN).unwrap();
    let (stream, buffer) = (Stream::new(0), rank.gpu.zeros::<f32>(LEN).unwrap());
    let mut request = rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
    request.start_on(stream.raw()).and_then(|()| request.wait()).unwrap();
    if rank.me == victim {
        stream.pause();
        request.start_on(stream.raw()).unwrap();
        std::thread::sleep(Duration::from_millis(50));
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(0) };
    }
    let error = request.run().unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(victim)), "{error}");
}
