//! The sending half of shared memory.
//!
//! `send` puts a small payload in its slot. For a larger one the slot points into this rank's part of the segment: at
//! a chunk that the payload is copied to, at a send buffer that a schedule has already written, or, with no copy, at a
//! user's shared buffer. Only the last stays in flight, until the peer has freed the slot or it has been revoked.
//! So does a payload that is exposed for a single copy (`exposing`).

mod exposing;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use allhands_kernels::Store;
use allhands_matching::{Data, Envelope, Event, Memory, Transfer};
use allhands_schedule::{Fault, MAX_MESSAGE_BYTES, OperationId, Region};
use exposing::SingleCopies;

use super::chunks::{ChunkId, PAGE};
use super::pool::{self, Pool, Trimmer, lock};
use super::ring::{Producer, bits};
use super::segment::{Segment, View};
use super::slot::{INLINE, Slot};
use super::stores::{Distance, Stores, Write};
use crate::buffer::bytes_of;
use crate::os;

/// How long sends wait for a mapped chunk before they take the slow way. The peers that hold them all may be late.
const SPILL_DELAY: Duration = Duration::from_millis(2);

struct Ring {
    producer: Producer,
    slots: View<[Slot]>,
    acknowledgement: View<AtomicU64>,
    distance: Distance,
    /// The slots that may point at a chunk.
    with_chunk: u64,
    /// The slots that point straight at a user's buffer, and the operation of each.
    in_flight: u64,
    operations: Box<[OperationId]>,
    /// Those of them whose buffers are private.
    exposed: u64,
    single_copies: Option<Box<SingleCopies>>,
}

struct Backing {
    segment: Arc<Segment>,
    pool: Arc<Mutex<Pool>>,
}

/// The default has no memory and no peers.
#[derive(Default)]
pub(crate) struct Outbox {
    rings: Vec<Ring>,
    backing: Option<Backing>,
    /// The peers with sends in flight.
    reading_peers: Vec<usize>,
    /// Since when every mapped chunk has been in use.
    exhausted_since: Option<Instant>,
    /// What peers read to find out whether they can.
    probed_cookie: Option<Box<u64>>,
    stores: Stores,
    pub events: Vec<Event>,
}

impl Outbox {
    pub(super) fn new(segment: &Arc<Segment>) -> Self {
        let ring = |peer| Ring {
            producer: Producer::new(segment.layout.slots),
            slots: segment.ring(segment.me, peer),
            acknowledgement: segment.acknowledgement(segment.me, peer),
            distance: 0,
            with_chunk: 0,
            in_flight: 0,
            operations: Box::default(),
            exposed: 0,
            single_copies: None,
        };
        let backing = Backing { segment: segment.clone(), pool: Pool::new(segment) };
        Self { rings: (0..segment.layout.ranks).map(ring).collect(), backing: Some(backing), ..Self::default() }
    }

    pub(super) fn set_distance(&mut self, peer: usize, distance: Distance) {
        self.rings[peer].distance = distance;
    }

    pub(super) fn trimmer(&self) -> Option<Trimmer> {
        self.backing.as_ref().filter(|_| self.rings.len() > 1).map(|backing| Trimmer(Arc::downgrade(&backing.pool)))
    }

    /// Sends a payload that fits in its slot, if the slot is free.
    #[inline(always)]
    pub fn try_send(&mut self, peer: usize, envelope: impl Fn() -> Envelope, data: Region) -> bool {
        let ring = &mut self.rings[peer];
        if data.len() > INLINE || !ring.producer.has_room() && !ring.refresh_if_plain() {
            return false;
        }
        ring.publish(
            #[inline(always)]
            |slot| slot.write_inline(envelope, data),
        );
        true
    }

    #[inline]
    pub fn send(
        &mut self,
        peer: usize,
        envelope: &Envelope,
        data: Data,
        operation: Option<OperationId>,
    ) -> Result<Transfer, Fault> {
        if !self.rings[peer].producer.has_room() && !self.reclaim(peer) {
            return Ok(Transfer::Busy);
        }
        if self.try_send(peer, || *envelope, data.region) {
            return Ok(Transfer::Done);
        }
        match (data.memory, operation) {
            (Memory::SingleCopy, Some(operation)) => self.send_for_single_copy(peer, envelope, data.region, operation),
            _ => self.send_by_reference(peer, envelope, data, operation),
        }
    }

