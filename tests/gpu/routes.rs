//! Every collective on a stream, by each way that a team's route can take.

use allhands::{Call, InPlace, Neighbors, Op};
use allhands_core::Collective::*;

use crate::rank::{FUSED, NCCL, Rank, STAGED, noise, sums, terms};
use crate::trial::{LARGE, Posting, Trial, trials};

/// The cases have no progress thread. Their hundreds of calls cross the wrap of all counters, which is 64 calls away.
pub fn windows(rank: &Rank) {
    let stream = rank.stream_with_route();
    for posting in [Posting::OnStreamAlone(&stream), Posting::InGraph(&stream)] {
        let counts: &[_] = if rank.size > 4 { &[1, 20_001] } else { &[1, 1024, LARGE] };
        trials(counts).for_each(|trial| Trial { posting, ..trial }.check_route(rank, FUSED));
    }
    trials(&[0]).for_each(|trial| Trial { posting: Posting::OnStreamAlone(&stream), ..trial }.check(rank));
    rank.control.barrier().unwrap();
    for call in [Call::barrier(), Call::fanin(0), Call::fanout(0)] {
        Posting::OnStreamAlone(&stream).run(&rank.team, call);
    }
    let usage = rank.context.device_usage();
    assert!(usage.window_bytes > 0 && usage.mapped_allocations == 0 && usage.staged == 0, "{usage:?}");
}

pub fn nccl(rank: &Rank) {
    let stream = rank.stream_with_route();
    for trial in trials(&[1, LARGE]) {
        if matches!(trial.collective, ReduceScatterv | Scan | Exscan) {
            Trial { posting: Posting::OnStream(&stream), ..trial }.check_route(rank, STAGED);
            continue;
        }
        for posting in [Posting::OnStreamAlone(&stream), Posting::InGraph(&stream)] {
            Trial { posting, ..trial }.check_route(rank, NCCL);
        }
    }
}

pub fn through_the_host(rank: &Rank) {
    let stream = rank.stream_with_route();
    trials(&[1, LARGE])
        .for_each(|trial| Trial { posting: Posting::OnStream(&stream), ..trial }.check_route(rank, STAGED));
}

/// Several fragments, the last of which leaves a rank without a shard.
pub fn hierarchy(rank: &Rank) {
    let stream = rank.stream_with_route();
    let posting = Posting::OnStream(&stream);
    for trial in trials(&[LARGE, (2 << 20) + 1]).filter(|trial| trial.collective == Allreduce) {
        let before = rank.context.device_usage().hierarchical;
        Trial { posting, ..trial }.check(rank);
        assert!(rank.context.device_usage().hierarchical > before, "{trial:?}");
    }
    let mut numbers = rank.gpu.upload(&vec![rank.me as f32; LARGE]).unwrap();
    posting.run(&rank.team, Call::allreduce(InPlace, &mut numbers, Op::Avg));
    assert!(numbers.to_vec().unwrap() == vec![(rank.size - 1) as f32 / 2.0; LARGE]);
}

/// Each rank in turn posts plainly, passes host buffers, or does both. Then no rank uses a stream.
pub fn mixed<const ARE_ALONE: bool>(rank: &Rank) {
    let stream = rank.stream_with_route();
    let on_stream = if ARE_ALONE { Posting::OnStreamAlone(&stream) } else { Posting::OnStream(&stream) };
    for (turn, trial) in trials(&[5, 70_001]).enumerate() {
        let (posting, on_device) = match (turn % 5, turn / 5 % rank.size == rank.me) {
            (0, true) | (4, _) => (Posting::Plain, [true; 2]),
            (1, true) => (Posting::Plain, [false; 2]),
            (2, true) => (on_stream, [false; 2]),
            (3, true) => (on_stream, [false, true]),
            _ => (on_stream, [true; 2]),
        };
        Trial { posting, on_device, ..trial }.check(rank);
    }
    trials(&[5]).for_each(|trial| Trial { on_device: [false; 2], ..trial }.check(rank));
}

/// No call has all ranks on streams, so the team never gets a route.
pub fn mixed_from_the_start(rank: &Rank) {
    let stream = crate::driver::Stream::new(0);
    for (turn, trial) in trials(&[5]).enumerate() {
        let is_plain = turn % rank.size == rank.me;
        let posting = if is_plain { Posting::Plain } else { Posting::OnStream(&stream) };
        Trial { posting, on_device: [!is_plain || turn % 2 == 0; 2], ..trial }.check(rank);
    }
    assert_eq!(rank.context.device_usage().window_bytes, 0);
}

