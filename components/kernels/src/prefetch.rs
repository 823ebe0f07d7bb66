//! A hint to the cache.

/// Starts to take the line at `at` from the cores that have read it, so that a later store need not wait for that. It
/// never faults, whatever the address.
#[inline(always)]
pub fn prefetch_for_write(at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses no memory, and processors without this one treat it as doing nothing.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
    }
    let _ = at;
}