    /// Copies a payload that is too large for a slot to a chunk, and points a slot of each peer at it. Says whether all
    /// that could be done at once, and otherwise sends nothing. No peer comes twice.
    #[inline]
    pub fn multicast(&mut self, messages: impl Iterator<Item = (usize, Envelope)> + Clone, data: Region) -> bool {
        assert!((INLINE + 1..=MAX_MESSAGE_BYTES).contains(&data.len()));
        let peers = messages.clone().map(|(peer, _)| peer);
        if !peers.clone().all(|peer| self.rings[peer].producer.has_room() || self.reclaim(peer)) {
            return false;
        }
        let Backing { segment, pool } = self.backing.as_ref().expect("a rank with peers has a segment");
        let mut pool = lock(pool);
        let Ok(Some(chunk)) = pool.take(data.len()) else { return false };
        for peer in peers.clone() {
            pool.chunks.share(chunk);
            self.rings[peer].attach(&mut pool, chunk, peer);
        }
        pool.chunks.release(chunk);
        drop(pool);

        let offset = pool::offset_of(segment, chunk);
        let copy = segment.region(offset, data.len()).expect("the chunk is mapped");
        let distance = self.farthest(peers).unwrap_or_default();
        // SAFETY: the chunk is new, and no slot that points at it has been published.
        unsafe { self.stores.copy(distance, data, copy) };
        for (peer, envelope) in messages {
            self.rings[peer].publish(|slot| slot.write_reference(&envelope, offset));
        }
        true
    }

    /// Ends the sends whose buffers have been read or copied. `wake` gets each peer that may be waiting for a copy.
    #[inline]
    pub fn poll(&mut self, wake: impl FnMut(usize)) {
        if !self.reading_peers.is_empty() {
            self.reclaim_buffers(wake);
        }
    }

    #[inline(never)]
    fn reclaim_buffers(&mut self, mut wake: impl FnMut(usize)) {
        for place in (0..self.reading_peers.len()).rev() {
            let peer = self.reading_peers[place];
            self.reclaim(peer);
            if self.rings[peer].exposed != 0 && self.copy_if_unread(peer) {
                wake(peer);
            }
            if self.rings[peer].in_flight == 0 {
                self.reading_peers.swap_remove(place);
            }
        }
    }

    /// Marks the slot that points at a cancelled send's buffer, so that the peer does not take its later contents for
    /// data.
    pub fn revoke(&mut self, peer: usize, operation: OperationId) {
        let ring = &mut self.rings[peer];
        if let Some(slot) = bits(ring.in_flight).find(|slot| ring.operations[*slot] == operation) {
            ring.slots[slot].revoke();
            self.events.push(ring.end_send(slot, Err(Fault::Cancelled)));
        }
    }

    /// A chunk for `readers`, and how it is best written. `None` without any, or if none can be had.
    #[inline]
    pub fn take_send_buffer(
        &mut self,
        readers: impl Iterator<Item = usize>,
        len: usize,
    ) -> Result<Option<(Region, Store)>, Fault> {
        let Some(Backing { segment, pool }) = self.backing.as_ref().filter(|_| len > INLINE) else { return Ok(None) };
        let Some(distance) = self.farthest(readers) else { return Ok(None) };
        let Some(chunk) = lock(pool).take(len)? else { return Ok(None) };
        let region = segment.region(pool::offset_of(segment, chunk), len).expect("the chunk is mapped");
        Ok(Some((region, self.stores.begin(distance, Write { len, is_send_buffer: true }))))
    }

    /// Says whether `buffer` came from here.
    #[inline]
    pub fn return_send_buffer(&mut self, buffer: Region) -> bool {
        let Some(Backing { segment, pool }) = &self.backing else { return false };
        let Some(chunk) = segment.offset_of(buffer).and_then(|offset| chunk_at(segment, offset)) else { return false };
        lock(pool).chunks.release(chunk);
        true
    }

    /// Sees that the data is in the segment, and stays there until the peer frees the slot.
    #[inline]
    fn send_by_reference(
        &mut self,
        peer: usize,
        envelope: &Envelope,
        data: Data,
        operation: Option<OperationId>,
    ) -> Result<Transfer, Fault> {
        let len = data.region.len();
        assert!(len <= MAX_MESSAGE_BYTES);
        // A send buffer is sent as soon as it is written.
        self.stores.end();
        let Backing { segment, pool } = self.backing.as_ref().expect("a rank with peers has a segment");
        let ring = &mut self.rings[peer];
        let offset = segment.offset_of(data.region);

        if let (Some(offset), Some(operation), Memory::UntilReleased) = (offset, operation, data.memory)
            && segment.heap.contains(&offset)
            && self.stores.prefers_zero_copy(ring.distance, len)
        {
            return Ok(self.lend(peer, operation, |slot| slot.write_reference(envelope, offset)));
        }

        let send_buffer = offset.and_then(|offset| chunk_at(segment, offset));
        let mut pool = lock(pool);
        let chunk = match send_buffer {
            Some(chunk) => {
                pool.chunks.share(chunk);
                chunk
            }
            None => match take_chunk(segment, &mut pool, data.region, &mut self.exhausted_since)? {
                Some(chunk) => chunk,
                None => return Ok(Transfer::Busy),
            },
        };
        ring.attach(&mut pool, chunk, peer);
        // Unlocking waits for all earlier stores, so it comes before the copy.
        drop(pool);

        let offset = pool::offset_of(segment, chunk);
        if let (None, Some(copy)) = (send_buffer, segment.region(offset, len)) {
            // SAFETY: the chunk is new, and its slot has not been published.
            unsafe { self.stores.copy(ring.distance, data.region, copy) };
        }
        ring.publish(|slot| slot.write_reference(envelope, offset));
        Ok(Transfer::Done)
    }

