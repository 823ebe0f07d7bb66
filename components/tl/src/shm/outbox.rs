//! The sending half of shared memory.
//!
//! `send` puts a small payload in its slot. For a larger one the slot points into this rank's arena: at a chunk that
//! the payload is copied to, at a send buffer that a schedule has already written, or, with no copy, at a user's shared
//! buffer. A chunk is reused only when every slot that points at it has been freed. A shared buffer goes back to its
//! user only after `is_send_complete` has said so, or after `revoke`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use allhands_kernels::{Sink, Store};
use allhands_schedule::{Fault, Header, Region, Sent, Tag};

use super::Arena;
use super::arena::{CHUNK_BYTES, INLINE, SLOTS, SPARE_CHUNKS, Slot, View};
use super::chunks::{ChunkId, Chunks, Location};
use super::ring::{Producer, bits};
use super::stores::{StoreChooser, Write};

/// Reading a peer's acknowledgements costs a cache miss, so the pool first grows to this many chunks.
const CHUNKS_BEFORE_RECLAIM: usize = 16;

struct Ring {
    producer: Producer<SLOTS>,
    slots: View<[Slot; SLOTS]>,
    acknowledgement: View<AtomicU64>,
    /// The slots that point at a chunk, and the chunk of each.
    with_chunk: u64,
    chunks: [ChunkId; SLOTS],
    /// The slots that point straight at a user's shared buffer.
    zero_copy: u64,
}

#[derive(Default)]
pub(crate) struct Outbox {
    rings: Vec<Ring>,
    chunks: Chunks,
    /// The chunks that are handed out as send buffers.
    send_buffers: usize,
    stores: StoreChooser,
}

impl Outbox {
    pub(super) fn new(arenas: &[Arc<Arena>], me: usize, chunks: Chunks) -> Self {
        let ring = |(peer, theirs): (usize, &Arc<Arena>)| Ring {
            producer: Producer::default(),
            slots: arenas[me].ring(peer),
            acknowledgement: theirs.acknowledgement(me),
            with_chunk: 0,
            chunks: [0; SLOTS],
            zero_copy: 0,
        };
        Self { rings: arenas.iter().enumerate().map(ring).collect(), chunks, ..Self::default() }
    }

    #[inline(always)]
    pub fn send(&mut self, peer: usize, header: &Header, data: Region, allow_zero_copy: bool) -> Result<Sent, Fault> {
        let ring = &mut self.rings[peer];
        if !ring.producer.has_room() && !ring.reclaim(&mut self.chunks) {
            return Ok(Sent::NotYet);
        }
        if data.len() > INLINE {
            return self.send_by_reference(peer, header, data, allow_zero_copy);
        }
        let slot = &ring.slots[ring.producer.slot()];
        slot.write_inline(header, data);
        ring.producer.publish(&slot.flag);
        ring.prepare_next();
        Ok(Sent::Done)
    }

    /// Sees that `data` is in the arena, and stays there until the peer frees the slot.
    #[inline(never)]
    fn send_by_reference(
        &mut self,
        peer: usize,
        header: &Header,
        data: Region,
        allow_zero_copy: bool,
    ) -> Result<Sent, Fault> {
        assert!(data.len() <= CHUNK_BYTES);
        // A send buffer is sent as soon as it is written.
        self.stores.end();
        let (offset, chunk) = match self.chunks.find(data) {
            Some(Location { offset, chunk: Some(send_buffer) }) => (offset, Some(self.chunks.share(send_buffer))),
            Some(Location { offset, chunk: None }) if allow_zero_copy && self.stores.prefers_zero_copy(data.len()) => {
                (offset, None)
            }
            _ => {
                let chunk = self.copy_in(data)?;
                (self.chunks.offset(chunk), Some(chunk))
            }
        };
        let ring = &mut self.rings[peer];
        let place = ring.producer.slot();
        if let Some(chunk) = chunk {
            ring.with_chunk |= 1 << place;
            ring.chunks[place] = chunk;
        } else {
            ring.zero_copy |= 1 << place;
        }
        ring.slots[place].write_reference(header, offset, data.len());
        ring.producer.publish(&ring.slots[place].flag);
        ring.prepare_next();
        Ok(if chunk.is_some() { Sent::Done } else { Sent::InFlight })
    }

    pub fn is_send_complete(&mut self, peer: usize, tag: Tag) -> bool {
        let ring = &mut self.rings[peer];
        ring.reclaim(&mut self.chunks);
        !bits(ring.producer.taken()).any(|slot| ring.slots[slot].has_tag(tag))
    }

    /// Marks the slots that point at a cancelled call's buffers, so that no peer takes their later contents for data.
    pub fn revoke(&self, call: u64) {
        for ring in &self.rings {
            for slot in bits(ring.zero_copy).map(|slot| &ring.slots[slot]) {
                if slot.tag().call == call {
                    slot.revoke();
                }
            }
        }
    }

    /// Only the spare chunks may become send buffers, so that a send always finds one.
    #[inline]
    pub fn take_send_buffer(&mut self, len: usize) -> Result<Option<(Region, Store)>, Fault> {
        if len <= INLINE || self.send_buffers == SPARE_CHUNKS {
            return Ok(None);
        }
        let chunk = self.take_chunk(len)?;
        self.send_buffers += 1;
        Ok(Some((self.chunks.region(chunk, len), self.stores.begin(Write { len, is_send_buffer: true }))))
    }

    /// Says whether `buffer` came from here.
    #[inline]
    pub fn return_send_buffer(&mut self, buffer: Region) -> bool {
        let Some(Location { chunk: Some(chunk), .. }) = self.chunks.find(buffer) else { return false };
        self.chunks.release(chunk);
        self.send_buffers -= 1;
        true
    }

    fn copy_in(&mut self, data: Region) -> Result<ChunkId, Fault> {
        let chunk = self.take_chunk(data.len())?;
        let store = self.stores.begin(Write { len: data.len(), is_send_buffer: false });
        let sink = Sink { at: self.chunks.region(chunk, data.len()).start(), store };
        // SAFETY: the chunk has room and no other user, and the region's maker vouched for its bytes.
        unsafe { allhands_kernels::copy(data.start(), sink, None, data.len()) };
        self.stores.end();
        Ok(chunk)
    }

    fn take_chunk(&mut self, len: usize) -> Result<ChunkId, Fault> {
        if self.chunks.all_in_use().is_some_and(|count| count >= CHUNKS_BEFORE_RECLAIM) {
            for ring in self.rings.iter_mut().filter(|ring| ring.with_chunk != 0) {
                ring.reclaim(&mut self.chunks);
            }
        }
        self.chunks.take(len)
    }
}

impl Ring {
    /// Takes the next slot's flag back from the peer ahead of time.
    #[inline(always)]
    fn prepare_next(&self) {
        if self.producer.has_room() {
            allhands_kernels::prefetch_for_write(self.slots[self.producer.slot()].flag.as_ptr().cast());
        }
    }

    /// Takes back what the peer has freed, and says whether there is room now.
    #[inline(never)]
    fn reclaim(&mut self, chunks: &mut Chunks) -> bool {
        self.producer.refresh(&*self.acknowledgement);
        for slot in bits(self.with_chunk & !self.producer.taken()) {
            chunks.release(self.chunks[slot]);
        }
        self.with_chunk &= self.producer.taken();
        self.zero_copy &= self.producer.taken();
        self.producer.has_room()
    }
}
