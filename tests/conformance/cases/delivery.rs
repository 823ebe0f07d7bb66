//! Messages meet their receives, and no others.

use allhands_schedule::{Fault, Header, MAX_MESSAGE_BYTES, MAX_NETWORK_MESSAGE_BYTES, Probe, Tag};

use super::{FEW_SIZES, SIZES};
use crate::job::{Id, Job, Message, Outcome, Post, Success};
use crate::rigs::{Link, SMALL_BUDGET, Setup};

/// Posts both ends, the second only when the first has got as far as it can.
fn post_both(job: &mut Job, is_send_first: bool, sent: Message, expected: Message, receive: Post) -> [Id; 2] {
    if is_send_first {
        let send = job.send(sent);
        job.settle();
        [send, receive(job, expected)]
    } else {
        let receive = receive(job, expected);
        job.settle();
        assert_eq!(job.outcome(receive), None);
        [job.send(sent), receive]
    }
}

/// Receives as the fast path does: by probes, unless one says that they will not do.
fn receive_by_probes(job: &mut Job, message: Message) -> Outcome {
    job.repeat("a message that needs no receive", |job| {
        job.poll_all();
        match job.probe(message) {
            Ok(Probe::NotYet) => None,
            Ok(Probe::Arrived(chunk)) => Some(job.consume(message, chunk)),
            Ok(Probe::MustPost) => {
                let receive = job.receive(message);
                Some(job.wait(receive))
            }
            Err(fault) => Some(Err(fault)),
        }
    })
}

pub fn every_size_with_either_side_first(setup: Setup) {
    let mut job = setup.start(2);
    for len in SIZES {
        for (from, to) in [(1, 0), (0, 1)] {
            for is_send_first in [true, false] {
                for receive in [Job::receive, Job::receive_chunk] {
                    let message = job.message(from, to, len);
                    let both = post_both(&mut job, is_send_first, message, message, receive);
                    job.complete(both);
                }
            }
        }
        job.check_buffers();
    }
}

/// All pairs of three ranks at once, with sends, receives and polls in a random order.
pub fn any_order_of_tags(setup: Setup) {
    let mut job = setup.start(3);
    let mut rng = fastrand::Rng::with_seed(setup.seed);
    let mut posts: Vec<(Post, Message)> = Vec::new();
    for len in SIZES.into_iter().chain([8; 80]) {
        for (from, to) in [(0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1)] {
            let message = job.message(from, to, len);
            posts.push((if rng.bool() { Job::send } else { Job::send_without_lending }, message));
            posts.push((if rng.bool() { Job::receive } else { Job::receive_chunk }, message));
        }
    }
    rng.shuffle(&mut posts);
    let mut posted = Vec::new();
    for (post, message) in posts {
        posted.push(post(&mut job, message));
        job.poll(rng.u32(..3));
    }
    job.complete(posted);
}

pub fn every_part_of_a_tag_counts(setup: Setup) {
    let mut job = setup.start(2);
    let first = job.message(0, 1, 24);
    let tag = first.header.tag;
    let tags = [
        tag,
        Tag { team: 1 << 63, ..tag },
        Tag { call: tag.call | 1 << 63, ..tag },
        Tag { fragment: 1 << 31, ..tag },
        Tag { lane: 1 << 31, ..tag },
        Tag { chunk: 1 << 31, ..tag },
    ];
    let messages = tags.map(|tag| Message { header: Header { tag, ..first.header }, ..first });
    let sends = messages.map(|message| job.send(message));
    for message in messages.into_iter().rev() {
        let receive = job.receive(message);
        job.complete([receive]);
    }
    job.complete(sends);
}

pub fn probes(setup: Setup) {
    let mut job = setup.start(2);
    for len in SIZES {
        let [earlier, message] = [(); 2].map(|()| job.message(0, 1, len));
        assert!(matches!(job.probe(message), Ok(Probe::NotYet | Probe::MustPost)));
        let sends = [job.send(earlier), job.send(message)];
        for message in [message, earlier] {
            receive_by_probes(&mut job, message).unwrap();
        }
        job.complete(sends);
        assert!(matches!(job.probe(message), Ok(Probe::NotYet | Probe::MustPost)), "a message has arrived twice");
    }
}

