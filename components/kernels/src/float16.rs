//! The two 16-bit floating-point formats. Both accumulate in `f32` and round once, to nearest even.

#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
use crate::element::map;
use crate::element::{Element, Real};
#[cfg(target_arch = "x86_64")]
use crate::isa::AVX2;

/// IEEE 754 binary16.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Half(u16);

/// The mantissa bits that binary32 has beyond binary16's.
const EXTRA_BITS: u32 = 13;
/// The difference between the two exponent biases, in the place of binary32's exponent.
const REBIAS: u32 = (127 - 15) << 23;

impl Element for Half {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        let sign = u32::from(self.0 & 0x8000) << 16;
        let magnitude = u32::from(self.0 & 0x7fff);
        let wide = match magnitude {
            // Subnormals count steps of 2^-24, and so does the mantissa of 0.5.
            ..0x0400 => (f32::from_bits(0.5f32.to_bits() | magnitude) - 0.5).to_bits(),
            0x0400..0x7c00 => (magnitude << EXTRA_BITS) + REBIAS,
            _ => (magnitude << EXTRA_BITS) | f32::INFINITY.to_bits(),
        };
        f32::from_bits(sign | wide)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        const SMALLEST_NORMAL: f32 = 1.0 / 16384.0;
        let sign = (wide.to_bits() >> 16) & 0x8000;
        let magnitude = wide.abs();
        let bits = if wide.is_nan() {
            0x7e00
        } else if magnitude < SMALLEST_NORMAL {
            sign | ((magnitude + 0.5).to_bits() - 0.5f32.to_bits())
        } else {
            sign | round_off(magnitude.to_bits() - REBIAS, EXTRA_BITS).min(0x7c00)
        };
        Self(bits as u16)
    }

    #[inline(always)]
    fn divide(wide: f32, divisor: u32) -> f32 {
        f32::divide(wide, divisor)
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn widen_all<const WIDTH: usize, const N: usize>(elements: [Self; N]) -> [f32; N] {
        use std::arch::x86_64::{_mm_loadu_si128, _mm256_cvtph_ps, _mm256_storeu_ps};
        if WIDTH < AVX2 || !N.is_multiple_of(8) {
            return map(elements, Self::widen);
        }
        let mut wide = [0.0; N];
        for (from, to) in elements.as_chunks::<8>().0.iter().zip(wide.as_chunks_mut::<8>().0) {
            // SAFETY: this `WIDTH` promises F16C, and each chunk is one vector.
            unsafe { _mm256_storeu_ps(to.as_mut_ptr(), _mm256_cvtph_ps(_mm_loadu_si128(from.as_ptr().cast()))) }
        }
        wide
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn narrow_all<const WIDTH: usize, const N: usize>(wide: [f32; N]) -> [Self; N] {
        use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm_storeu_si128, _mm256_cvtps_ph, _mm256_loadu_ps};
        if WIDTH < AVX2 || !N.is_multiple_of(8) {
            return map(wide, Self::narrow);
        }
        let wide = map(wide, f32::canonical);
        let mut elements = [Self(0); N];
        for (from, to) in wide.as_chunks::<8>().0.iter().zip(elements.as_chunks_mut::<8>().0) {
            // SAFETY: this `WIDTH` promises F16C, and each chunk is one vector.
            unsafe {
                let rounded = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(from.as_ptr()));
                _mm_storeu_si128(to.as_mut_ptr().cast(), rounded);
            }
        }
        elements
    }

    // NEON's conversions are assembly because their intrinsics are not stable in Rust 1.89.
    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    unsafe fn widen_all<const WIDTH: usize, const N: usize>(elements: [Self; N]) -> [f32; N] {
        use std::arch::aarch64::{vld1q_u16, vst1q_f32};
        if !N.is_multiple_of(8) {
            return map(elements, Self::widen);
        }
        let mut wide = [0.0; N];
        for (from, to) in elements.as_chunks::<8>().0.iter().zip(wide.as_chunks_mut::<8>().0) {
            // SAFETY: a chunk is one vector of halves or two of floats, and the assembly touches only its operands.
            unsafe {
                let low;
                let high;
                std::arch::asm!(
                    "fcvtl {low:v}.4s, {halves:v}.4h",
                    "fcvtl2 {high:v}.4s, {halves:v}.8h",
                    halves = in(vreg) vld1q_u16(from.as_ptr().cast()),
                    low = out(vreg) low,
                    high = lateout(vreg) high,
                    options(pure, nomem, nostack),
                );
                vst1q_f32(to.as_mut_ptr(), low);
                vst1q_f32(to.as_mut_ptr().add(4), high);
            }
        }
        wide
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    unsafe fn narrow_all<const WIDTH: usize, const N: usize>(wide: [f32; N]) -> [Self; N] {
        use std::arch::aarch64::{vld1q_f32, vst1q_u16};
        if !N.is_multiple_of(8) {
            return map(wide, Self::narrow);
        }
        let wide = map(wide, f32::canonical);
        let mut elements = [Self(0); N];
        for (from, to) in wide.as_chunks::<8>().0.iter().zip(elements.as_chunks_mut::<8>().0) {
            // SAFETY: a chunk is two vectors of floats or one of halves, and the assembly touches only its operands.
            unsafe {
                let halves;
                std::arch::asm!(
                    "fcvtn {halves:v}.4h, {low:v}.4s",
                    "fcvtn2 {halves:v}.8h, {high:v}.4s",
                    low = in(vreg) vld1q_f32(from.as_ptr()),
                    high = in(vreg) vld1q_f32(from.as_ptr().add(4)),
                    halves = out(vreg) halves,
                    options(pure, nomem, nostack),
                );
                vst1q_u16(to.as_mut_ptr().cast(), halves);
            }
        }
        elements
    }
}

/// The upper half of a binary32.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Bfloat(u16);

impl Element for Bfloat {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        Self(round_off(wide.canonical().to_bits(), 16) as u16)
    }

    #[inline(always)]
    fn divide(wide: f32, divisor: u32) -> f32 {
        f32::divide(wide, divisor)
    }
}

/// Drops the low `count` bits, rounding to nearest even. A carry out of the mantissa rightly raises the exponent.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    let odd = (bits >> count) & 1;
    (bits + (1 << (count - 1)) - 1 + odd) >> count
}
