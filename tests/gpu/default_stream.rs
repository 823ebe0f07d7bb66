//! A plain post follows the work that is on the default stream by then.

use std::time::{Duration, Instant};

use allhands::cuda::DeviceBuffer;
use allhands::{Call, InPlace, Op, Persistent};

use crate::driver::Stream;
use crate::rank::{Rank, sums, terms};

const LEN: usize = 20_000;

type Sum = Persistent<InPlace, DeviceBuffer<i32>>;

/// An allreduce whose input is there only once the default stream has copied it.
struct PendingSum {
    request: Sum,
    input: DeviceBuffer<i32>,
    address: *mut i32,
    seed: i32,
}

impl PendingSum {
    fn new(rank: &Rank, seed: i32) -> Self {
        let input = rank.gpu.upload(&terms(rank.me, LEN, seed)).unwrap();
        let buffer = rank.gpu.zeros(LEN).unwrap();
        let address = buffer.as_ptr();
        let request = rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
        Self { request, input, address, seed }
    }

    fn start(&mut self, legacy: &Stream) {
        legacy.copy_buffer(&self.input, self.address);
        self.request.start().unwrap();
    }

    fn check(&mut self, rank: &Rank) {
        assert!(self.request.dst().unwrap().to_vec().unwrap() == sums(rank.size, LEN, self.seed), "a stale sum");
    }
}

/// Each rank in turn has a default stream that stands still until after the post.
pub fn comes_first<const ROUTE: usize>(rank: &Rank) {
    // Loading the kernels would wait for the default stream by chance.
    rank.check_sum(&rank.team, LEN, 0);
    let legacy = Stream::legacy(0);
    for late in 0..rank.size {
        let mut sum = PendingSum::new(rank, late as i32);
        if rank.me == late {
            legacy.pause();
        }
        sum.start(&legacy);
        if rank.me == late {
            let started = Instant::now();
            let mut is_done = false;
            while !is_done && started.elapsed() < Duration::from_millis(50) {
                is_done = sum.request.test().unwrap();
            }
            legacy.resume();
            assert!(!is_done, "the call has overtaken the default stream");
        }
        sum.check(rank);
    }
    assert_eq!(rank.routes()[ROUTE], 1 + rank.size as u64);
}

/// Rank 0 holds the default stream for a later call, which the others make only once the plain posts are complete.
/// Those are more than start within their posts, and in the second round an earlier call holds the stream too.
pub fn is_held_later(rank: &Rank) {
    let legacy = Stream::legacy(0);
    let mut sums: Vec<_> = (0..70).map(|seed| PendingSum::new(rank, seed)).collect();
    let [mut earlier, mut later] = [0, 1].map(|seed| PendingSum::new(rank, seed).request);
    later.start_on(legacy.raw()).and_then(|()| later.wait()).unwrap();
    for is_held_earlier in [false, true] {
        legacy.pause();
        if is_held_earlier {
            earlier.start_on(legacy.raw()).unwrap();
        }
        sums.iter_mut().for_each(|sum| sum.start(&legacy));
        if rank.me == 0 {
            later.start_on(legacy.raw()).unwrap();
        }
        legacy.resume();
        sums.iter_mut().for_each(|sum| sum.request.wait().unwrap());
        if rank.me != 0 {
            later.start_on(legacy.raw()).unwrap();
        }
        earlier.wait().and_then(|()| later.wait()).unwrap();
        sums.iter_mut().for_each(|sum| sum.check(rank));
    }
}

/// A free waits for the held default stream, and meanwhile blocks all who would queue work in its context. Only the
/// thread that posts can end that.
pub fn survives_a_free(rank: &Rank) {
    let legacy = Stream::legacy(0);
    let spare = rank.gpu.zeros::<u8>(8 << 20).unwrap();
    let [mut before, mut held, mut during] = [0, 1, 2].map(|seed| PendingSum::new(rank, seed));
    held.request.start_on(legacy.raw()).and_then(|()| held.request.wait()).unwrap();
    legacy.pause();
    before.start(&legacy);
    held.request.start_on(legacy.raw()).unwrap();
    legacy.copy_buffer(&during.input, during.address);
    std::thread::scope(|threads| {
        threads.spawn(|| spare.free().unwrap());
        std::thread::sleep(Duration::from_millis(50));
        during.request.start().unwrap();
        legacy.resume();
        during.request.wait().unwrap();
    });
    before.check(rank);
    during.check(rank);
}
