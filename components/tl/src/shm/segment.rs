//! The one file of shared memory that a node has. Each rank maps it once, and can write only its own parts.
//!
//! ```text
//! | mailboxes         | chunks       | heaps                  | spilled chunks     |
//!   acknowledgements    12 MiB for     the buffers that the     not mapped: written
//!   and rings           each rank      Rust API hands out       and read by system calls
//! ```
//!
//! It is sparse, so only what is used costs memory. Every part has a fixed size for each rank, because rings get
//! shorter as a node grows. Like parts lie together, so that few page tables cover them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use allhands_schedule::{MAX_MESSAGE_BYTES, Region};

use super::slot::Slot;
use crate::os::{self, Mapping};

/// The slots in all of one rank's rings together, unless that would make them shorter than [`RING_SLOTS`] allows.
const SLOTS_OF_RANK: usize = 1024;
const RING_SLOTS: std::ops::RangeInclusive<usize> = 4..=64;
/// The unit in which chunks are laid out.
pub(super) const BLOCK_BYTES: usize = MAX_MESSAGE_BYTES;
/// The blocks of one rank that its peers map.
pub(super) const MAPPED_BLOCKS: usize = 48;
/// Two cache lines, since hardware prefetches them in pairs.
const ACKNOWLEDGEMENT_STRIDE: usize = 128;
/// Parts with different writers start at multiples of the largest page size.
const PART_ALIGNMENT: usize = 64 << 10;

/// Where things are in a node's segment.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(super) ranks: usize,
    /// The slots in each ring, a power of two.
    pub(super) slots: usize,
    mailbox_bytes: usize,
    /// Where each rank's heap starts, and where the last one ends.
    heaps: Vec<usize>,
}

impl Layout {
    /// For a node whose ranks want heaps of these sizes.
    pub fn new(heap_bytes: &[usize]) -> Self {
        let ranks = heap_bytes.len();
        let slots = 1 << (SLOTS_OF_RANK / ranks).clamp(*RING_SLOTS.start(), *RING_SLOTS.end()).ilog2();
        let mailbox_bytes =
            (ranks * (ACKNOWLEDGEMENT_STRIDE + slots * size_of::<Slot>())).next_multiple_of(PART_ALIGNMENT);
        let mut heaps = vec![ranks * (mailbox_bytes + MAPPED_BLOCKS * BLOCK_BYTES)];
        for (rank, bytes) in heap_bytes.iter().enumerate() {
            let bytes = bytes.checked_next_multiple_of(PART_ALIGNMENT).unwrap_or(usize::MAX);
            heaps.push(heaps[rank].saturating_add(bytes));
        }
        Self { ranks, slots, mailbox_bytes, heaps }
    }

    /// Makes the file. Where its size is limited, one without heaps is better than none.
    pub fn create_file(&self) -> io::Result<File> {
        os::sparse_file(self.heaps[self.ranks]).or_else(|_| os::sparse_file(self.heaps[0]))
    }

    fn mailbox(&self, rank: usize) -> Range<usize> {
        rank * self.mailbox_bytes..(rank + 1) * self.mailbox_bytes
    }

    pub(super) fn chunks(&self, rank: usize) -> Range<usize> {
        let start = self.ranks * self.mailbox_bytes + rank * MAPPED_BLOCKS * BLOCK_BYTES;
        start..start + MAPPED_BLOCKS * BLOCK_BYTES
    }
}

/// A node's segment, as one of its ranks has it mapped.
#[derive(Debug)]
pub struct Segment {
    mapping: Mapping,
    pub(super) file: Arc<File>,
    pub(super) layout: Layout,
    pub(super) me: usize,
    /// This rank's heap. It is empty if the heaps are not mapped.
    pub(super) heap: Range<usize>,
    /// Where the spilled chunks start.
    spill: usize,
}

impl Segment {
    /// Maps the file for the node's `me`-th rank, whose parts are to be near `numa_node` if that is known. No rank may
    /// have sent anything yet. Where address space is limited, the heaps are left out.
    pub fn map(file: Arc<File>, layout: Layout, me: usize, numa_node: Option<u32>) -> io::Result<Arc<Self>> {
        let len = file.metadata()?.len() as usize;
        if len < layout.heaps[0] {
            return Err(io::Error::other("the shared memory is too small for this node"));
        }
        let mapping = Mapping::new(&file, len).or_else(|_| Mapping::new(&file, layout.heaps[0]))?;
        let heap = layout.heaps[me].min(mapping.size())..layout.heaps[me + 1].min(mapping.size());
        for part in [layout.mailbox(me), layout.chunks(me), heap.clone()] {
            mapping.make_writable(part.clone())?;
            if let Some(node) = numa_node {
                mapping.prefer_numa_node(part, node);
            }
        }
        os::commit(&file, layout.mailbox(me).start, layout.ranks * ACKNOWLEDGEMENT_STRIDE)?;
        Ok(Arc::new(Self { mapping, file, layout, me, heap, spill: len }))
    }

