//! The hierarchy of plain posts, and what a group remembers about its routes.

use std::time::Duration;

use allhands::cuda::DeviceBuffer;
use allhands::{Call, ErrorKind, InPlace, Op, Persistent, Team};
use allhands_core::Collective::Allreduce;

use crate::driver::Stream;
use crate::rank::{Rank, noise, sums, terms};
use crate::trial::{LARGE, Posting, Trial, trials};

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

/// Where no process can map another's memory, NCCL serves the call that finds that out, and one that was posted before.
pub fn nccl_follows_a_failed_mapping(rank: &Rank) {
    let mut buffers = [0, 1].map(|seed| rank.gpu.upload(&terms(rank.me, 9, seed)).unwrap());
    std::thread::sleep(Duration::from_millis(50 * rank.me as u64));
    allhands::scope(|scope| {
        buffers
            .iter_mut()
            .try_for_each(|buffer| rank.team.start(scope, Call::allreduce(InPlace, buffer, Op::Sum)).map(drop))
    })
    .unwrap();
    assert_eq!(buffers.map(|buffer| buffer.to_vec().unwrap()), [0, 1].map(|seed| sums(rank.size, 9, seed)));
    rank.check_sum(&rank.team.duplicate().unwrap(), 9, 2);
    assert_eq!(rank.routes(), [0, 3, 0]);
}

/// The same where rank 0 has offered both calls to our kernels, and rank 1 posts the second after the verdict.
pub fn nccl_survives_a_stale_offer(rank: &Rank) {
    let mut requests = [0, 1].map(|seed| sum_on(rank, &rank.team, 9, seed));
    for request in &mut requests {
        if rank.me == 0 { request.start() } else { request.run() }.unwrap();
    }
    requests.iter_mut().for_each(|request| request.wait().unwrap());
    assert_eq!(rank.routes(), [0, 2, 0]);
}

/// A rule about another collective changes nothing.
pub fn nccl_comes_before_the_hierarchy(rank: &Rank) {
    rank.check_sum(&rank.team, LARGE, 0);
    let mut buffer = rank.gpu.zeros::<i32>(LARGE).unwrap();
    Posting::OnStream(&rank.stream_with_route()).run(&rank.team, Call::allreduce(InPlace, &mut buffer, Op::Sum));
    assert_eq!(rank.routes(), [0, 3, 0]);
}

/// The hierarchy serves the call that rules NCCL out. A rank that had missed that would wait for the first to negotiate.
pub fn all_ranks_learn_a_verdict(rank: &Rank) {
    rank.check_sum(&rank.team, LARGE, 0);
    let mut buffer = rank.gpu.upload(&[rank.me as u8]).unwrap();
    if rank.me == 0 {
        rank.control.barrier().unwrap();
    }
    // Only a rank that does not negotiate can end before rank 0 has arrived, or has been given up on.
    rank.team.run(Call::reduce(InPlace, &mut buffer, Op::Max, 0).timeout(Duration::from_millis(1900))).unwrap();
    if rank.me != 0 {
        rank.control.barrier().unwrap();
    }
}

/// The team fails after each number of turns. The next call must not find copies of the failed one still queued.
pub fn hierarchy_leaves_a_failed_calls_buffer_alone(rank: &Rank) {
    const LEN: usize = 900_000;
    rank.check_sum(&rank.team, LARGE, 0);
    for turns in 1..40 {
        let team = rank.team.duplicate().unwrap();
        let buffer = rank.gpu.upload(&terms(rank.me, LEN, 0)).unwrap();
        let mut request = team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
        request.start().unwrap();
        for _ in 0..turns {
            let _ = request.test();
            rank.control.barrier().unwrap();
        }
        team.abort("the test says so");
        let _ = request.wait();
        let (_, mut buffer) = request.into_buffers();
        buffer.write(&vec![-7; LEN]).unwrap();
        rank.check_sum(&rank.team, 9, 0);
        assert!(buffer.to_vec().unwrap() == vec![-7; LEN], "after {turns} turns");
        rank.control.barrier().unwrap();
    }
}

