//! Several threads at once.

use std::sync::Barrier;

use allhands::cuda::Gpu;
use allhands::{Call, InPlace, Op};

use crate::driver::Stream;
use crate::rank::{Rank, sums, terms};

const LEN: usize = 20_000;

/// Each has its own team, stream and GPU. None frees memory before all are done, as that would wait for held streams.
pub fn eight_teams(rank: &Rank) {
    let teams: Vec<_> = (0..8).map(|_| rank.team.duplicate().unwrap()).collect();
    let all_done = &Barrier::new(teams.len());
    std::thread::scope(|threads| {
        for (thread, team) in teams.iter().enumerate() {
            threads.spawn(move || {
                let device = (thread + rank.me * (thread % 2)) % Gpu::count().unwrap();
                let (buffer, stream) = (Gpu::open(device).unwrap().zeros(LEN).unwrap(), Stream::new(device));
                let mut request = team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
                for seed in (0..20).map(|round| (101 * thread + round) as i32) {
                    request.dst().unwrap().write(&terms(rank.me, LEN, seed)).unwrap();
                    if seed % 2 == 0 { request.start() } else { request.start_on(stream.raw()) }.unwrap();
                    assert!(request.dst().unwrap().to_vec().unwrap() == sums(rank.size, LEN, seed));
                }
                all_done.wait();
            });
        }
    });
}

/// A process cannot map its own memory, so these pass pointers.
pub fn as_ranks(rank: &Rank) {
    rank.check_sum(&rank.team, LEN, 0);
    assert_eq!((rank.routes(), rank.context.device_usage().mapped_allocations), ([1, 0, 0], 0));
}
