//! Several threads at once.

use std::sync::{Barrier, Mutex};

use allhands::cuda::Gpu;
use allhands::{Call, Config, Context, Error, InPlace, Oob, Op};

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
pub fn as_ranks() {
    let (table, barrier) = (Mutex::new(vec![Vec::new(); 3]), Barrier::new(3));
    std::thread::scope(|threads| {
        for rank in 0..3 {
            let mut seat = Seat { rank, table: &table, barrier: &barrier };
            threads.spawn(move || {
                let context = Context::new(&mut seat, Config::from_env(None, None).unwrap()).unwrap();
                let gpu = Gpu::open(rank.min(1) % Gpu::count().unwrap()).unwrap();
                let mut buffer = gpu.upload(&terms(rank, LEN, 0)).unwrap();
                context.world().run(Call::allreduce(InPlace, &mut buffer, Op::Sum)).unwrap();
                assert!(buffer.to_vec().unwrap() == sums(3, LEN, 0));
                assert_eq!((context.device_usage().fused, context.device_usage().mapped_allocations), (1, 0));
            });
        }
    });
}

struct Seat<'a> {
    rank: usize,
    table: &'a Mutex<Vec<Vec<u8>>>,
    barrier: &'a Barrier,
}

impl Oob for Seat<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        3
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        self.table.lock().unwrap()[self.rank] = mine.to_vec();
        self.barrier.wait();
        let all = self.table.lock().unwrap().concat();
        self.barrier.wait();
        Ok(all)
    }
}
