//! Plain posts of every collective on each route.

use std::time::Duration;

use allhands::{Call, Datatype, InPlace, Op};
use allhands_core::Collective::*;

use crate::rank::{Bytes, Rank, sums, terms};
use crate::trial::{LARGE, Trial, trials};

pub fn fused(rank: &Rank) {
    trials(&[1, 1024, LARGE]).for_each(|trial| trial.check_route(rank, if trial.is_always_staged() { 2 } else { 0 }));
    trials(&[0]).for_each(|trial| trial.check(rank));
}

pub fn staged(rank: &Rank) {
    trials(&[1, LARGE]).for_each(|trial| trial.check_route(rank, 2));
    rank.check_sum(&rank.team, 5_000_000, 1);
}

pub fn nccl(rank: &Rank) {
    let is_nccls = |trial: &Trial| matches!(trial.collective, Allgather | Allreduce | Bcast | Reduce | ReduceScatter);
    for trial in trials(&[1, LARGE]) {
        if is_nccls(&trial) && !trial.overwrites_unread_input() {
            trial.check_route(rank, 1)
        } else {
            trial.check(rank)
        }
    }
}

/// Each rank in turn has host buffers, then only the inputs are the host's, then none is.
pub fn mixed(rank: &Rank) {
    for (turn, trial) in trials(&[5, 30_001]).enumerate() {
        let on_device = match turn % (rank.size + 2) {
            host if host < rank.size => [host != rank.me; 2],
            other => [other > rank.size, true],
        };
        Trial { on_device, ..trial }.check(rank);
    }
}

/// It never waits for the others, and has forgotten the first calls by the time that they ask.
pub fn host_root_runs_ahead(rank: &Rank) {
    for root in [0, 1] {
        let mut buffer = Bytes::new((rank.me != root).then_some(&rank.gpu), vec![0]);
        for step in 0..200 {
            if let Bytes::Host(bytes) = &mut buffer {
                bytes[0] = step;
            }
            // SAFETY: it has one byte, and the call blocks.
            rank.team.run(Call::bcast(unsafe { buffer.part(0, 1, Datatype::Uint8) }, root)).unwrap();
            assert_eq!(buffer.to_vec(), [step]);
        }
    }
    let before = rank.routes();
    rank.check_sum(&rank.team, 10, 0);
    assert_eq!(rank.routes()[0], before[0] + 1, "the ranks did not find back to the fast route");
}

/// More calls at once than a ring has slots, started in opposite orders.
pub fn any_order(rank: &Rank) {
    let request = |seed| {
        let buffer = rank.gpu.upload(&terms(rank.me, 100, seed)).unwrap();
        rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap()
    };
    let mut requests: Vec<_> = (0..100).map(request).collect();
    (0..100).for_each(|turn| requests[if rank.me.is_multiple_of(2) { turn } else { 99 - turn }].start().unwrap());
    for (request, seed) in requests.iter_mut().zip(0..) {
        assert_eq!(request.dst().unwrap().to_vec().unwrap(), sums(rank.size, 100, seed));
    }
}

pub fn late_rank(rank: &Rank) {
    for late in 0..rank.size {
        std::thread::sleep(Duration::from_millis(if rank.me == late { 50 } else { 0 }));
        rank.check_sum(&rank.team, 1000, 0);
    }
    assert_eq!(rank.routes(), [rank.size as u64, 0, 0]);
}

/// The others ask after a rank while it is still finding out where its buffers are, in an init and in a repost.
pub fn slow_driver(rank: &Rank) {
    rank.check_sum(&rank.team, 1000, 0);
    let buffer = rank.gpu.zeros::<i32>(1000).unwrap();
    let mut request = rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
    (0..3).for_each(|_| request.run().unwrap());
    assert_eq!(rank.routes(), [4, 0, 0]);
}
