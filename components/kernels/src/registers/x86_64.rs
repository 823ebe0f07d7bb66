//! The registers of SSE, AVX2 and AVX-512.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use crate::isa::{AVX2, AVX512};

/// Returns `lanes` unchanged, but hides them from the optimiser. The processor must have the registers.
#[inline(always)]
pub(crate) unsafe fn opaque<const WIDTH: usize, T: Copy>(mut lanes: T) -> T {
    // SAFETY: the caller has checked for the registers, each lies within `lanes`, and the assembly is empty.
    unsafe {
        asm!("", options(nomem, nostack, preserves_flags));
        for index in 0..size_of::<T>() / WIDTH {
            let register = (&raw mut lanes).byte_add(index * WIDTH);
            match WIDTH {
                AVX2 => opaque_ymm(register.cast()),
                AVX512 => opaque_zmm(register.cast()),
                _ => {}
            }
        }
    }
    lanes
}

#[inline]
#[target_feature(enable = "avx2")]
unsafe fn opaque_ymm(at: *mut __m256i) {
    // SAFETY: `opaque` passes a register's worth of its own bytes.
    unsafe {
        let mut value = at.read_unaligned();
        asm!("/* {0} */", inout(ymm_reg) value, options(pure, nomem, nostack, preserves_flags));
        at.write_unaligned(value);
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn opaque_zmm(at: *mut __m512i) {
    // SAFETY: `opaque` passes a register's worth of its own bytes.
    unsafe {
        let mut value = at.read_unaligned();
        asm!("/* {0} */", inout(zmm_reg) value, options(pure, nomem, nostack, preserves_flags));
        at.write_unaligned(value);
    }
}

/// Writes `block`, a multiple of 32 bytes, past the cache. `to` must be aligned to 16 bytes, and a fence must follow.
///
/// Each store is 16 bytes. The processor merges them into whole lines, and they need no more alignment than `malloc`
/// gives, so two sinks may be aligned differently.
#[inline(always)]
pub(crate) unsafe fn stream<const WIDTH: usize, T: Copy>(to: *mut u8, block: T) {
    for offset in (0..size_of::<T>()).step_by(WIDTH.min(AVX2)) {
        // SAFETY: the part lies within the block, and the rest is the caller's contract.
        unsafe {
            let to = to.add(offset);
            let part = (&raw const block).byte_add(offset);
            if WIDTH >= AVX2 {
                stream_ymm(to, part.cast());
            } else {
                let part = part.cast::<MaybeUninit<__m128i>>().read_unaligned();
                asm!("movntdq [{}], {}", in(reg) to, in(xmm_reg) part, options(nostack, preserves_flags));
            }
        }
    }
}

/// `_mm_stream_si128` will not do: it always has the SSE encoding, which stalls Intel processors amid AVX code.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn stream_ymm(to: *mut u8, part: *const MaybeUninit<__m256i>) {
    // SAFETY: `stream` passes 32 bytes to read, and as many aligned ones to write.
    unsafe {
        asm!(
            "vmovntdq [{to}], {part:x}",
            "vextracti128 {upper}, {part}, 1",
            "vmovntdq [{to} + 16], {upper}",
            to = in(reg) to,
            part = in(ymm_reg) part.read_unaligned(),
            upper = out(xmm_reg) _,
            options(nostack, preserves_flags),
        );
    }
}
