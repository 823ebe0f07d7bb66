//! The one piece of shared memory that each rank writes, and that its node's other ranks map read-only.
//!
//! It holds an acknowledgement word and a ring of slots for each peer, then the chunks, then the buffers that the Rust
//! API hands out. It is sparse, so only what is used costs memory.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use allhands_kernels::{Sink, Store};
use allhands_schedule::{Header, Message, Region, Tag};

use crate::os::{self, Mapping};

pub(super) const SLOTS: usize = 64;
/// The largest payload of one message.
pub const CHUNK_BYTES: usize = 256 << 10;
/// Chunks beyond those that full rings can hold, for results that wait for a slot.
pub(super) const SPARE_CHUNKS: usize = 256;
/// A payload up to this size shares its flag's cache line.
const TINY: usize = 24;
/// A payload up to this size travels in its slot.
pub(super) const INLINE: usize = 384;
/// Two cache lines, since hardware prefetches them in pairs.
const ACKNOWLEDGEMENT_STRIDE: usize = 128;
const PAGE: usize = 4096;
/// What the words of [`Slot::tiny`] hold if the payload is not in the slot.
const OFFSET: usize = 0;
const IS_REVOKED: usize = 1;

/// One message. The flag has a fixed place that no payload ever takes.
#[repr(C, align(64))]
pub(super) struct Slot {
    pub flag: AtomicU64,
    call: AtomicU64,
    fragment_and_lane: AtomicU64,
    signature: AtomicU64,
    len: AtomicU64,
    /// A tiny payload, or the offset of a large one in the sender's arena and whether it has been revoked.
    tiny: [AtomicU64; TINY / 8],
    inline: [AtomicU64; INLINE / 8],
}

impl Slot {
    #[inline]
    pub fn has_tag(&self, tag: Tag) -> bool {
        self.call.load(Relaxed) == tag.call && self.fragment_and_lane.load(Relaxed) == fragment_and_lane(tag)
    }

    pub fn tag(&self) -> Tag {
        let both = self.fragment_and_lane.load(Relaxed);
        Tag { call: self.call.load(Relaxed), fragment: (both >> 32) as u32, lane: both as u32 }
    }

    /// Copies a payload of at most [`INLINE`] bytes in.
    #[inline(always)]
    pub fn write_inline(&self, header: &Header, data: Region) {
        assert!(data.len() <= INLINE);
        let sink = Sink { at: self.inline_payload(data.len()), store: Store::Cached };
        // SAFETY: the payload fits, atomics may be written through a shared reference, and the receiver reads the slot
        // only after it is published. The region's maker vouched for its bytes.
        unsafe { allhands_kernels::copy(data.start(), sink, None, data.len()) };
        self.write_header(header, data.len());
    }

    /// The cache lines, besides the flag's, that a payload of `len` bytes takes in a slot.
    #[inline(always)]
    pub fn payload_lines(&self, len: usize) -> impl Iterator<Item = *const u8> {
        let words = if (TINY + 1..=INLINE).contains(&len) { len.div_ceil(8) } else { 0 };
        self.inline[..words].iter().step_by(8).map(|word| word.as_ptr().cast_const().cast())
    }

    /// Points at a payload elsewhere in the arena.
    #[inline]
    pub fn write_reference(&self, header: &Header, offset: usize, len: usize) {
        self.tiny[OFFSET].store(offset as u64, Relaxed);
        self.tiny[IS_REVOKED].store(0, Relaxed);
        self.write_header(header, len);
    }

    /// Takes back the payload that this slot points at. The sender may overwrite it as soon as this returns.
    pub fn revoke(&self) {
        self.tiny[IS_REVOKED].store(1, Relaxed);
        // A release fence would not hold back streaming stores to the payload.
        fence(SeqCst);
    }

    /// For a slot that points at its payload, once that has been read. As with a sequence lock, a reader that has seen
    /// any byte written after [`revoke`](Self::revoke) also sees the mark.
    #[inline]
    pub fn is_revoked(&self) -> bool {
        fence(Acquire);
        self.tiny[IS_REVOKED].load(Relaxed) != 0
    }

    #[inline]
    fn write_header(&self, header: &Header, len: usize) {
        self.call.store(header.tag.call, Relaxed);
        self.fragment_and_lane.store(fragment_and_lane(header.tag), Relaxed);
        self.signature.store(header.signature, Relaxed);
        self.len.store(len as u64, Relaxed);
    }

