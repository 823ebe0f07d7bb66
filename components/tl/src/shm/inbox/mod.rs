//! The receiving half of shared memory.
//!
//! `receive` gives the next message of a ring, a schedule `read`s its payload where it lies, and `release` frees its
//! slot and says whether the sender revoked it meanwhile. Slots are freed in any order. Only when those that are held
//! keep the sender from going on are their payloads copied out. A ring that nobody asks about is left alone.
//! A payload that is exposed for a single copy must be fetched first (`fetching`).

mod fetching;

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use allhands_matching::{Envelope, Message, Next, Obstacle};
use allhands_schedule::{Borrowed, Fault, MAX_MESSAGE_BYTES, Rank, Region};
use fetching::Fetch;
use foldhash::HashMap;

use super::ring::Consumer;
use super::segment::{Segment, View};
use super::single_copy::{Feedback, Probe, SMALLEST_EXPOSED};
use super::slot::{INLINE, Slot};
use crate::buffer::{BufferPool, bytes_of, lend};

/// A held slot is usually freed soon, so it may block the sender for this many looks before it is copied out.
const LOOKS_BEFORE_COPY: u32 = 16;

struct Ring {
    consumer: Consumer,
    slots: View<[Slot]>,
    acknowledgement: View<AtomicU64>,
    /// The sender's mapped chunks, and their offset in the segment.
    chunks: (Region, usize),
    feedback: Feedback,
    /// The sender's, until its first large message.
    probe: Option<Probe>,
    /// Where the payload of each held slot is. That of an exposed one is empty.
    payloads: Box<[Region]>,
    blocked_looks: u32,
}

/// A payload that is no longer in shared memory.
struct Copied {
    buffer: Vec<u8>,
    len: usize,
    /// The call that caused the copy may be another one, so the fault waits for the call that owns the payload.
    is_revoked: bool,
}

/// The default has no peers. A payload's name is its position in its ring.
#[derive(Default)]
pub(crate) struct Inbox {
    rings: Vec<Ring>,
    segment: Option<Arc<Segment>>,
    /// By peer and position.
    copied: HashMap<(usize, u64), Copied>,
    spare: BufferPool,
    /// Those that wait for their senders' copies.
    fetches: Vec<Fetch>,
}

impl Inbox {
    pub(super) fn new(segment: &Arc<Segment>) -> Self {
        let ring = |peer| Ring {
            consumer: Consumer::new(segment.layout.slots),
            slots: segment.ring(peer, segment.me),
            acknowledgement: segment.acknowledgement(peer, segment.me),
            feedback: Feedback(segment.feedback(peer, segment.me)),
            probe: None,
            chunks: segment.chunks_of(peer),
            payloads: vec![Region::default(); segment.layout.slots].into(),
            blocked_looks: 0,
        };
        Self { rings: (0..segment.layout.ranks).map(ring).collect(), segment: Some(segment.clone()), ..Self::default() }
    }

    #[inline(always)]
    pub fn try_receive(&mut self, peer: usize, expected: &Envelope) -> Next {
        let ring = &mut self.rings[peer];
        let place = ring.consumer.slot();
        let slot = &ring.slots[place];
        slot.prefetch_payload(expected.len);
        if !ring.consumer.has_arrived(&slot.flag) {
            return if ring.consumer.blocks_sender() { Next::Unknown } else { Next::Nothing };
        }
        if !slot.has_envelope(expected) {
            return Next::Unknown;
        }
        ring.payloads[place] = match expected.len {
            len @ ..=INLINE => slot.inline_payload(len),
            len => match self.segment.as_ref().and_then(|segment| segment.region(slot.offset(), len)) {
                Some(region) => region,
                None => return Next::Unknown,
            },
        };
        Next::Taken(ring.consumer.take())
    }