/// The members are reversed, interleaved and shuffled, and the calls are tagged too.
pub fn hierarchy_of_subteams(rank: &Rank) {
    let half = rank.size / 2;
    for key in [100 - rank.me, rank.me % half * 2 + rank.me / half, (rank.me * 5 + 3) % 7] {
        let team = rank.team.split(0, key).unwrap();
        rank.check_sum(&team, LARGE, 1);
        let mut tagged = rank.gpu.upload(&terms(rank.me, LARGE, 4)).unwrap();
        team.run(Call::allreduce(InPlace, &mut tagged, Op::Sum).tag(4)).unwrap();
        assert!(tagged.to_vec().unwrap() == sums(rank.size, LARGE, 4));
    }
    assert_eq!(hierarchical(rank), 6);
}

/// A team fails while rank 0 is inside NCCL. Its duplicate has a call for the same communicator, and goes on without.
pub fn nccl_is_lost_with_a_team(rank: &Rank) {
    let duplicate = rank.team.duplicate().unwrap();
    (0..2).for_each(|seed| rank.check_sum(&duplicate, 9, seed));
    let mut requests = [&rank.team, &duplicate].map(|team| sum_on(rank, team, 9, 0));
    // Without a progress thread each rank moves only in its turn: Offer, Prepare, Ready, and Go on rank 0 alone.
    for (turn, mover) in [1, 0, 1, 0].into_iter().enumerate() {
        if mover == rank.me {
            if turn < 2 {
                requests.iter_mut().for_each(|request| request.start().unwrap());
            }
            for _ in 0..100 {
                assert!(!requests[0].test().unwrap());
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        rank.control.barrier().unwrap();
    }
    rank.team.abort("the test says so");
    assert_eq!(requests[0].wait().unwrap_err().kind(), ErrorKind::Aborted);
    requests[1].wait().unwrap();
    assert_eq!(requests[1].dst().unwrap().to_vec().unwrap(), sums(rank.size, 9, 0));
    rank.check_sum(&duplicate, 9, 2);
    assert_eq!(rank.routes(), [0, 2, 2]);
}

/// Each group has a communicator of its own.
pub fn nccl_has_one_launch_order(rank: &Rank) {
    overlap_groups(rank, 9);
    assert_eq!(rank.routes(), [0, 20 * rank.size as u64, 0]);
}

/// The groups have different coordinators, and each rank starts their calls in another order.
pub fn overlap_groups(rank: &Rank, len: usize) {
    let teams = Vec::from_iter((0..rank.size).map(|first| rank.team.split(0, (rank.me + first) % rank.size).unwrap()));
    for round in 0..10 {
        let calls = teams.iter().chain(&teams).zip(100 * round..);
        let mut requests = Vec::from_iter(calls.map(|(team, seed)| (sum_on(rank, team, len, seed), seed)));
        requests.rotate_left(rank.me + round as usize % 3);
        requests.iter_mut().for_each(|(request, _)| request.start().unwrap());
        for (request, seed) in &mut requests {
            assert!(request.dst().unwrap().to_vec().unwrap() == sums(rank.size, len, *seed));
        }
    }
}

/// The NCCL of rank 0 is too old, and the other ranks prefer theirs.
pub fn kernels_serve_if_a_rank_lacks_nccl(rank: &Rank) {
    (0..2).for_each(|seed| rank.check_sum(&rank.team, 9, seed));
    assert_eq!(rank.routes(), [2, 0, 0]);
}

pub fn sum_on(rank: &Rank, team: &Team, len: usize, seed: i32) -> Persistent<InPlace, DeviceBuffer<i32>> {
    team.persistent(Call::allreduce(InPlace, rank.gpu.upload(&terms(rank.me, len, seed)).unwrap(), Op::Sum)).unwrap()
}
