//! A sender cancels a call while its receiver can still read the shared buffer that it sent from.
//!
//! One thread plays both ranks, so each order of events is exact.

use std::sync::Arc;

use allhands_schedule::{Fault, Header, Region, Sent, Tag, Transport};
use allhands_tl::Router;
use allhands_tl::shm::{Arena, Heap, SharedMemory, Shm};

/// Too long for a slot, and too short to be copied for speed.
const LEN: usize = 1024;
const RING_SLOTS: usize = 64;

/// Rank 0 sends to rank 1.
struct Pair {
    sender: Router,
    receiver: Router,
    heap: Arc<Heap>,
}

fn header(call: u64) -> Header {
    Header { tag: Tag { call, ..Tag::default() }, signature: 0 }
}

fn fill(buffer: &SharedMemory, value: u8) {
    // SAFETY: each buffer has this length, and only this thread uses it.
    unsafe { buffer.start().write_bytes(value, LEN) };
}

impl Pair {
    fn new() -> Self {
        let ranks = [(); 2].map(|()| {
            let (arena, file) = Arena::create(2, 1 << 20, None).unwrap();
            (Arc::new(arena), Arc::new(file))
        });
        let router = |me: usize| {
            let arenas = (0..).map(Some).zip(ranks.iter().map(|(arena, _)| arena.clone())).collect();
            Router::new(Shm::new(arenas, me, ranks[me].1.clone(), 1 << 20), None)
        };
        let (arena, file) = ranks[0].clone();
        Self { sender: router(0), receiver: router(1), heap: Heap::new(arena, file) }
    }

    /// Sends a new shared buffer that is full of `value`, without a copy.
    fn send_shared(&mut self, call: u64, value: u8) -> SharedMemory {
        let buffer = self.heap.allocate(LEN).unwrap();
        fill(&buffer, value);
        // SAFETY: the buffer has this length, and its arena stays mapped as long as the pair.
        let data = unsafe { Region::new(buffer.start(), LEN) };
        assert_eq!(self.sender.send(1, &header(call), data, true), Ok(Sent::InFlight));
        buffer
    }

    fn send_copy(&mut self, call: u64, bytes: &[u8]) {
        // SAFETY: the transport is done with the bytes when the send returns.
        let data = unsafe { Region::new(bytes.as_ptr(), bytes.len()) };
        assert_eq!(self.sender.send(1, &header(call), data, false), Ok(Sent::Done));
    }

    fn receive(&mut self, call: u64) -> Result<Vec<u8>, Fault> {
        let message = self.receiver.receive(0, header(call).tag)?.expect("the message has been sent");
        // SAFETY: a message is readable until it is released.
        let bytes = unsafe { std::slice::from_raw_parts(message.data.start(), message.data.len()) }.to_vec();
        self.receiver.release(0)?;
        Ok(bytes)
    }
}

#[test]
fn a_buffer_that_was_overwritten_after_a_cancel_is_not_taken_for_data() {
    let mut pair = Pair::new();
    let buffer = pair.send_shared(1, 7);
    pair.sender.cancel(1);
    fill(&buffer, 8);
    assert_eq!(pair.receive(1), Err(Fault::Revoked(0)));
}

#[test]
fn a_cancel_in_the_middle_of_a_read_is_noticed() {
    let mut pair = Pair::new();
    let _buffer = pair.send_shared(1, 7);
    assert!(pair.receiver.receive(0, header(1).tag).unwrap().is_some());
    pair.sender.cancel(1);
    assert_eq!(pair.receiver.release(0), Err(Fault::Revoked(0)));
}

#[test]
fn other_calls_and_copied_chunks_are_unharmed() {
    let mut pair = Pair::new();
    let _earlier = pair.send_shared(1, 1);
    pair.send_copy(2, &[2; 24]);
    pair.send_copy(2, &[2; LEN]);
    let _cancelled = pair.send_shared(2, 2);
    let _later = pair.send_shared(3, 3);
    pair.sender.cancel(2);
    assert_eq!(pair.receive(3), Ok(vec![3; LEN]));
    assert_eq!(pair.receive(2), Ok(vec![2; 24]));
    assert_eq!(pair.receive(2), Ok(vec![2; LEN]));
    assert_eq!(pair.receive(2), Err(Fault::Revoked(0)));
    assert_eq!(pair.receive(1), Ok(vec![1; LEN]));
}

#[test]
fn a_revoked_slot_is_good_when_it_is_used_again() {
    let mut pair = Pair::new();
    let _cancelled = pair.send_shared(1, 1);
    pair.sender.cancel(1);
    assert_eq!(pair.receive(1), Err(Fault::Revoked(0)));
    for _ in 0..RING_SLOTS {
        let _buffer = pair.send_shared(2, 2);
        assert_eq!(pair.receive(2), Ok(vec![2; LEN]));
    }
    for _ in 0..RING_SLOTS {
        pair.send_copy(3, &[3; 24]);
        pair.sender.cancel(3);
        assert_eq!(pair.receive(3), Ok(vec![3; 24]));
    }
}

#[test]
fn a_revoked_chunk_that_is_moved_out_of_a_full_ring_fails_only_its_own_call() {
    let mut pair = Pair::new();
    let cancelled = pair.send_shared(1, 1);
    let _others: Vec<_> = (1..RING_SLOTS).map(|_| pair.send_shared(2, 2)).collect();
    pair.sender.cancel(1);
    fill(&cancelled, 8);

    // Asking for a third call empties the ring.
    assert!(pair.receiver.receive(0, header(3).tag).unwrap().is_none());
    pair.send_copy(3, &[3]);
    assert_eq!(pair.receive(3), Ok(vec![3]));
    assert_eq!(pair.receive(2), Ok(vec![2; LEN]));
    assert_eq!(pair.receive(1), Err(Fault::Revoked(0)));
}
