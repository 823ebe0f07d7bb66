//! How plans name memory, so that one plan serves any buffers.

/// One of the three buffers of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    /// The caller's input.
    Src,
    /// The caller's output, and the input too of an in-place call.
    Dst,
    /// Memory that the schedule owns.
    Scratch,
}

/// A range of bytes in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The buffer.
    pub slot: Slot,
    /// The first byte.
    pub offset: usize,
    /// The number of bytes.
    pub len: usize,
}

impl Span {
    /// No bytes. Tasks on an empty span are dropped.
    pub const EMPTY: Self = Self::new(Slot::Scratch, 0, 0);

    /// `len` bytes at `offset` in `slot`.
    pub const fn new(slot: Slot, offset: usize, len: usize) -> Self {
        Self { slot, offset, len }
    }

    /// `len` bytes, starting `offset` bytes into this span.
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len, "{offset}+{len} lies outside {self:?}");
        Self::new(self.slot, self.offset + offset, len)
    }

    /// One past the last byte.
    pub const fn end(self) -> usize {
        self.offset + self.len
    }
}
