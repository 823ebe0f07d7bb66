//! The sending half of shared memory.

use std::fs::File;
use std::sync::Arc;

use allhands_kernels::{Sink, Store};
use allhands_schedule::{Fault, Header, Region, Sent, Tag};

use super::arena::{CHUNK_BYTES, INLINE, SLOTS, SPARE_CHUNKS};
use super::chunks::{ChunkId, Chunks};
use super::ring::{Producer, bits};
use super::{Arena, Node};

/// Reading a peer's acknowledgements costs a cache miss, so the pool first grows to this many chunks.
const CHUNKS_BEFORE_RECLAIM: usize = 16;

struct Ring {
    producer: Producer<SLOTS>,
    /// The slots that point at a chunk, and the chunk of each.
    with_chunk: u64,
    chunks: [ChunkId; SLOTS],
}

pub(super) struct Outbox {
    rings: Vec<Ring>,
    chunks: Chunks,
    staged: usize,
}

impl Outbox {
    pub fn new(own: &Arena, file: Arc<File>, ranks: usize) -> Self {
        let ring = |_| Ring { producer: Producer::default(), with_chunk: 0, chunks: [0; SLOTS] };
        Self { rings: (0..ranks).map(ring).collect(), chunks: Chunks::new(file, own.layout), staged: 0 }
    }

    #[inline]
    pub fn send(
        &mut self,
        node: &Node,
        peer: usize,
        header: &Header,
        data: Region,
        may_lend: bool,
    ) -> Result<Sent, Fault> {
        if !self.rings[peer].producer.has_room() && !self.reclaim(node, peer) {
            return Ok(Sent::NotYet);
        }
        let slot = node.own.slot(peer, self.rings[peer].producer.slot());
        let sent = if data.len() <= INLINE {
            slot.write_inline(header, data);
            Sent::Done
        } else {
            let (offset, sent) = self.place(node, peer, data, may_lend)?;
            slot.write_reference(header, offset, data.len());
            sent
        };
        self.rings[peer].producer.publish(&slot.flag);
        Ok(sent)
    }

    /// Sees that `data` is in the arena and stays there until the peer frees the next slot. Says where.
    fn place(&mut self, node: &Node, peer: usize, data: Region, may_lend: bool) -> Result<(usize, Sent), Fault> {
        assert!(data.len() <= CHUNK_BYTES);
        let offset = node.own.offset_of(data);
        let chunk = match (offset, offset.and_then(|offset| self.chunks.at(offset))) {
            (_, Some(staged)) => {
                self.chunks.share(staged);
                staged
            }
            (Some(shared), None) if may_lend => return Ok((shared, Sent::Lent)),
            _ => {
                let (chunk, region) = self.take_chunk(node, data.len())?;
                let sink = Sink { at: region.start(), store: self.store() };
                // SAFETY: the chunk has room and no other user, and the region's maker vouched for its bytes.
                unsafe { allhands_kernels::copy(data.start(), sink, None, data.len()) };
                chunk
            }
        };
        let ring = &mut self.rings[peer];
        ring.with_chunk |= 1 << ring.producer.slot();
        ring.chunks[ring.producer.slot()] = chunk;
        Ok((self.chunks.offset(chunk), Sent::Done))
    }

    pub fn is_returned(&mut self, node: &Node, peer: usize, tag: Tag) -> bool {
        self.reclaim(node, peer);
        !bits(self.rings[peer].producer.taken()).any(|slot| node.own.slot(peer, slot).has_tag(tag))
    }

    /// Only the spare chunks may be staged, so that a send always finds one.
    #[inline]
    pub fn stage(&mut self, node: &Node, len: usize) -> Result<Option<(Region, Store)>, Fault> {
        if len <= INLINE || self.staged == SPARE_CHUNKS {
            return Ok(None);
        }
        let (_, region) = self.take_chunk(node, len)?;
        self.staged += 1;
        Ok(Some((region, self.store())))
    }

    #[inline]
    pub fn unstage(&mut self, node: &Node, staged: Region) -> bool {
        let Some(chunk) = node.own.offset_of(staged).and_then(|offset| self.chunks.at(offset)) else { return false };
        self.chunks.leave(chunk);
        self.staged -= 1;
        true
    }

    fn store(&self) -> Store {
        Store::Cached
    }

    fn take_chunk(&mut self, node: &Node, len: usize) -> Result<(ChunkId, Region), Fault> {
        if self.chunks.all_in_use().is_some_and(|count| count >= CHUNKS_BEFORE_RECLAIM) {
            for peer in 0..self.rings.len() {
                if self.rings[peer].with_chunk != 0 {
                    self.reclaim(node, peer);
                }
            }
        }
        let chunk = self.chunks.take(len)?;
        Ok((chunk, node.own.region(self.chunks.offset(chunk), len).expect("a chunk lies in its arena")))
    }

    /// Takes back what a peer has freed, and says whether its ring has room now.
    fn reclaim(&mut self, node: &Node, peer: usize) -> bool {
        let ring = &mut self.rings[peer];
        ring.producer.refresh(node.arenas[peer].acknowledgement(node.me));
        bits(ring.with_chunk & !ring.producer.taken()).for_each(|slot| self.chunks.leave(ring.chunks[slot]));
        ring.with_chunk &= ring.producer.taken();
        ring.producer.has_room()
    }
}