    /// The word with which rank `receiver` frees the slots of rank `sender`.
    pub(super) fn acknowledgement(self: &Arc<Self>, sender: usize, receiver: usize) -> View<AtomicU64> {
        assert!(sender < self.layout.ranks && receiver < self.layout.ranks);
        let offset = self.layout.mailbox(receiver).start + sender * ACKNOWLEDGEMENT_STRIDE;
        View { target: self.mapping.start().wrapping_add(offset).cast(), _segment: self.clone() }
    }

    /// The word with which rank `receiver` tells rank `sender` about single copies. It has the acknowledgement's second line.
    pub(super) fn feedback(self: &Arc<Self>, sender: usize, receiver: usize) -> View<AtomicU64> {
        let View { target, _segment } = self.acknowledgement(sender, receiver);
        View { target: target.wrapping_byte_add(ACKNOWLEDGEMENT_STRIDE / 2), _segment }
    }

    /// Where a rank shows its peers a word to try a read on. It follows the rank's feedback to itself.
    pub(super) fn probe(self: &Arc<Self>, rank: usize) -> View<[AtomicU64; 3]> {
        let View { target, _segment } = self.feedback(rank, rank);
        View { target: target.wrapping_add(1).cast(), _segment }
    }

    /// The word that says whether a rank is asleep. It has the place of the rank's acknowledgement to itself.
    pub(super) fn sleep_word(self: &Arc<Self>, rank: usize) -> View<AtomicU64> {
        self.acknowledgement(rank, rank)
    }

    pub(super) fn ring(self: &Arc<Self>, sender: usize, receiver: usize) -> View<[Slot]> {
        let Layout { ranks, slots, .. } = self.layout;
        assert!(sender < ranks && receiver < ranks);
        let rings = self.layout.mailbox(sender).start + ranks * ACKNOWLEDGEMENT_STRIDE;
        let first = self.mapping.start().wrapping_add(rings).cast::<Slot>().wrapping_add(receiver * slots);
        View { target: std::ptr::slice_from_raw_parts(first, slots), _segment: self.clone() }
    }

    /// A rank's mapped chunks, and where they start in the file.
    pub(super) fn chunks_of(&self, rank: usize) -> (Region, usize) {
        let chunks = self.layout.chunks(rank);
        (self.region(chunks.start, chunks.len()).expect("all chunks are mapped"), chunks.start)
    }

    /// Where one of this rank's blocks is in the file. Those past the mapped ones alternate with the other ranks'.
    pub(super) fn block_offset(&self, block: usize) -> usize {
        match block.checked_sub(MAPPED_BLOCKS) {
            None => self.layout.chunks(self.me).start + block * BLOCK_BYTES,
            Some(spilled) => self.spill + (spilled * self.layout.ranks + self.me) * BLOCK_BYTES,
        }
    }

    /// Bytes of the file, unless they are not mapped.
    #[inline]
    pub(super) fn region(&self, offset: usize, len: usize) -> Option<Region> {
        let is_mapped = offset.checked_add(len)? <= self.mapping.size();
        // SAFETY: the bytes lie in the mapping, and the slot protocol says who may touch them when.
        is_mapped.then(|| unsafe { Region::new(self.mapping.start().add(offset), len) })
    }

    /// Where some bytes are in the file, if they are in the mapping.
    #[inline]
    pub(super) fn offset_of(&self, data: Region) -> Option<usize> {
        Some(data.address().wrapping_sub(self.mapping.start().addr())).filter(|offset| *offset < self.mapping.size())
    }
}

/// Atomics in a segment, which this keeps mapped.
pub(super) struct View<T: ?Sized> {
    target: *const T,
    _segment: Arc<Segment>,
}

// SAFETY: a view only gives out shared references, to atomics.
unsafe impl<T: ?Sized + Sync> Send for View<T> {}

impl<T: ?Sized> std::ops::Deref for View<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the target is aligned, lies in the mapping, and consists of atomics, for which all bits are valid.
        unsafe { &*self.target }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranks_part_does_not_grow_with_the_node() {
        for ranks in [2, 20, 64, 200, 256] {
            let layout = Layout::new(&vec![0; ranks]);
            assert!(layout.mailbox_bytes <= 512 << 10, "{layout:?}");
            assert!(layout.heaps[ranks] <= ranks * (13 << 20), "{layout:?}");
        }
    }

    /// `mprotect` takes only whole pages, and a page must not have two writers.
    #[test]
    fn every_part_starts_on_a_page_of_64_kib() {
        for ranks in [1, 3, 20, 200] {
            let layout = Layout::new(&vec![5000; ranks]);
            for rank in 0..ranks {
                let starts = [layout.mailbox(rank).start, layout.chunks(rank).start, layout.heaps[rank + 1]];
                assert!(starts.iter().all(|start| start.is_multiple_of(64 << 10)), "{layout:?}");
            }
        }
    }
}
