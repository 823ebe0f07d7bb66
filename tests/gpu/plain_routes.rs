//! The hierarchy of plain posts, and what a group remembers about its routes.

use std::time::Duration;

use allhands::{Call, ErrorKind, InPlace, Op};
use allhands_core::Collective::Allreduce;

use crate::driver::Stream;
use crate::rank::{Rank, noise, sums, terms};
use crate::trial::{LARGE, Trial, trials};

fn hierarchical(rank: &Rank) -> u64 {
    rank.context.device_usage().hierarchical
}

/// The longest vector has more fragments than the ring, and a last shard that is shorter than the others.
pub fn hierarchy(rank: &Rank) {
    for trial in trials(&[LARGE]).filter(|trial| trial.collective == Allreduce) {
        let before = hierarchical(rank);
        trial.check(rank);
        assert!(hierarchical(rank) > before, "{trial:?}");
    }
    let before = hierarchical(rank);
    rank.check_sum(&rank.team, 5_300_001, 1);
    let mut numbers = rank.gpu.upload(&vec![rank.me as f32; LARGE]).unwrap();
    rank.team.run(Call::allreduce(InPlace, &mut numbers, Op::Avg)).unwrap();
    assert!(numbers.to_vec().unwrap() == vec![(rank.size - 1) as f32 / 2.0; LARGE]);
    rank.check_sum(&rank.team, 1000, 2);
    assert_eq!(hierarchical(rank), before + 2);
}

/// Each rank in turn has host buffers, and the call after that finds back.
pub fn hierarchy_meets_host_buffers(rank: &Rank) {
    let trial = trials(&[LARGE]).find(|trial| trial.collective == Allreduce).unwrap();
    for host in 0..rank.size {
        Trial { on_device: [host != rank.me; 2], ..trial }.check(rank);
        trial.check(rank);
    }
    assert_eq!(hierarchical(rank), rank.size as u64);
}

/// They start in opposite orders, while a stream waits for the host.
pub fn hierarchies_side_by_side(rank: &Rank) {
    let request = |seed: i32| {
        let numbers: Vec<_> = terms(rank.me, LARGE, seed).into_iter().map(f64::from).collect();
        rank.team.persistent(Call::allreduce(InPlace, rank.gpu.upload(&numbers).unwrap(), Op::Sum)).unwrap()
    };
    let mut requests: Vec<_> = (0..6).map(request).collect();
    let (stream, mut received) = (Stream::new(0), rank.gpu.zeros::<i32>(1).unwrap());
    allhands::scope(|scope| {
        let mut order: Vec<_> = requests.iter_mut().collect();
        if rank.me % 2 == 1 {
            order.reverse();
        }
        order[..3].iter_mut().try_for_each(|request| request.start())?;
        let _receive = rank.team.start_on(scope, stream.raw(), Call::recv(&mut received, rank.me, 0))?;
        order[3..].iter_mut().try_for_each(|request| request.start())?;
        order.iter_mut().try_for_each(|request| request.wait())?;
        rank.team.send(&[1], rank.me, 0)
    })
    .unwrap();
    for (request, seed) in requests.iter_mut().zip(0..) {
        assert!(
            request
                .dst()
                .unwrap()
                .to_vec()
                .unwrap()
                .into_iter()
                .eq(sums(rank.size, LARGE, seed).into_iter().map(f64::from))
        );
    }
    assert_eq!(hierarchical(rank), 6);
}

/// On two nodes of two, with a rank that is late.
pub fn hierarchy_keeps_its_bits(rank: &Rank) {
    let terms_of =
        |rank: usize| Vec::from_iter(noise(rank as u64, LARGE).into_iter().map(|byte| 1.1f32.powi(byte.into())));
    let [a, b, c, d] = [0, 1, 2, 3].map(terms_of);
    let by_node: Vec<_> = (0..LARGE).map(|at| (a[at] + b[at]) + (c[at] + d[at])).collect();
    let mut on_host = terms_of(rank.me);
    rank.control.run(Call::allreduce(InPlace, &mut on_host, Op::Sum)).unwrap();
    assert!(on_host != by_node, "the case cannot tell the routes apart");
    let mut numbers = rank.gpu.upload(&terms_of(rank.me)).unwrap();
    std::thread::sleep(Duration::from_millis(if rank.me == 2 { 2500 } else { 0 }));
    rank.team.run(Call::allreduce(InPlace, &mut numbers, Op::Sum)).unwrap();
    assert!(numbers.to_vec().unwrap() == by_node);
}

/// The victim goes at some point of an endless series of calls.
pub fn hierarchy_loses_a_rank(victim: usize) {
    let rank = Rank::join();
    let mut buffer = rank.gpu.zeros::<f32>(2 << 20).unwrap();
    let mut sum = || rank.team.run(Call::allreduce(InPlace, &mut buffer, Op::Sum));
    sum().unwrap();
    rank.control.barrier().unwrap();
    if rank.me == victim {
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_millis(100));
            // SAFETY: it only ends the process.
            unsafe { libc::_exit(0) }
        });
    }
    let error = std::iter::repeat_with(sum).find_map(Result::err).unwrap();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(victim)), "{error}");
    assert!(hierarchical(&rank) > 0);
}

/// Where no process can map another's memory, only the group's first call tries that, on whichever team.
pub fn nccl_follows_a_failed_mapping(rank: &Rank) {
    rank.check_sum(&rank.team, 9, 0);
    assert_eq!(rank.routes(), [0, 0, 1]);
    rank.check_sum(&rank.team, 9, 1);
    rank.check_sum(&rank.team.duplicate().unwrap(), 9, 2);
    assert_eq!(rank.routes(), [0, 2, 1]);
}

/// A team fails while rank 0 is inside NCCL. Its duplicate had the same communicator, and goes on without.
pub fn nccl_is_lost_with_a_team(rank: &Rank) {
    let duplicate = rank.team.duplicate().unwrap();
    (0..2).for_each(|seed| rank.check_sum(&duplicate, 9, seed));
    let mut request =
        rank.team.persistent(Call::allreduce(InPlace, rank.gpu.zeros::<i32>(9).unwrap(), Op::Sum)).unwrap();
    // Without a progress thread each rank moves only in its turn: Hello, Offer, and Start on rank 0 alone.
    for (turn, mover) in [0, 1, 0].into_iter().enumerate() {
        if mover == rank.me {
            if turn < 2 {
                request.start().unwrap();
            }
            for _ in 0..100 {
                assert!(!request.test().unwrap());
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        rank.control.barrier().unwrap();
    }
    rank.team.abort("the test says so");
    assert_eq!(request.wait().unwrap_err().kind(), ErrorKind::Aborted);
    rank.check_sum(&duplicate, 9, 2);
    assert_eq!(rank.routes(), [0, 2, 1]);
}