    /// Publishes a slot that `write` points at this operation's buffer.
    fn lend(&mut self, peer: usize, operation: OperationId, write: impl FnOnce(&Slot)) -> Transfer {
        let ring = &mut self.rings[peer];
        if ring.operations.is_empty() {
            ring.operations = vec![0; ring.slots.len()].into();
        }
        ring.operations[ring.producer.slot()] = operation;
        ring.in_flight |= 1 << ring.producer.slot();
        if !self.reading_peers.contains(&peer) {
            self.reading_peers.push(peer);
        }
        ring.publish(write);
        Transfer::InFlight
    }

    #[inline]
    fn farthest(&self, peers: impl Iterator<Item = usize>) -> Option<Distance> {
        peers.map(|peer| self.rings[peer].distance).max()
    }

    /// Takes back what the peer has freed, and says whether there is room now.
    #[inline(never)]
    fn reclaim(&mut self, peer: usize) -> bool {
        let ring = &mut self.rings[peer];
        ring.producer.refresh(&*ring.acknowledgement);
        let freed = !ring.producer.taken();
        if let Some(backing) = self.backing.as_ref().filter(|_| ring.with_chunk & freed != 0) {
            lock(&backing.pool).reclaim(peer);
        }
        self.events.extend(bits(ring.in_flight & freed).map(|slot| Event::Sent(ring.operations[slot], Ok(()))));
        ring.with_chunk &= !freed;
        ring.in_flight &= !freed;
        ring.exposed &= !freed;
        ring.producer.has_room()
    }
}

impl Ring {
    /// Has `write` fill the next slot. It also takes the flag of the slot after that back from the peer ahead of time.
    #[inline(always)]
    fn publish(&mut self, write: impl FnOnce(&Slot)) {
        let slots = &*self.slots;
        let slot = &slots[self.producer.slot()];
        write(slot);
        self.producer.publish(&slot.flag);
        if self.producer.has_room() {
            allhands_kernels::prefetch_for_write(slots.as_ptr().wrapping_add(self.producer.slot()).cast());
        }
    }

    /// Looks for freed slots, unless some have more to take back. Says whether there is room now.
    #[inline(always)]
    fn refresh_if_plain(&mut self) -> bool {
        if self.with_chunk | self.in_flight == 0 {
            self.producer.refresh(&*self.acknowledgement);
        }
        self.producer.has_room()
    }

    /// Hands one of a chunk's users over to the next slot.
    #[inline(always)]
    fn attach(&mut self, pool: &mut Pool, chunk: ChunkId, peer: usize) {
        pool.attach(chunk, peer, self.producer.slot(), self.producer.acknowledgement_after_next());
        self.with_chunk |= 1 << self.producer.slot();
    }

    /// For a send in flight whose slot no longer points at its buffer.
    fn end_send(&mut self, slot: usize, outcome: Result<(), Fault>) -> Event {
        self.in_flight &= !(1 << slot);
        self.exposed &= !(1 << slot);
        Event::Sent(self.operations[slot], outcome)
    }
}

/// A chunk for the data, unless the send must wait. A spilled one has the data already.
#[inline(always)]
fn take_chunk(
    segment: &Segment,
    pool: &mut Pool,
    data: Region,
    exhausted_since: &mut Option<Instant>,
) -> Result<Option<ChunkId>, Fault> {
    match pool.take(data.len())? {
        Some(chunk) => {
            *exhausted_since = None;
            Ok(Some(chunk))
        }
        None if exhausted_since.get_or_insert_with(Instant::now).elapsed() < SPILL_DELAY => Ok(None),
        None => spill(segment, pool, data),
    }
}

/// The chunk of this rank's that starts at an offset, if any.
#[inline]
fn chunk_at(segment: &Segment, offset: usize) -> Option<ChunkId> {
    let chunks = segment.layout.chunks(segment.me);
    chunks.contains(&offset).then(|| ((offset - chunks.start) / PAGE) as ChunkId)
}

/// Writes the data to a chunk that nobody maps. Where the file may not grow, the send must wait for a mapped one.
#[cold]
fn spill(segment: &Segment, pool: &mut Pool, data: Region) -> Result<Option<ChunkId>, Fault> {
    let chunk = pool.take_spilled();
    let Err(error) = os::write_at(&segment.file, pool::offset_of(segment, chunk), bytes_of(&data)) else {
        return Ok(Some(chunk));
    };
    pool.chunks.release(chunk);
    if error.kind() == std::io::ErrorKind::FileTooLarge { Ok(None) } else { Err(Fault::OutOfMemory) }
}