    #[inline]
    fn inline_payload(&self, len: usize) -> *mut u8 {
        if len <= TINY { self.tiny.as_ptr() } else { self.inline.as_ptr() }.cast_mut().cast()
    }
}

#[inline]
fn fragment_and_lane(tag: Tag) -> u64 {
    u64::from(tag.fragment) << 32 | u64::from(tag.lane)
}

/// Where things are in the arenas of a node with this many ranks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    ranks: usize,
    rings: usize,
    pub chunks: usize,
    pub heap: usize,
}

impl Layout {
    fn new(ranks: usize) -> Self {
        let rings = (ranks * ACKNOWLEDGEMENT_STRIDE).next_multiple_of(PAGE);
        let chunks = (rings + ranks * SLOTS * size_of::<Slot>()).next_multiple_of(PAGE);
        Self { ranks, rings, chunks, heap: chunks + (ranks * SLOTS + SPARE_CHUNKS) * CHUNK_BYTES }
    }
}

/// One rank's arena, mapped here.
#[derive(Debug)]
pub struct Arena {
    mapping: Mapping,
    pub(super) layout: Layout,
}

impl Arena {
    /// Makes this rank's arena, with `heap` bytes for shared buffers, near `numa_node` if that is known.
    pub fn create(ranks: usize, heap: usize, numa_node: Option<u32>) -> io::Result<(Self, File)> {
        let layout = Layout::new(ranks);
        let file = os::sparse_file(layout.heap + heap)?;
        let mapping = Mapping::new(&file, true)?;
        if let Some(node) = numa_node {
            mapping.prefer_numa_node(node);
        }
        os::commit(&file, 0, layout.rings)?;
        Ok((Self { mapping, layout }, file))
    }

    /// Maps a peer's arena.
    pub fn open(file: &File, ranks: usize) -> io::Result<Self> {
        let mapping = Mapping::new(file, false)?;
        let layout = Layout::new(ranks);
        if mapping.size() < layout.heap {
            return Err(io::Error::other("its shared memory is too small for this node"));
        }
        Ok(Self { mapping, layout })
    }

    pub(super) fn size(&self) -> usize {
        self.mapping.size()
    }

    /// The word with which this arena's owner frees the slots of the node's `peer`-th rank.
    pub(super) fn acknowledgement(self: &Arc<Self>, peer: usize) -> View<AtomicU64> {
        assert!(peer < self.layout.ranks);
        View { target: self.mapping.start().wrapping_add(peer * ACKNOWLEDGEMENT_STRIDE).cast(), arena: self.clone() }
    }

    /// The ring from this arena's owner to the node's `peer`-th rank.
    pub(super) fn ring(self: &Arc<Self>, peer: usize) -> View<[Slot; SLOTS]> {
        assert!(peer < self.layout.ranks);
        let rings = self.mapping.start().wrapping_add(self.layout.rings).cast::<[Slot; SLOTS]>();
        View { target: rings.wrapping_add(peer), arena: self.clone() }
    }

    /// Bytes among the chunks or the shared buffers, unless they lie outside.
    #[inline]
    pub(super) fn region(&self, offset: usize, len: usize) -> Option<Region> {
        let fits = offset >= self.layout.chunks && offset.checked_add(len)? <= self.size();
        // SAFETY: the bytes lie in the mapping, and the slot protocol says who may touch them when.
        fits.then(|| unsafe { Region::new(self.mapping.start().add(offset), len) })
    }
}

/// Atomics in an arena, which this keeps mapped.
pub(super) struct View<T> {
    target: *const T,
    arena: Arc<Arena>,
}

// SAFETY: a view only gives out shared references, to atomics.
unsafe impl<T: Sync> Send for View<T> {}

impl<T> std::ops::Deref for View<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the target is aligned, lies in the mapping, and consists of atomics, for which all bits are valid.
        unsafe { &*self.target }
    }
}

impl View<[Slot; SLOTS]> {
    /// The message in a slot that the caller holds, unless it points outside the arena.
    #[inline(always)]
    pub fn message(&self, slot: usize) -> Option<Message> {
        let slot = &self[slot];
        let data = match slot.len.load(Relaxed) as usize {
            // SAFETY: the payload lies in the slot, which its sender leaves alone until it is freed.
            len @ ..=INLINE => unsafe { Region::new(slot.inline_payload(len), len) },
            len @ ..=CHUNK_BYTES => self.arena.region(slot.tiny[OFFSET].load(Relaxed) as usize, len)?,
            _ => return None,
        };
        Some(Message { signature: slot.signature.load(Relaxed), data })
    }
}
