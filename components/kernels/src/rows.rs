//! Copying rows that lie at a fixed distance from each other.

use crate::copy::Transfer;
use crate::isa::{Isa, Loop, compiled_for};
use crate::sink::{BLOCK, Sink, Sinks, Store};

/// The ends of a row get ordinary stores, which would spoil the streaming of a shorter one.
const MIN_STREAMED_BYTES: usize = 1 << 10;

/// A copy of `count` rows of `len` bytes. A stride leads from the start of one row to that of the next.
#[derive(Clone, Copy)]
#[expect(missing_docs)]
pub struct RowCopy {
    pub from: *const u8,
    pub from_stride: isize,
    pub to: Sink,
    pub to_stride: isize,
    pub len: usize,
    pub count: usize,
}

impl RowCopy {
    /// Carries it out.
    ///
    /// # Safety
    /// All rows are valid, and none that is read overlaps one that is written.
    #[inline]
    pub unsafe fn run(mut self) {
        if self.len < MIN_STREAMED_BYTES {
            if self.len > 2 * BLOCK {
                // SAFETY: the caller's promise.
                return unsafe { self.copy_unaligned() };
            }
            self.to.store = Store::Cached;
        }
        // SAFETY: the processor has this instruction set, and the rest is the caller's promise.
        unsafe { compiled_for::<Self>(Isa::best())(&self, 0, self.len) }
    }

    /// In a row of a few blocks, our loop's aligned stores save less than its overlapping ends cost.
    unsafe fn copy_unaligned(self) {
        for row in 0..self.count as isize {
            let to = self.to.at.wrapping_offset(row * self.to_stride);
            // SAFETY: the promise to `run`.
            unsafe { to.copy_from_nonoverlapping(self.from.wrapping_offset(row * self.from_stride), self.len) };
        }
    }

    #[inline(always)]
    unsafe fn copy_each<const WIDTH: usize>(self, start: usize, end: usize) {
        for row in 0..self.count as isize {
            let first = Sink { at: self.to.at.wrapping_offset(row * self.to_stride), ..self.to };
            let from = self.from.wrapping_offset(row * self.from_stride);
            // SAFETY: the promise to `run`, whose loop fences.
            unsafe { Transfer { from, sinks: Sinks { first, second: None } }.any::<WIDTH>(start, end) };
        }
    }
}

impl Loop for RowCopy {
    type Operands<'a> = Self;

    #[inline(always)]
    unsafe fn run<const WIDTH: usize>(rows: &Self, start: usize, end: usize) {
        // SAFETY: the contract is the caller's. A constant length makes the copy of a scalar one move.
        unsafe {
            match (start, end) {
                (0, 4) => rows.copy_each::<WIDTH>(0, 4),
                (0, 8) => rows.copy_each::<WIDTH>(0, 8),
                (0, 16) => rows.copy_each::<WIDTH>(0, 16),
                _ => rows.copy_each::<WIDTH>(start, end),
            }
        }
        Sinks { first: rows.to, second: None }.fence();
    }
}
