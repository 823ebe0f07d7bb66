//! Plain posts of a group whose first call has agreed on a route.

use std::thread::sleep;
use std::time::Duration;

use allhands::{Call, Datatype, InPlace, Op};
use allhands_core::Collective::Allreduce;
use allhands_core::{Aliasing, Element, Operation, Region};

use crate::plain_routes::sum_on;
use crate::rank::{Bytes, FUSED, Rank, sums, terms};
use crate::trial::trials;

/// Rank 0 needs nothing of a peer but the offer that its post makes.
pub fn takes_one_offer(rank: &Rank) {
    rank.check_sum(&rank.team, 9, 0);
    for (seed, team) in (1..).zip([&rank.team, &rank.team.duplicate().unwrap()]) {
        let mut request = sum_on(rank, team, 9, seed);
        if rank.me != 0 {
            request.start().unwrap();
            assert!((0..10).all(|_| !request.test().unwrap()));
        }
        rank.control.barrier().unwrap();
        if rank.me == 0 {
            request.run().unwrap();
        }
        rank.control.barrier().unwrap();
        assert_eq!(request.dst().unwrap().to_vec().unwrap(), sums(rank.size, 9, seed));
    }
    assert_eq!(rank.routes(), [3, 0, 0]);
}

/// Each rank in turn has host buffers, and is early or late. Offers made in vain must not linger.
pub fn meets_host_buffers(rank: &Rank) {
    let trial = trials(&[5]).find(|trial| trial.collective == Allreduce).unwrap();
    trial.check_route(rank, FUSED);
    for (host, late) in (0..rank.size).flat_map(|host| (0..rank.size).map(move |late| (host, late))) {
        for on_device in [host != rank.me, true] {
            let mut buffer = Bytes::new(on_device.then_some(&rank.gpu), vec![1 + rank.me as u8]);
            let before = rank.routes()[FUSED];
            sleep(Duration::from_millis(if rank.me == late { 20 } else { 0 }));
            // SAFETY: it has one byte, and the call blocks.
            rank.team.run(Call::allreduce(InPlace, unsafe { buffer.part(0, 1, Datatype::Uint8) }, Op::Sum)).unwrap();
            assert_eq!(buffer.to_vec(), [(rank.size * (rank.size + 1) / 2) as u8]);
            let all_on_device = rank.control.allreduce_one(u64::from(on_device), Op::Min).unwrap();
            assert_eq!(rank.routes()[FUSED] - before, all_on_device);
        }
    }
}

/// The root of a broadcast does not wait for ever for its receivers.
pub fn lets_a_root_go(rank: &Rank) {
    rank.check_sum(&rank.team, 9, 0);
    let mut buffer = rank.gpu.upload(&[rank.me as u8]).unwrap();
    if rank.me == 0 {
        rank.control.barrier().unwrap();
    }
    rank.team.run(Call::bcast(&mut buffer, 1)).unwrap();
    if rank.me == 1 {
        rank.control.barrier().unwrap();
    }
    assert_eq!(buffer.to_vec().unwrap(), [1]);
}

/// The coordinator has host buffers, and 100 later posts have pushed the call out of its history.
pub fn survives_a_forgotten_call(rank: &Rank) {
    rank.check_sum(&rank.team, 9, 0);
    let mut buffer = Bytes::new((rank.me != 0).then_some(&rank.gpu), vec![1]);
    let mut barrier = rank.team.persistent(Call::barrier()).unwrap();
    let mut barriers_on = |only: usize| (0..100).filter(|_| rank.me == only).try_for_each(|_| barrier.run());
    allhands::scope(|scope| {
        barriers_on(1)?;
        // SAFETY: it has one byte, and outlives the scope.
        let byte = unsafe { buffer.part(0, 1, Datatype::Uint8) };
        let _sum = rank.team.start(scope, Call::allreduce(InPlace, byte, Op::Sum).timeout(Duration::from_secs(10)))?;
        barriers_on(0)
    })
    .unwrap();
    assert_eq!(buffer.to_vec(), [2]);
}

/// A request that is not persistent is posted again. Rank 1 asks after rank 0 before that has posted, and reads the
/// answer only once rank 0 has its offer.
pub fn survives_a_repost(rank: &Rank) {
    let buffer = rank.gpu.upload(&terms(rank.me, 9, 0)).unwrap();
    let mut operation = Operation::new(Allreduce);
    // SAFETY: the buffer outlives the request.
    operation.dst = unsafe { Region::new(buffer.as_ptr().cast(), 36) };
    operation.bytes = 36;
    operation.may_be_on_device = true;
    operation.aliasing = Aliasing::InPlace;
    operation.element = Element::Builtin(Datatype::Int32);
    operation.op = Op::Sum;
    let request = rank.team.core().init(&operation).unwrap();
    request.run().unwrap();
    for (turn, mover) in [1, 0, 1, 2].into_iter().enumerate() {
        if mover == rank.me {
            if turn != 2 {
                request.post().unwrap();
            }
            for pause in [0, 0, 5, 50] {
                request.test().unwrap();
                sleep(Duration::from_millis(pause));
            }
        }
        rank.control.barrier().unwrap();
    }
    assert!(request.wait_for(Duration::from_secs(10)).unwrap());
    assert_eq!(rank.routes(), [2, 0, 0]);
}
