//! NEON's registers, which every AArch64 processor has.

use std::arch::aarch64::uint8x16_t;
use std::arch::asm;
use std::mem::MaybeUninit;

/// Payload may hold padding, so it is never assumed to be initialised.
type Register = MaybeUninit<uint8x16_t>;

/// Returns `lanes` unchanged, but hides them from the optimiser.
#[inline(always)]
pub(crate) unsafe fn opaque<const WIDTH: usize, T: Copy>(mut lanes: T) -> T {
    // SAFETY: each register lies within `lanes`, and the assembly is empty.
    unsafe {
        asm!("", options(nomem, nostack, preserves_flags));
        for index in 0..size_of::<T>() / size_of::<Register>() {
            let at = (&raw mut lanes).cast::<uint8x16_t>().add(index);
            let mut value = at.read_unaligned();
            asm!("/* {0:v} */", inout(vreg) value, options(pure, nomem, nostack, preserves_flags));
            at.write_unaligned(value);
        }
    }
    lanes
}

/// Writes `block`, a multiple of 32 bytes, with the hint that it should not be cached.
///
/// Unlike x86's streaming stores, `stnp` is ordered like any other store, so a release store publishes it with no fence.
#[inline(always)]
pub(crate) unsafe fn stream<const WIDTH: usize, T: Copy>(to: *mut u8, block: T) {
    for offset in (0..size_of::<T>()).step_by(size_of::<[Register; 2]>()) {
        // SAFETY: the pair lies within the block, and the caller guarantees that `to` has room for that.
        unsafe {
            let [low, high] = (&raw const block).byte_add(offset).cast::<[Register; 2]>().read_unaligned();
            asm!(
                "stnp {low:q}, {high:q}, [{to}]",
                to = in(reg) to.add(offset),
                low = in(vreg) low,
                high = in(vreg) high,
                options(nostack, preserves_flags),
            );
        }
    }
}
