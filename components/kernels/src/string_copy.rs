//! The processor's own instruction for long copies.

use crate::sink::{BLOCK, Sink, Store};

/// The instruction takes some tens of cycles to start.
const MIN_BYTES: usize = 4 * BLOCK;

/// Whether a pass of `bytes` should write this sink with [`string_copy`].
#[inline(always)]
pub(crate) fn is_wanted(sink: Sink, bytes: usize) -> bool {
    cfg!(target_arch = "x86_64") && sink.store == Store::StringCopy && bytes >= MIN_BYTES
}

/// A later release store publishes the bytes, as it does ordinary ones.
///
/// # Safety
/// `from` must be readable and `to` writable for `bytes` bytes, and they must not overlap.
#[inline(always)]
pub(crate) unsafe fn string_copy(from: *const u8, to: *mut u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it touches only those bytes, going upwards, since the ABI keeps the direction flag clear.
    unsafe {
        std::arch::asm!(
            "rep movsb",
            inout("rsi") from => _,
            inout("rdi") to => _,
            inout("rcx") bytes => _,
            options(nostack, preserves_flags),
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the contract is the caller's.
    unsafe {
        from.copy_to_nonoverlapping(to, bytes);
    }
}
