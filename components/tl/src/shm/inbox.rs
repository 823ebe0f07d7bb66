//! The receiving half of shared memory.
//!
//! A message is read where it lies, and others may be consumed around it. Only when held messages block the one that
//! is wanted are they moved to the heap. A ring that nobody asks about is left alone, which slows its sender down.

use allhands_schedule::{Fault, Message, Rank, Tag};

use super::Node;
use super::arena::SLOTS;
use super::ring::Consumer;
use crate::buffer::bytes_of;
use crate::parked::Parked;

/// Where the latest message that was handed out lies.
#[derive(Clone, Copy)]
enum Found {
    InSlot(usize),
    Parked(Tag),
}

struct Ring {
    consumer: Consumer<SLOTS>,
    found: Found,
}

pub(super) struct Inbox {
    rings: Vec<Ring>,
    pub parked: Parked,
}

impl Inbox {
    pub fn new(ranks: usize, unexpected_limit: usize) -> Self {
        let ring = |_| Ring { consumer: Consumer::default(), found: Found::InSlot(0) };
        Self { rings: (0..ranks).map(ring).collect(), parked: Parked::new(unexpected_limit) }
    }

    #[inline]
    pub fn receive(&mut self, node: &Node, peer: usize, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        let (ring, arena) = (&mut self.rings[peer], &*node.arenas[peer]);
        if let Some(message) = self.parked.oldest(from, tag) {
            ring.found = Found::Parked(tag);
            return Ok(Some(message));
        }
        let is_wanted = |slot: &usize| arena.slot(node.me, *slot).has_tag(tag);
        let mut wanted = if ring.consumer.holds_any() { ring.consumer.held().find(is_wanted) } else { None };
        loop {
            if let Some(slot) = wanted {
                ring.found = Found::InSlot(slot);
                return arena.message(arena.slot(node.me, slot)).map(Some).ok_or(Fault::Garbled(from));
            }
            let next = ring.consumer.slot();
            if !ring.consumer.take(&arena.slot(node.me, next).flag) {
                break;
            }
            wanted = Some(next).filter(is_wanted);
        }
        if ring.consumer.blocks_sender() {
            self.park_all(node, peer, from)?;
        }
        Ok(None)
    }

    #[inline]
    pub fn release(&mut self, node: &Node, peer: usize, from: Rank) {
        let ring = &mut self.rings[peer];
        match ring.found {
            Found::InSlot(slot) => ring.consumer.free(slot, node.own.acknowledgement(peer)),
            Found::Parked(tag) => self.parked.drop_oldest(from, tag),
        }
    }

    #[cold]
    fn park_all(&mut self, node: &Node, peer: usize, from: Rank) -> Result<(), Fault> {
        let (consumer, arena) = (&mut self.rings[peer].consumer, &node.arenas[peer]);
        for held in consumer.held() {
            let slot = arena.slot(node.me, held);
            let Message { signature, data } = arena.message(slot).ok_or(Fault::Garbled(from))?;
            let mut packet = self.parked.reserve(from, signature, data.len())?;
            packet.buffer[..data.len()].copy_from_slice(bytes_of(&data));
            self.parked.push(from, slot.tag(), packet);
            consumer.free(held, node.own.acknowledgement(peer));
        }
        Ok(())
    }
}
