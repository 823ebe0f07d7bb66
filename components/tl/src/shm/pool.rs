//! This rank's chunks, the slots that point at them, and the pages behind them.
//!
//! The outbox takes a chunk, `attach`es it to a slot before it publishes that, and calls `reclaim` before it uses the
//! slot again. A chunk is free once every such slot has been acknowledged. The pool has a lock of its own, so that a
//! [`Trimmer`] can give idle pages back while the application makes no calls.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use allhands_schedule::Fault;

use super::chunks::{ChunkId, Chunks, PAGE, block_of, page_of};
use super::ring::{Word, bits};
use super::segment::{BLOCK_BYTES, Segment, View};
use crate::os;

/// The slots of one ring that point at chunks.
struct References {
    acknowledgement: View<AtomicU64>,
    slots: u64,
    /// A slot is free once its bit in the acknowledgement equals its bit here.
    when_freed: u64,
    chunks: Box<[ChunkId]>,
}

pub(super) struct Pool {
    segment: Arc<Segment>,
    pub chunks: Chunks,
    references: Vec<References>,
    /// For each block, the pages that the system has given.
    committed: Vec<u64>,
}

impl Pool {
    pub fn new(segment: &Arc<Segment>) -> Arc<Mutex<Self>> {
        let references = (0..segment.layout.ranks).map(|peer| References {
            acknowledgement: segment.acknowledgement(segment.me, peer),
            slots: 0,
            when_freed: 0,
            chunks: vec![0; segment.layout.slots].into(),
        });
        let references = references.collect();
        Arc::new(Mutex::new(Self {
            segment: segment.clone(),
            chunks: Chunks::default(),
            references,
            committed: Vec::new(),
        }))
    }

    /// A mapped chunk with one user, if there is one.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<Option<ChunkId>, Fault> {
        if self.chunks.all_in_use(len).is_some_and(|count| count >= chunks_before_reclaim(len)) {
            self.reclaim_all();
        }
        let chunk = self.chunks.take(len).or_else(|| {
            self.reclaim_all();
            self.chunks.take(len)
        });
        chunk.map(|chunk| self.commit(chunk, len)).transpose()
    }

    /// A chunk with one user, whose pages come as it is written.
    #[cold]
    pub fn take_spilled(&mut self) -> ChunkId {
        let chunk = self.chunks.take_spilled();
        *self.committed_pages(block_of(chunk)) = u64::MAX;
        chunk
    }

    /// Hands one of a chunk's users over to a slot. `when_freed` is the acknowledgement word that would free it.
    #[inline]
    pub fn attach(&mut self, chunk: ChunkId, peer: usize, slot: usize, when_freed: u64) {
        let references = &mut self.references[peer];
        let bit = 1 << slot;
        references.slots |= bit;
        references.when_freed = references.when_freed & !bit | when_freed & bit;
        references.chunks[slot] = chunk;
    }

    /// Takes back what a peer has freed.
    pub fn reclaim(&mut self, peer: usize) {
        let references = &mut self.references[peer];
        if references.slots == 0 {
            return;
        }
        let freed = references.slots & !(references.when_freed ^ references.acknowledgement.acquire());
        references.slots &= !freed;
        for slot in bits(freed) {
            self.chunks.release(references.chunks[slot]);
        }
    }

    fn reclaim_all(&mut self) {
        for peer in 0..self.references.len() {
            self.reclaim(peer);
        }
    }

    /// Takes the pages now, so that a shortage is an error and not a signal.
    #[inline]
    fn commit(&mut self, chunk: ChunkId, len: usize) -> Result<ChunkId, Fault> {
        let pages = u64::MAX >> (64 - len.div_ceil(PAGE)) << page_of(chunk);
        if *self.committed_pages(block_of(chunk)) & pages == pages {
            return Ok(chunk);
        }
        if os::commit(&self.segment.file, offset_of(&self.segment, chunk), len).is_err() {
            *self.committed_pages(block_of(chunk)) &= !pages;
            self.chunks.release(chunk);
            return Err(Fault::OutOfMemory);
        }
        *self.committed_pages(block_of(chunk)) |= pages;
        Ok(chunk)
    }

    #[inline]
    fn committed_pages(&mut self, block: usize) -> &mut u64 {
        if self.committed.len() <= block {
            self.committed.resize(block + 1, 0);
        }
        &mut self.committed[block]
    }

    fn trim(&mut self) {
        self.reclaim_all();
        for block in self.chunks.idle_blocks() {
            if self.committed.get_mut(block).is_some_and(|pages| std::mem::take(pages) != 0) {
                // If this fails, the pages only stay.
                let _ = os::discard(&self.segment.file, self.segment.block_offset(block), BLOCK_BYTES);
            }
        }
    }
}

/// Reading a peer's acknowledgements costs a cache miss, so this many chunks of a size are used first. Large ones would push
/// each other out of the cache.
#[inline]
fn chunks_before_reclaim(len: usize) -> usize {
    if len > 64 << 10 { 4 } else { 16 }
}

/// Where a chunk is in the segment's file.
#[inline]
pub(super) fn offset_of(segment: &Segment, chunk: ChunkId) -> usize {
    segment.block_offset(block_of(chunk)) + page_of(chunk) * PAGE
}

#[inline]
pub(super) fn lock(pool: &Mutex<Pool>) -> MutexGuard<'_, Pool> {
    pool.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives the pages of idle chunks back to the system. Any thread may use it.
pub struct Trimmer(pub(super) Weak<Mutex<Pool>>);

impl Trimmer {
    /// How often to trim. Taking a page again costs as much as copying several, so chunks stay between the steps of
    /// a program.
    pub const INTERVAL: Duration = Duration::from_secs(2);

    /// Gives back the blocks that have not been used since the last time.
    pub fn trim(&self) {
        if let Some(pool) = self.0.upgrade() {
            lock(&pool).trim();
        }
    }
}
