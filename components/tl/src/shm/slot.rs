//! One message in a ring: its envelope, and its payload or where that is.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use allhands_kernels::{Sink, Store, prefetch};
use allhands_matching::{Envelope, Kind};
use allhands_schedule::{Header, Region, Tag};

use super::single_copy::Remote;

/// A payload up to this size shares its flag's cache line.
const TINY: usize = 16;
/// A payload up to this size travels in its slot.
pub(crate) const INLINE: usize = 384;
/// What the words of [`Slot::tiny`] hold if the payload is not in the slot.
const OFFSET: usize = 0;
const IS_REVOKED: usize = 1;
/// The offset of a payload that is still in its sender's private memory. It lies in no segment.
const EXPOSED: usize = usize::MAX;
const KIND_BITS: u32 = 3;

/// The flag has a fixed place that no payload ever takes.
#[repr(C, align(64))]
pub(super) struct Slot {
    pub flag: AtomicU64,
    /// See [`encode`].
    envelope: [AtomicU64; 5],
    /// A tiny payload, or the offset of a large one in the segment and whether it has been revoked.
    tiny: [AtomicU64; TINY / 8],
    /// A small payload, or the [`Remote`] of an exposed one.
    inline: [AtomicU64; INLINE / 8],
}

impl Slot {
    #[inline(always)]
    pub fn envelope(&self) -> Envelope {
        let [team, call, signature, fragment_and_lane, chunk_len_and_kind] = self.words();
        let (fragment, lane) = halves(fragment_and_lane);
        let (chunk, len_and_kind) = halves(chunk_len_and_kind);
        let tag = Tag { team, call, fragment, lane, chunk };
        Envelope {
            kind: Kind::ALL[(len_and_kind as usize % (1 << KIND_BITS)).min(Kind::ALL.len() - 1)],
            header: Header { tag, signature },
            len: (len_and_kind >> KIND_BITS) as usize,
        }
    }

    #[inline(always)]
    pub fn has_envelope(&self, envelope: &Envelope) -> bool {
        self.envelope.iter().zip(encode(envelope)).all(|(word, expected)| word.load(Relaxed) == expected)
    }

    /// Copies a payload of at most [`INLINE`] bytes in.
    #[inline(always)]
    pub fn write_inline(&self, envelope: impl Fn() -> Envelope, data: Region) {
        let sink = Sink { at: self.inline_payload(data.len()).start(), store: Store::Cached };
        // SAFETY: the payload fits, atomics may be written through a shared reference, and the receiver reads the slot
        // only after it is published. The region's maker vouched for its bytes.
        unsafe { allhands_kernels::copy(data.start(), sink, None, data.len()) };
        self.write_envelope(&envelope());
    }

    /// Points at a payload elsewhere in the segment.
    #[inline]
    pub fn write_reference(&self, envelope: &Envelope, offset: usize) {
        self.tiny[OFFSET].store(offset as u64, Relaxed);
        self.tiny[IS_REVOKED].store(0, Relaxed);
        self.write_envelope(envelope);
    }

    /// Points at a payload in this process's private memory.
    pub fn write_exposed(&self, envelope: &Envelope, Remote { pid, address, cookie_address, cookie }: Remote) {
        for (word, value) in self.inline.iter().zip([pid, address, cookie_address, cookie]) {
            word.store(value, Relaxed);
        }
        self.write_reference(envelope, EXPOSED);
    }

    /// Points a published slot at a copy of its exposed payload, which the sender may overwrite as soon as this returns.
    pub fn redirect(&self, offset: usize) {
        self.tiny[OFFSET].store(offset as u64, Release);
        fence(SeqCst);
    }

    /// For a payload that is not in its slot: whether it is not in the segment either. Like
    /// [`is_revoked`](Self::is_revoked), it tells whether what has just been read is valid.
    #[inline]
    pub fn is_exposed(&self) -> bool {
        fence(Acquire);
        self.offset() == EXPOSED
    }

    /// Where an exposed payload is.
    pub fn remote(&self) -> Remote {
        let [pid, address, cookie_address, cookie] = std::array::from_fn(|word| self.inline[word].load(Relaxed));
        Remote { pid, address, cookie_address, cookie }
    }

    /// Where a payload of at most [`INLINE`] bytes is.
    #[inline(always)]
    pub fn inline_payload(&self, len: usize) -> Region {
        assert!(len <= INLINE);
        let start = if len <= TINY { self.tiny.as_ptr() } else { self.inline.as_ptr() };
        // SAFETY: the payload lies in the slot, and the ring's protocol says who may touch that when.
        unsafe { Region::new(start.cast(), len) }
    }

    /// Where a larger one is in the segment.
    #[inline]
    pub fn offset(&self) -> usize {
        self.tiny[OFFSET].load(Acquire) as usize
    }

    /// Asks for the cache lines of a payload of `len` bytes, which then arrive along with the flag instead of after it.
    #[inline(always)]
    pub fn prefetch_payload(&self, len: usize) {
        if (TINY + 1..=INLINE).contains(&len) {
            self.inline[..len.div_ceil(8)].iter().step_by(8).for_each(|word| prefetch(word.as_ptr().cast()));
        }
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

    #[inline(always)]
    fn write_envelope(&self, envelope: &Envelope) {
        for (word, value) in self.envelope.iter().zip(encode(envelope)) {
            word.store(value, Relaxed);
        }
    }

    #[inline(always)]
    fn words(&self) -> [u64; 5] {
        self.envelope.each_ref().map(|word| word.load(Relaxed))
    }
}

#[inline(always)]
fn encode(envelope: &Envelope) -> [u64; 5] {
    let Header { tag, signature } = envelope.header;
    let len_and_kind = (envelope.len as u32) << KIND_BITS | envelope.kind as u32;
    [tag.team, tag.call, signature, joined(tag.fragment, tag.lane), joined(tag.chunk, len_and_kind)]
}

#[inline(always)]
fn joined(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline(always)]
fn halves(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}
