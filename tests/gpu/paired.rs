//! Paired sends and receives, which run on a route of their two ranks.

use allhands::cuda::ForeignBuffer;
use allhands::{Call, Datatype, ErrorKind, Raw};

use crate::driver::{Graph, Stream};
use crate::rank::{Bytes, Rank, noise};
use crate::trial::Posting;

const MARGIN: usize = 64;
const TAG: u16 = 9;

/// Each rank in turn sends to the next.
fn turns(rank: &Rank) -> impl Iterator<Item = (usize, usize)> {
    (0..rank.size).map(|sender| (sender, (sender + 1) % rank.size))
}

fn post(
    rank: &Rank,
    (sender, receiver): (usize, usize),
    posting: Posting,
    part: Raw<ForeignBuffer<u8>>,
) -> Option<Graph> {
    match rank.me {
        me if me == sender => posting.run(&rank.team, Call::paired_send(part, receiver, TAG)),
        me if me == receiver => posting.run(&rank.team, Call::paired_recv(part, sender, TAG)),
        _ => None,
    }
}

/// The bytes behind the message stay as they were.
fn check(rank: &Rank, ends: (usize, usize), posting: Posting, is_on_device: bool, len: usize) {
    let data = |owner: usize, seed: u64| noise(seed << 8 | owner as u64, len + MARGIN);
    let mut buffer = Bytes::new(is_on_device.then_some(&rank.gpu), data(rank.me, 0));
    rank.control.barrier().unwrap();
    // SAFETY: the part fits, and the call or the graph has ended before it is read.
    let graph = post(rank, ends, posting, unsafe { buffer.part(0, len, Datatype::Uint8) });
    for seed in if let Posting::InGraph(_) = posting { 1..3 } else { 0..1 } {
        if let Posting::InGraph(stream) = posting {
            buffer.write(&data(rank.me, seed));
            rank.control.barrier().unwrap();
            graph.iter().for_each(|graph| stream.replay(graph));
            stream.synchronize();
        }
        rank.control.barrier().unwrap();
        let mut expected = data(rank.me, seed);
        if rank.me == ends.1 {
            expected[..len].copy_from_slice(&data(ends.0, seed)[..len]);
        }
        assert!(buffer.to_vec() == expected, "{len} bytes between {ends:?}, {posting:?}");
    }
    // Where ranks are threads, a free would wait for a peer's kernel that waits for this rank.
    drop(buffer);
    rank.control.barrier().unwrap();
}

/// The cases have no progress thread, so only the stream can complete a call.
pub fn need_only_the_stream<const ROUTE: usize>(rank: &Rank) {
    let stream = Stream::new(0);
    turns(rank).for_each(|ends| check(rank, ends, Posting::OnStream(&stream), true, 1));
    let before = rank.routes();
    for len in [1, 4096, 700_001] {
        for posting in [Posting::OnStreamAlone(&stream), Posting::InGraph(&stream)] {
            turns(rank).for_each(|ends| check(rank, ends, posting, true, len));
        }
    }
    let mut expected = before;
    expected[ROUTE] += 3 * 2 * 2;
    assert_eq!(rank.routes(), expected);
    assert_eq!(rank.context.device_usage().mapped_allocations, 0);
}

/// One end posts plainly, has a host buffer, or both: before the two have a route, and after.
pub fn mix_with_any_post(rank: &Rank) {
    let stream = Stream::new(0);
    let on_stream = Posting::OnStream(&stream);
    for ends in turns(rank).chain(turns(rank)) {
        for odd in [ends.0, ends.1] {
            for (posting, is_on_device) in [(Posting::Plain, true), (Posting::Plain, false)] {
                let (posting, is_on_device) = if rank.me == odd { (posting, is_on_device) } else { (on_stream, true) };
                check(rank, ends, posting, is_on_device, 70_001);
            }
        }
        check(rank, ends, Posting::Plain, true, 70_001);
        check(rank, ends, on_stream, rank.me != ends.1, 70_001);
        check(rank, ends, on_stream, true, 0);
    }
}

/// The sender has forgotten most of its calls by the time that the receiver asks about them. Each would then take two seconds.
pub fn follow_a_host_that_runs_ahead(rank: &Rank) {
    let mut buffer = rank.gpu.zeros::<i32>(1).unwrap();
    let send = |number| rank.team.submit(Call::paired_send(vec![number], 1, TAG)).unwrap();
    let sends: Vec<_> = (0..200).filter(|_| rank.me == 0).map(send).collect();
    rank.control.barrier().unwrap();
    for number in (0..200).filter(|_| rank.me == 1) {
        rank.team.run(Call::paired_recv(&mut buffer, 0, TAG)).unwrap();
        assert_eq!(buffer.to_vec().unwrap(), [number]);
    }
    sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    rank.control.barrier().unwrap();
}

pub fn fail_if_the_lengths_differ(rank: &Rank) {
    let stream = Stream::new(0);
    check(rank, (0, 1), Posting::OnStream(&stream), true, 1);
    let mut buffer = rank.gpu.upload(&vec![rank.me as u8; 1000 + rank.me]).unwrap();
    let outcome = allhands::scope(|scope| {
        match rank.me {
            0 => rank.team.start_on(scope, stream.raw(), Call::paired_send(&buffer, 1, TAG)).map(drop)?,
            _ => rank.team.start_on(scope, stream.raw(), Call::paired_recv(&mut buffer, 0, TAG)).map(drop)?,
        }
        stream.synchronize();
        Ok(())
    });
    let error = outcome.and_then(|()| rank.team.barrier()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
}

pub fn are_named_by_a_refused_capture(rank: &Rank) {
    let (stream, buffer) = (Stream::new(0), rank.gpu.zeros::<u8>(9).unwrap());
    stream.capture(|| {
        let send = Call::send(&buffer, 0, 0);
        let error = allhands::scope(|scope| rank.team.start_on(scope, stream.raw(), send).map(drop)).unwrap_err();
        assert!(error.to_string().contains("goes through the host, unless it is a paired one"), "{error}");
    });
}