    /// The payload of the next message, if that has the envelope. It must be in its slot or in a mapped chunk, since
    /// neither can be revoked.
    #[inline(always)]
    pub fn peek(&self, peer: usize, expected: impl Fn() -> Envelope) -> Result<Borrowed<'_>, Obstacle> {
        self.rings[peer].peek(expected).map(Borrowed::new)
    }

    /// Lends that payload to `read`, and frees its slot.
    #[inline(always)]
    pub fn peek_and_consume(
        &mut self,
        peer: usize,
        expected: impl Fn() -> Envelope,
        read: impl FnOnce(Region),
    ) -> Result<(), Obstacle> {
        let ring = &mut self.rings[peer];
        read(ring.peek(expected)?);
        ring.consumer.take_and_free(&*ring.acknowledgement);
        Ok(())
    }

    /// Frees the slot that `peek` has found.
    #[inline(always)]
    pub fn consume(&mut self, peer: usize) {
        let ring = &mut self.rings[peer];
        ring.consumer.take_and_free(&*ring.acknowledgement);
    }

    /// Whether a message has come, or none can before `receive` has made room.
    pub fn has_news(&self, peer: usize) -> bool {
        let Ring { consumer, slots, .. } = &self.rings[peer];
        consumer.has_arrived(&slots[consumer.slot()].flag) || consumer.blocks_sender()
    }

    pub fn receive(&mut self, peer: usize, from: Rank) -> Result<Option<Message>, Fault> {
        let ring = &mut self.rings[peer];
        let place = ring.consumer.slot();
        let slot = &ring.slots[place];
        if !ring.consumer.has_arrived(&slot.flag) {
            if ring.consumer.blocks_sender() {
                self.make_room(peer, from)?;
            }
            return Ok(None);
        }
        let position = ring.consumer.take();
        let envelope = slot.envelope();
        ring.blocked_looks = 0;
        if ring.probe.take_if(|_| envelope.len >= SMALLEST_EXPOSED).is_some_and(|probe| probe.is_readable()) {
            ring.feedback.accept();
        }
        match envelope.len {
            ..=INLINE => ring.payloads[place] = slot.inline_payload(envelope.len),
            len if len <= MAX_MESSAGE_BYTES && slot.is_exposed() => {
                ring.payloads[place] = Region::default();
                return Ok(Some(Message { envelope, payload: position, is_readable: false }));
            }
            len => self.follow_reference(peer, from, position, len)?,
        }
        Ok(Some(Message { envelope, payload: position, is_readable: true }))
    }

    #[inline(always)]
    pub fn read(&self, peer: usize, position: u64) -> Borrowed<'_> {
        if !self.copied.is_empty()
            && let Some(copy) = self.read_copy(peer, position)
        {
            return copy;
        }
        let ring = &self.rings[peer];
        Borrowed::new(ring.payloads[ring.consumer.slot_of(position)])
    }

    #[inline(always)]
    pub fn release(&mut self, peer: usize, from: Rank, position: u64) -> Result<(), Fault> {
        let copied = if self.copied.is_empty() { None } else { self.release_copy(peer, position) };
        let is_revoked = copied.unwrap_or_else(|| self.rings[peer].free(position));
        if is_revoked { Err(Fault::Revoked(from)) } else { Ok(()) }
    }

    #[cold]
    fn read_copy(&self, peer: usize, position: u64) -> Option<Borrowed<'_>> {
        self.copied.get(&(peer, position)).map(|copied| lend(&copied.buffer[..copied.len]))
    }

    /// If the payload is a copy, says whether it was revoked.
    #[cold]
    fn release_copy(&mut self, peer: usize, position: u64) -> Option<bool> {
        let copied = self.copied.remove(&(peer, position))?;
        self.spare.give(copied.buffer);
        Some(copied.is_revoked)
    }

    /// Finds a payload that is not in its slot. One that this rank has not mapped is read from the file.
    fn follow_reference(&mut self, peer: usize, from: Rank, position: u64, len: usize) -> Result<(), Fault> {
        let segment = self.segment.as_ref().expect("a rank with peers has a segment");
        let ring = &mut self.rings[peer];
        let place = ring.consumer.slot_of(position);
        let offset = ring.slots[place].offset();
        if len > MAX_MESSAGE_BYTES {
            return Err(Fault::Garbled(from));
        }
        if let Some(region) = segment.region(offset, len) {
            ring.payloads[place] = region;
            return Ok(());
        }
        let mut buffer = self.spare.take(len)?;
        segment.file.read_exact_at(&mut buffer[..len], offset as u64).map_err(|_| Fault::Garbled(from))?;
        let is_revoked = ring.slots[place].is_revoked();
        ring.consumer.free(place, &*ring.acknowledgement);
        self.copied.insert((peer, position), Copied { buffer, len, is_revoked });
        Ok(())
    }

    #[cold]
    fn make_room(&mut self, peer: usize, from: Rank) -> Result<(), Fault> {
        let ring = &mut self.rings[peer];
        ring.blocked_looks += 1;
        if ring.blocked_looks < LOOKS_BEFORE_COPY {
            return Ok(());
        }
        for position in ring.consumer.held() {
            // The sender will soon copy a payload that is still exposed.
            if !self.make_readable(peer, from, position)? || self.copied.contains_key(&(peer, position)) {
                continue;
            }
            let ring = &mut self.rings[peer];
            let payload = ring.payloads[ring.consumer.slot_of(position)];
            let len = payload.len();
            let mut buffer = self.spare.take(len)?;
            buffer[..len].copy_from_slice(bytes_of(&payload));
            self.copied.insert((peer, position), Copied { buffer, len, is_revoked: ring.free(position) });
        }
        Ok(())
    }
}

impl Ring {
    #[inline(always)]
    fn peek(&self, expected: impl Fn() -> Envelope) -> Result<Region, Obstacle> {
        let Self { consumer, slots, .. } = self;
        let slot = &slots[consumer.slot()];
        let len = expected().len;
        slot.prefetch_payload(len);
        if !consumer.has_arrived(&slot.flag) {
            return Err(if consumer.blocks_sender() { Obstacle::Declined } else { Obstacle::NotYet });
        }
        if !slot.has_envelope(&expected()) {
            return Err(Obstacle::Declined);
        }
        if len <= INLINE {
            return Ok(slot.inline_payload(len));
        }
        let (chunks, first) = self.chunks;
        let start = slot.offset().wrapping_sub(first);
        let is_in_chunk = start < chunks.len() && len <= chunks.len() - start;
        if is_in_chunk { Ok(chunks.part(start, len)) } else { Err(Obstacle::Declined) }
    }

    /// Says whether the payload had been revoked, which must be read before the sender may use the slot again.
    #[inline(always)]
    fn free(&mut self, position: u64) -> bool {
        let place = self.consumer.slot_of(position);
        let is_revoked = self.payloads[place].len() > INLINE && self.slots[place].is_revoked();
        self.consumer.free(place, &*self.acknowledgement);
        is_revoked
    }
}
