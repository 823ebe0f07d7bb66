//! Buffers with gaps, which are packed and unpacked a chunk at a time as their data moves.

use allhands_kernels::Store;
use allhands_schedule::{Region, Slot};

/// Addresses from here on are no process's.
const FIRST_STAND_IN: usize = 1 << 62;
const STAND_IN_BYTES: usize = 1 << 61;

/// The data of a buffer with gaps, as if it lay back to back. It runs inside progress, and must not call the library.
pub trait Packing: Send {
    /// Fills `to` with the data from `offset` on.
    fn pack(&self, offset: usize, to: Region, store: Store);

    /// Writes `from` over the data from `offset` on.
    fn unpack(&self, offset: usize, from: Region, store: Store);

    /// The memory that holds the data from `offset` on, up to the next gap.
    fn run_at(&self, offset: usize) -> Region;
}

/// What an operation has in place of a buffer of `len` bytes that gets a [`Packing`].
///
/// # Safety
/// The call does not reduce, and its request gets that packing before it is posted.
pub unsafe fn stand_in(slot: Slot, len: usize) -> Region {
    let start = std::ptr::without_provenance(FIRST_STAND_IN + slot as usize * STAND_IN_BYTES);
    // SAFETY: with a packing, nothing touches these addresses.
    unsafe { Region::new(start, len.min(STAND_IN_BYTES)) }
}

/// The slot and the offset, if this is a part of a stand-in.
#[inline]
pub(crate) fn locate(region: Region) -> Option<(usize, usize)> {
    let place = region.address().checked_sub(FIRST_STAND_IN)?;
    Some((place / STAND_IN_BYTES, place % STAND_IN_BYTES))
}
