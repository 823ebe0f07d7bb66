//! Real memory, as a schedule passes it around without touching it.

use crate::{Slot, Span};

/// A range of memory whose owner has vouched for it. Parts are bounds-checked, so no plan can reach outside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    address: usize,
    len: usize,
}

impl Region {
    /// `len` bytes at `start`.
    ///
    /// # Safety
    /// For as long as a schedule or a pending operation has the region, the bytes that it names must be readable,
    /// writable if they are an output, and not changed by anything else.
    #[inline]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { address: start.expose_provenance(), len }
    }

    /// The first byte.
    #[inline]
    pub fn start(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// The address of the first byte.
    #[inline]
    pub fn address(self) -> usize {
        self.address
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// `len` bytes, starting `offset` bytes into this region.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset.checked_add(len).is_some_and(|end| end <= self.len), "a task reached outside its buffer");
        Self { address: self.address + offset, len }
    }

    /// Everything from `offset` on; empty if that lies past the end.
    #[inline]
    pub fn skip(self, offset: usize) -> Self {
        let offset = offset.min(self.len);
        Self { address: self.address + offset, len: self.len - offset }
    }
}

/// The memory behind each [`Slot`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Buffers([Region; 3]);

impl Buffers {
    /// Binds the slots. Distinct slots must not share bytes that a plan writes.
    #[inline]
    pub fn new(src: Region, dst: Region, scratch: Region) -> Self {
        Self([src, dst, scratch])
    }

    /// The memory behind one slot.
    #[inline]
    pub fn slot(&self, slot: Slot) -> Region {
        self.0[slot as usize]
    }

    /// `len` bytes at `offset` in a slot.
    #[inline(always)]
    pub fn part(&self, slot: Slot, offset: usize, len: usize) -> Region {
        self.slot(slot).part(offset, len)
    }

    /// `len` bytes, starting `skip` bytes into `span`.
    #[inline]
    pub(crate) fn locate(&self, span: Span, skip: usize, len: usize) -> Region {
        self.part(span.slot, span.offset + skip, len)
    }

    /// The view of one fragment, which starts further into each buffer.
    #[inline]
    pub(crate) fn shifted(&self, data: usize, scratch: usize) -> Self {
        Self([self.0[0].skip(data), self.0[1].skip(data), self.0[2].skip(scratch)])
    }
}
