//! Chunks that have been taken off a link before anyone consumed them, found again by sender and tag.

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

pub(crate) struct Parked {
    /// For each stream with chunks here, the numbers of its oldest one and of the next to come.
    streams: HashMap<Stream, (u32, u32)>,
    packets: HashMap<(Stream, u32), Packet>,
    pool: BufferPool,
    bytes: usize,
    limit: usize,
    /// The latest calls that were given up. More of their chunks may still be on the way.
    forgotten: VecDeque<u64>,
}

impl Parked {
    pub fn new(limit: usize) -> Self {
        Self {
            streams: HashMap::default(),
            packets: HashMap::default(),
            pool: BufferPool::default(),
            bytes: 0,
            limit,
            forgotten: VecDeque::new(),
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

    /// All senders share the limit, so the one that hits it may be innocent.
    #[cold]
    fn furthest_ahead(&self) -> Option<Rank> {
        let mut held = HashMap::<Rank, usize>::default();
        for (((sender, _), _), packet) in &self.packets {
            *held.entry(*sender).or_default() += packet.buffer.len() + BOOKKEEPING;
        }
        held.into_iter().max_by_key(|(_, bytes)| *bytes).map(|(sender, _)| sender)
    }

    pub fn push(&mut self, from: Rank, tag: Tag, packet: Packet) {
        if self.forgotten.contains(&tag.call) {
            return self.discard(packet);
        }
        let (_, next) = self.streams.entry((from, tag)).or_default();
        self.packets.insert(((from, tag), *next), packet);
        *next = next.wrapping_add(1);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    #[inline]
    pub fn oldest(&mut self, from: Rank, tag: Tag) -> Option<Message> {
        let (oldest, _) = self.streams.get(&(from, tag))?;
        let packet = self.packets.get_mut(&((from, tag), *oldest))?;
        Some(Message { signature: packet.signature, data: region_of(&mut packet.buffer, packet.len) })
    }

    pub fn is_oldest_revoked(&self, from: Rank, tag: Tag) -> bool {
        let Some((oldest, _)) = self.streams.get(&(from, tag)) else { return false };
        self.packets.get(&((from, tag), *oldest)).is_some_and(|packet| packet.is_revoked)
    }

    pub fn drop_oldest(&mut self, from: Rank, tag: Tag) {
        let Some((oldest, next)) = self.streams.get_mut(&(from, tag)) else { return };
        let packet = self.packets.remove(&((from, tag), *oldest));
        *oldest = oldest.wrapping_add(1);
        if oldest == next {
            self.streams.remove(&(from, tag));
        }
        packet.into_iter().for_each(|packet| self.discard(packet));
    }

    pub fn discard(&mut self, packet: Packet) {
        self.bytes -= packet.buffer.len() + BOOKKEEPING;
        self.pool.give(packet.buffer);
    }

    /// Drops all chunks of a call that has been given up.
    pub fn forget(&mut self, call: u64) {
        self.forgotten.truncate(REMEMBERED_CALLS - 1);
        self.forgotten.push_front(call);
        self.streams.retain(|(_, tag), _| tag.call != call);
        let packets: Vec<_> = self.packets.extract_if(|((_, tag), _), _| tag.call == call).collect();
        packets.into_iter().for_each(|(_, packet)| self.discard(packet));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_that_come_after_their_call_was_given_up_are_not_kept() {
        let (mut parked, tag) = (Parked::new(1000), Tag { call: 9, ..Tag::default() });
        parked.forget(tag.call);
        for _ in 0..100 {
            let packet = parked.reserve(1, 0, 500).unwrap();
            parked.push(1, tag, packet);
        }
        assert!(parked.is_empty());
    }
}
