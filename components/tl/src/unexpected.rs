//! The unexpected queue: chunks that have been taken off a link before any task consumed them.
//!
//! A transport calls [`reserve`](UnexpectedQueue::reserve), fills the packet, and [`push`](UnexpectedQueue::push)es it.
//! A receive looks at the [`oldest`](UnexpectedQueue::oldest) chunk of its sender and tag, and then drops it. Chunks of
//! one sender and tag keep their order, and every packet counts against the limit from its reservation on.

use std::collections::VecDeque;

use allhands_schedule::{Fault, Message, Rank, Tag};
use foldhash::HashMap;

use crate::buffer::{BufferPool, region_of};

/// What a chunk costs beside its buffer, so that empty ones count against the limit too.
const BOOKKEEPING: usize = 128;

const REMEMBERED_CALLS: usize = 64;

type Stream = (Rank, Tag);

/// A chunk in heap memory.
pub(crate) struct Packet {
    pub signature: u64,
    pub len: usize,
    pub buffer: Vec<u8>,
    /// Whether it was copied from a buffer that its sender had taken back.
    pub is_revoked: bool,
}

/// The sequence numbers of a stream's queued chunks.
#[derive(Default)]
struct Sequence {
    oldest: u32,
    next: u32,
}

pub(crate) struct UnexpectedQueue {
    /// The streams that have chunks here.
    streams: HashMap<Stream, Sequence>,
    packets: HashMap<(Stream, u32), Packet>,
    pool: BufferPool,
    bytes: usize,
    limit: usize,
    /// The latest calls that were cancelled. More of their chunks may still be on the way.
    cancelled: VecDeque<u64>,
}

impl UnexpectedQueue {
    pub fn new(limit: usize) -> Self {
        Self {
            streams: HashMap::default(),
            packets: HashMap::default(),
            pool: BufferPool::default(),
            bytes: 0,
            limit,
            cancelled: VecDeque::new(),
        }
    }

    /// Room for a chunk from `from`, to be filled and then [`push`](Self::push)ed or [`discard`](Self::discard)ed.
    pub fn reserve(&mut self, from: Rank, signature: u64, len: usize) -> Result<Packet, Fault> {
        if self.bytes > self.limit {
            return Err(Fault::Flooded(self.furthest_ahead().unwrap_or(from)));
        }
        let buffer = self.pool.take(len)?;
        self.bytes += buffer.len() + BOOKKEEPING;
        Ok(Packet { signature, len, buffer, is_revoked: false })
    }

    /// All senders share the limit, so the one that hits it need not be the cause.
    #[cold]
    fn furthest_ahead(&self) -> Option<Rank> {
        let mut held = HashMap::<Rank, usize>::default();
        for (((sender, _), _), packet) in &self.packets {
            *held.entry(*sender).or_default() += packet.buffer.len() + BOOKKEEPING;
        }
        held.into_iter().max_by_key(|(_, bytes)| *bytes).map(|(sender, _)| sender)
    }

    pub fn push(&mut self, from: Rank, tag: Tag, packet: Packet) {
        if self.cancelled.contains(&tag.call) {
            return self.discard(packet);
        }
        let sequence = self.streams.entry((from, tag)).or_default();
        self.packets.insert(((from, tag), sequence.next), packet);
        sequence.next = sequence.next.wrapping_add(1);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    #[inline]
    pub fn oldest(&mut self, from: Rank, tag: Tag) -> Option<Message> {
        let sequence = self.streams.get(&(from, tag))?;
        let packet = self.packets.get_mut(&((from, tag), sequence.oldest))?;
        Some(Message { signature: packet.signature, data: region_of(&mut packet.buffer, packet.len) })
    }

    pub fn is_oldest_revoked(&self, from: Rank, tag: Tag) -> bool {
        let Some(sequence) = self.streams.get(&(from, tag)) else { return false };
        self.packets.get(&((from, tag), sequence.oldest)).is_some_and(|packet| packet.is_revoked)
    }

    pub fn drop_oldest(&mut self, from: Rank, tag: Tag) {
        let Some(sequence) = self.streams.get_mut(&(from, tag)) else { return };
        let packet = self.packets.remove(&((from, tag), sequence.oldest));
        sequence.oldest = sequence.oldest.wrapping_add(1);
        if sequence.oldest == sequence.next {
            self.streams.remove(&(from, tag));
        }
        if let Some(packet) = packet {
            self.discard(packet);
        }
    }

    pub fn discard(&mut self, packet: Packet) {
        self.bytes -= packet.buffer.len() + BOOKKEEPING;
        self.pool.give(packet.buffer);
    }

    /// Drops all chunks of a call that has been cancelled.
    pub fn cancel(&mut self, call: u64) {
        self.cancelled.truncate(REMEMBERED_CALLS - 1);
        self.cancelled.push_front(call);
        self.streams.retain(|(_, tag), _| tag.call != call);
        let packets: Vec<_> = self.packets.extract_if(|((_, tag), _), _| tag.call == call).collect();
        for (_, packet) in packets {
            self.discard(packet);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_that_come_after_their_call_was_cancelled_are_not_kept() {
        let mut unexpected = UnexpectedQueue::new(1000);
        let tag = Tag { call: 9, ..Tag::default() };
        unexpected.cancel(tag.call);
        for _ in 0..100 {
            let packet = unexpected.reserve(1, 0, 500).unwrap();
            unexpected.push(1, tag, packet);
        }
        assert!(unexpected.is_empty());
    }
}
