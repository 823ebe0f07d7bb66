//! Copying to one or two destinations.

use std::mem::MaybeUninit;

use crate::isa::{Isa, Loop, compiled_for};
use crate::sink::{BLOCK, LINE, Sink, Sinks};
use crate::string_copy::{self, string_copy};

/// A longer copy waits for the outer caches in any case, and their prefetchers do better going forwards.
const MAX_BACKWARD_BYTES: usize = 64 << 10;

/// Payload may hold padding, so it is never assumed to be initialised.
type Block = MaybeUninit<[u8; BLOCK]>;

/// Copies `bytes` bytes to one or two sinks in one pass.
///
/// # Safety
///
/// `from` must be readable and the sinks writable for `bytes` bytes. They must not overlap, except that `first.at` may
/// equal `from`.
#[inline]
pub unsafe fn copy(from: *const u8, first: Sink, second: Option<Sink>, bytes: usize) {
    // SAFETY: the contract is the caller's.
    unsafe {
        if bytes <= LINE {
            Transfer { from, sinks: Sinks { first, second } }.tiny(0, bytes);
        } else {
            copy_long(from, first, second, bytes);
        }
    }
}

#[inline(never)]
unsafe fn copy_long(from: *const u8, first: Sink, second: Option<Sink>, bytes: usize) {
    // SAFETY: the processor has this instruction set, and the rest is the contract of `copy`.
    unsafe { copy_with(Isa::best(), from, first, second, bytes) }
}

/// [`copy`] with an instruction set that the processor must have.
#[inline(always)]
pub(crate) unsafe fn copy_with(isa: Isa, from: *const u8, first: Sink, second: Option<Sink>, bytes: usize) {
    let sinks = match second {
        _ if from != first.at => Sinks { first, second },
        Some(second) => Sinks { first: second, second: None },
        None => return,
    };
    let last = sinks.second.unwrap_or(sinks.first);
    // SAFETY: the contract is the caller's, and no sink overlaps the source any more.
    unsafe {
        let copy_in_loop = |sinks| compiled_for::<Transfer>(isa)(&Transfer { from, sinks }, 0, bytes);
        let takes_string = |sink| string_copy::is_wanted(sink, bytes) && !is_slightly_ahead(sink, from);
        if !takes_string(last) {
            return copy_in_loop(sinks);
        }
        string_copy(from, last.at, bytes);
        match sinks.second {
            Some(_) if takes_string(sinks.first) => string_copy(from, sinks.first.at, bytes),
            Some(_) => copy_in_loop(Sinks { second: None, ..sinks }),
            None => {}
        }
    }
}

/// On x86-64, a load waits for a recent store that has the same address modulo 4096. Going forwards, every load would
/// do so when a sink is slightly ahead of the source. Going backwards, none does.
#[inline(always)]
fn is_slightly_ahead(sink: Sink, from: *const u8) -> bool {
    cfg!(target_arch = "x86_64") && (1..=4 * BLOCK).contains(&(sink.at.addr().wrapping_sub(from.addr()) % 4096))
}

/// A copy. Its methods take ranges that must lie within all of its buffers.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub from: *const u8,
    pub sinks: Sinks,
}

impl Loop for Transfer {
    type Operands<'a> = Self;

    #[inline(always)]
    unsafe fn run<const WIDTH: usize>(operands: &Self, start: usize, end: usize) {
        // SAFETY: the contract is the caller's.
        unsafe { operands.any::<WIDTH>(start, end) };
        if end - start > 2 * BLOCK {
            operands.sinks.fence();
        }
    }
}

impl Transfer {
    /// Copies a range of any length. A fence must follow one of more than two blocks.
    #[inline(always)]
    pub unsafe fn any<const WIDTH: usize>(self, start: usize, end: usize) {
        // SAFETY: the three parts divide `start..end`.
        unsafe {
            if end - start <= 2 * BLOCK {
                return self.short(start, end);
            }
            let body = start + self.sinks.head();
            let tail = end - (end - body) % BLOCK;
            self.tiny(start, body);
            self.blocks::<WIDTH>(body, tail);
            self.short(tail, end);
        }
    }

    /// Copies at most a line.
    #[inline(always)]
    unsafe fn tiny(self, start: usize, end: usize) {
        // SAFETY: each range is one to two times as long as its piece.
        unsafe {
            match end - start {
                32.. => self.both_ends::<32>(start, end),
                16.. => self.both_ends::<16>(start, end),
                8.. => self.both_ends::<8>(start, end),
                4.. => self.both_ends::<4>(start, end),
                2.. => self.both_ends::<2>(start, end),
                1 => self.piece::<1>(start),
                0 => {}
            }
        }
    }

    /// Copies at most two blocks.
    #[inline(always)]
    unsafe fn short(self, start: usize, end: usize) {
        // SAFETY: each range is one to two times as long as its piece, or shorter than a line.
        unsafe {
            match end - start {
                BLOCK.. => self.both_ends::<BLOCK>(start, end),
                LINE.. => self.both_ends::<LINE>(start, end),
                _ => self.tiny(start, end),
            }
        }
    }

    /// Copies `N..=2 * N` bytes as two pieces that may overlap.
    #[inline(always)]
    unsafe fn both_ends<const N: usize>(self, start: usize, end: usize) {
        // SAFETY: both pieces lie in the range.
        unsafe {
            self.piece::<N>(start);
            self.piece::<N>(end - N);
        }
    }

    /// Copies a whole number of blocks.
    #[inline(always)]
    unsafe fn blocks<const WIDTH: usize>(self, start: usize, end: usize) {
        let goes_backwards = end - start <= MAX_BACKWARD_BYTES && self.aliases();
        let mut offset = if goes_backwards { end - BLOCK } else { start };
        let step = if goes_backwards { BLOCK.wrapping_neg() } else { BLOCK };
        for _ in 0..(end - start) / BLOCK {
            // SAFETY: the block lies in the range, and the caller of `any` fences it.
            unsafe { self.sinks.write_block::<WIDTH, _>(offset, self.from.add(offset).cast::<Block>().read()) };
            offset = offset.wrapping_add(step);
        }
    }

    #[inline(always)]
    fn aliases(self) -> bool {
        let ahead = |sink: Sink| is_slightly_ahead(sink, self.from);
        ahead(self.sinks.first) || self.sinks.second.is_some_and(ahead)
    }

    /// A move of constant size compiles to a few loads and stores, not to a call.
    #[inline(always)]
    unsafe fn piece<const N: usize>(self, offset: usize) {
        // SAFETY: the caller keeps the piece within the buffers, and `copy_to` allows overlap.
        unsafe {
            self.from.add(offset).copy_to(self.sinks.first.at.add(offset), N);
            if let Some(second) = self.sinks.second {
                self.from.add(offset).copy_to(second.at.add(offset), N);
            }
        }
    }
}