/// Rank 0 has many plain posts to join when it posts on its stream. They are in reverse order, which the route's is not.
pub fn joins_in_order(rank: &Rank) {
    let stream = rank.stream_with_route();
    let request = |seed| {
        rank.team
            .persistent(Call::allreduce(InPlace, rank.gpu.upload(&terms(rank.me, 100, seed)).unwrap(), Op::Sum))
            .unwrap()
    };
    let mut requests: Vec<_> = (0..20).map(request).collect();
    let (last, earlier) = requests.split_last_mut().unwrap();
    if rank.me == 0 {
        earlier.iter_mut().rev().for_each(|request| request.start().unwrap());
    } else {
        earlier.iter_mut().for_each(|request| request.start_on(stream.raw()).unwrap());
    }
    last.start_on(stream.raw()).unwrap();
    for (request, seed) in requests.iter_mut().zip(0..) {
        assert_eq!(request.dst().unwrap().to_vec().unwrap(), sums(rank.size, 100, seed));
    }
}

/// Plain posts keep their freedom of order on a team with a route.
pub fn plain_posts_in_any_order(rank: &Rank) {
    let _stream = rank.stream_with_route();
    crate::collectives::any_order(rank);
}

/// Where no process can map another's memory.
pub fn fall_back<const ROUTE: usize>(rank: &Rank) {
    let stream = rank.stream_with_route();
    let posting = Posting::OnStream(&stream);
    trials(&[9])
        .filter(|trial| trial.collective == Allreduce)
        .for_each(|trial| Trial { posting, ..trial }.check_route(rank, ROUTE));
    assert_eq!(rank.context.device_usage().window_bytes, 0);
}

/// A destroyed team's window goes at the next set-up or trim.
pub fn come_and_go(rank: &Rank) {
    let stream = rank.stream_with_route();
    let one_window = rank.context.device_usage().window_bytes;
    for seed in 0..3 {
        let mut buffer = rank.gpu.upload(&terms(rank.me, 9, seed)).unwrap();
        Posting::OnStream(&stream).run(&rank.team.duplicate().unwrap(), Call::allreduce(InPlace, &mut buffer, Op::Sum));
        assert_eq!(buffer.to_vec().unwrap(), sums(rank.size, 9, seed));
        assert_eq!(rank.context.device_usage().window_bytes, 2 * one_window);
    }
    assert!(rank.context.trim_device_memory());
    assert_eq!(rank.context.device_usage().window_bytes, one_window);
}

/// Random graphs with duplicates, loops and empty blocks, and v-forms with empty and very uneven blocks.
pub fn random_shapes(rank: &Rank) {
    let stream = rank.stream_with_route();
    let (me, size) = (rank.me, rank.size);
    for seed in 0..36u64 {
        let bytes = noise(seed, 64);
        let len = |byte: u8| [0, 0, 1, 5, 4097, 70_001][byte as usize % 6];
        let edges: Vec<_> = bytes
            .chunks(3)
            .take(seed as usize % 12)
            .map(|e| (e[0] as usize % size, e[1] as usize % size, len(e[2])))
            .collect();
        let (targets, sent): (Vec<_>, Vec<_>) = edges.iter().filter(|e| e.0 == me).map(|e| (e.1, e.2)).unzip();
        let (sources, got): (Vec<_>, Vec<_>) = edges.iter().filter(|e| e.1 == me).map(|e| (e.0, e.2)).unzip();
        let counts: Vec<_> = bytes[..size].iter().map(|byte| len(*byte)).collect();
        let out: Vec<_> = (0..size).map(|to| len(bytes[me * size + to])).collect();
        let back: Vec<_> = (0..size).map(|from| len(bytes[from * size + me])).collect();
        let total = |counts: &[usize]| counts.iter().sum::<usize>();
        macro_rules! check {
            ($name:expr, $in:expr, $out:expr, |$s:ident, $d:ident| $call:expr) => {{
                let (src, mut dst) = (terms(me, $in, me as i32), vec![-1i32; $out]);
                let (device_src, mut device_dst) = (rank.gpu.upload(&src).unwrap(), rank.gpu.upload(&dst).unwrap());
                {
                    let ($s, $d) = (&src, &mut dst);
                    rank.control.run($call).unwrap();
                }
                {
                    let ($s, $d) = (&device_src, &mut device_dst);
                    Posting::OnStream(&stream).run(&rank.team, $call);
                }
                assert!(device_dst.to_vec().unwrap() == dst, "{} {seed} {edges:?}", $name);
            }};
        }
        check!("neighbor", total(&sent), total(&got), |s, d| Call::neighbor_alltoallv(
            s,
            &sent[..],
            d,
            &got[..],
            Neighbors::new(&targets, &sources)
        ));
        check!("alltoallv", total(&out), total(&back), |s, d| Call::alltoallv(s, &out[..], d, &back[..]));
        check!("allgatherv", counts[me], total(&counts), |s, d| Call::allgatherv(s, d, &counts[..]));
        check!("reduce_scatterv", total(&counts), counts[me], |s, d| Call::reduce_scatterv(s, &counts, d, Op::Sum));
        check!("scatterv", total(&counts), counts[me], |s, d| Call::scatterv(s, &counts[..], d, 1));
        check!("tagged", 9, 9, |s, d| Call::allreduce(s, d, Op::Sum).tag(seed as u16 % 3));
        check!("scan", 9, 9, |s, d| Call::scan(s, d, Op::Land));
    }
}
