//! The receiving half of shared memory.
//!
//! The router calls `receive`, a schedule reads the message where it lies, and `release` frees its slot and says
//! whether the sender revoked it meanwhile. Other messages may be consumed around one that is held. Only when held
//! messages block the one that is wanted are they moved to the unexpected queue. Messages with one tag are handed out
//! in order. A ring that nobody asks about is left alone, which slows its sender down.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use allhands_schedule::{Fault, Message, Rank, Tag};

use super::Arena;
use super::arena::{INLINE, SLOTS, Slot, View};
use super::ring::Consumer;
use crate::buffer::bytes_of;
use crate::unexpected::UnexpectedQueue;

/// Where the latest message that was handed out lies.
#[derive(Clone, Copy)]
enum Found {
    InSlot(usize),
    Unexpected(Tag),
}

struct Ring {
    consumer: Consumer<SLOTS>,
    slots: View<[Slot; SLOTS]>,
    acknowledgement: View<AtomicU64>,
    found: Found,
    /// The length of the latest message that was handed out from a slot.
    latest_len: usize,
}

pub(crate) struct Inbox {
    rings: Vec<Ring>,
    pub unexpected: UnexpectedQueue,
}

impl Inbox {
    pub fn new(arenas: &[Arc<Arena>], me: usize, unexpected_limit: usize) -> Self {
        let ring = |(peer, theirs): (usize, &Arc<Arena>)| Ring {
            consumer: Consumer::default(),
            slots: theirs.ring(me),
            acknowledgement: arenas[me].acknowledgement(peer),
            found: Found::InSlot(0),
            latest_len: 0,
        };
        Self {
            rings: arenas.iter().enumerate().map(ring).collect(),
            unexpected: UnexpectedQueue::new(unexpected_limit),
        }
    }

    /// Usually the wanted message is simply the next.
    #[inline(always)]
    pub fn receive(&mut self, peer: usize, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        let ring = &mut self.rings[peer];
        if !ring.consumer.holds_any() && self.unexpected.is_empty() {
            let next = ring.consumer.slot();

            // If the payload is as long as the last, it then arrives along with the flag instead of after it.
            ring.slots[next].payload_lines(ring.latest_len).for_each(allhands_kernels::prefetch);
            if !ring.consumer.take(&ring.slots[next].flag) {
                return Ok(None);
            }
            if ring.slots[next].has_tag(tag) {
                return ring.hand_out(next, from);
            }
        }
        ring.search(from, tag, &mut self.unexpected)
    }

    #[inline(always)]
    pub fn release(&mut self, peer: usize, from: Rank) -> Result<(), Fault> {
        let ring = &mut self.rings[peer];
        let is_revoked;
        match ring.found {
            Found::InSlot(slot) => {
                // Before the slot is freed, since the sender may then reuse it.
                is_revoked = ring.latest_len > INLINE && ring.slots[slot].is_revoked();
                ring.consumer.free(slot, &*ring.acknowledgement);
            }
            Found::Unexpected(tag) => {
                is_revoked = self.unexpected.is_oldest_revoked(from, tag);
                self.unexpected.drop_oldest(from, tag);
            }
        }
        if is_revoked { Err(Fault::Revoked(from)) } else { Ok(()) }
    }
}

impl Ring {
    #[inline(always)]
    fn hand_out(&mut self, slot: usize, from: Rank) -> Result<Option<Message>, Fault> {
        let message = self.slots.message(slot).ok_or(Fault::Garbled(from))?;
        self.found = Found::InSlot(slot);
        self.latest_len = message.data.len();
        Ok(Some(message))
    }

    /// Looks from the oldest message to the newest.
    #[inline(never)]
    fn search(&mut self, from: Rank, tag: Tag, unexpected: &mut UnexpectedQueue) -> Result<Option<Message>, Fault> {
        if let Some(message) = unexpected.oldest(from, tag) {
            self.found = Found::Unexpected(tag);
            return Ok(Some(message));
        }
        if let Some(slot) = self.consumer.held().find(|slot| self.slots[*slot].has_tag(tag)) {
            return self.hand_out(slot, from);
        }
        while let next = self.consumer.slot()
            && self.consumer.take(&self.slots[next].flag)
        {
            if self.slots[next].has_tag(tag) {
                return self.hand_out(next, from);
            }
        }
        if self.consumer.blocks_sender() {
            self.move_to_unexpected(from, unexpected)?;
        }
        Ok(None)
    }

    #[cold]
    fn move_to_unexpected(&mut self, from: Rank, unexpected: &mut UnexpectedQueue) -> Result<(), Fault> {
        for slot in self.consumer.held() {
            let Message { signature, data } = self.slots.message(slot).ok_or(Fault::Garbled(from))?;
            let mut packet = unexpected.reserve(from, signature, data.len())?;
            packet.buffer[..data.len()].copy_from_slice(bytes_of(&data));
            // The call that is asking may be another one, so the fault waits for the call that owns the chunk.
            packet.is_revoked = data.len() > INLINE && self.slots[slot].is_revoked();
            unexpected.push(from, self.slots[slot].tag(), packet);
            self.consumer.free(slot, &*self.acknowledgement);
        }
        Ok(())
    }
}