/// Each buffer is returned while its sends may be pending, and the next is written before they end.
pub fn send_buffers(setup: Setup) {
    let mut job = setup.start(3);
    for len in SIZES {
        let mut sent = Vec::new();
        for is_required in [true, false, true] {
            let first = job.message(0, 1, len);
            let Some(buffer) = job.take_send_buffer(first, &[1, 2], is_required).unwrap() else {
                assert!(!is_required, "a required buffer is missing");
                continue;
            };
            sent.extend([first, Message { to: 2, ..first }].map(|message| (message, job.send_from(message, &buffer))));
            job.node(0).return_send_buffer(buffer);
        }
        for (message, send) in sent {
            let receive = job.receive(message);
            job.complete([receive, send]);
        }
    }
}

/// There are more of them than a ring has slots, or a small budget has room.
pub fn held_chunks_stop_nothing(setup: Setup) {
    let mut job = setup.start(2);
    let mut held = Vec::new();
    for len in FEW_SIZES.into_iter().chain([385; 150]) {
        let message = job.message(0, 1, len);
        let receive = job.receive_and_hold(message);
        let send = job.send_without_lending(message);
        job.complete([receive, send]);
        held.push(receive);
    }
    job.exchange(0, 1, MAX_MESSAGE_BYTES);
    for receive in held {
        job.release(receive).unwrap();
    }
}

pub fn a_mismatch_writes_nothing(setup: Setup) {
    const MOST: usize = MAX_MESSAGE_BYTES;
    let mut job = setup.start(2);
    let lengths = [(0, 1), (16, 17), (384, 385), (4000, 4096), (MOST - 1, MOST), (16, MOST)];
    let lengths = lengths.into_iter().flat_map(|(short, long)| [(short, long), (long, short)]);
    // A known gap: a message that needs a request never meets a receive that is too short to make one. Both stay pending.
    let lengths = lengths.filter(|lengths| setup.budget != SMALL_BUDGET || *lengths != (MOST, 16));
    for (len, expected_len) in lengths.chain(FEW_SIZES.map(|len| (len, len))) {
        for way in ["send first", "receive first", "probe"] {
            let sent = job.message(0, 1, len);
            let signature = sent.header.signature ^ u64::from(len == expected_len) << 63;
            let expected = Message { len: expected_len, header: Header { signature, ..sent.header }, ..sent };
            let (send, outcome) = if way == "probe" {
                (job.send(sent), receive_by_probes(&mut job, expected))
            } else {
                let [send, receive] = post_both(&mut job, way == "send first", sent, expected, Job::receive);
                (send, job.wait(receive))
            };
            assert_eq!(outcome, Err(Fault::Mismatch(0)), "{way}: {sent:?} for {expected:?}");
            job.exchange(0, 1, 24);
            job.complete([send]);
        }
    }
}

pub fn a_large_message_goes_straight_to_its_destination(setup: Setup) {
    let mut job = setup.start(2);
    // Over UCX's TCP, only a message of several segments goes by rendezvous.
    let len = if setup.rig.link == Link::Ucx { MAX_MESSAGE_BYTES + 1 } else { MAX_MESSAGE_BYTES };
    for is_send_first in [false, true] {
        let message = job.message(0, 1, len);
        let [send, receive] = post_both(&mut job, is_send_first, message, message, Job::receive);
        assert_eq!(job.wait(receive), Ok(Success::InDestination));
        job.complete([send]);
    }
}

pub fn the_largest_messages_between_nodes_wait_for_their_receives(setup: Setup) {
    let mut job = setup.start(2);
    for len in [MAX_MESSAGE_BYTES + 1, MAX_NETWORK_MESSAGE_BYTES] {
        for receive in [Job::receive, Job::receive_chunk] {
            let message = job.message(0, 1, len);
            let send = job.send(message);
            job.exchange(0, 1, 24);
            job.settle();
            assert_eq!(job.outcome(send), None);
            let received = receive(&mut job, message);
            job.complete([send, received]);

            let message = job.message(1, 0, len);
            let both = post_both(&mut job, false, message, message, receive);
            job.complete(both);
        }
        job.check_buffers();
    }
}

/// All send to rank 0 at once, and each to a far rank.
pub fn two_thousand_ranks(setup: Setup) {
    const RANKS: u32 = 2000;
    let mut job = setup.start(RANKS as usize);
    let mut operations = Vec::new();
    for from in 1..RANKS {
        let len = if from % 2 == 0 { 24 } else { 10_000 };
        for to in [0, (from + RANKS / 3) % RANKS] {
            let message = job.message(from, to, len);
            operations.extend([job.send(message), job.receive(message)]);
        }
    }
    job.complete(operations);
}
