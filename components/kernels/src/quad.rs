//! C's `long double` on AArch64. Stable Rust has no such type, so the arithmetic calls the routines that C compilers do.

use std::arch::aarch64::uint8x16_t;
use std::arch::asm;
use std::mem::transmute;
use std::ops::{Add, Div, Mul, Sub};

use crate::element::Real;

/// IEEE 754 binary128.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Quad(u128);

const FRACTION_BITS: u32 = 112;
const SIGN: u128 = 1 << 127;
const INFINITY: u128 = 0x7fff << FRACTION_BITS;

// The routines take and return vector registers, which a declaration in stable Rust cannot say.
macro_rules! arithmetic {
    ($($trait:ident $method:ident $routine:ident,)*) => {$(
        impl $trait for Quad {
            type Output = Self;

            #[inline(always)]
            fn $method(self, right: Self) -> Self {
                unsafe extern "C" {
                    fn $routine();
                }
                // SAFETY: this is a C call of `long double (long double, long double)`, and any bits are valid in both
                // types.
                unsafe {
                    let mut value = transmute::<Self, uint8x16_t>(self);
                    asm!(
                        "bl {routine}",
                        routine = sym $routine,
                        inout("v0") value,
                        in("v1") transmute::<Self, uint8x16_t>(right),
                        clobber_abi("C"),
                    );
                    transmute::<uint8x16_t, Self>(value)
                }
            }
        }
    )*};
}
arithmetic! {
    Add add __addtf3,
    Sub sub __subtf3,
    Mul mul __multf3,
    Div div __divtf3,
}

impl Quad {
    const NAN: Self = Self(INFINITY | 1 << (FRACTION_BITS - 1));

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.0 & !SIGN > INFINITY
    }

    /// An integer that sorts as the numbers do, with -0 below +0.
    #[inline(always)]
    fn sort_key(&self) -> u128 {
        if self.0 & SIGN == 0 { self.0 | SIGN } else { !self.0 }
    }
}

impl Real for Quad {
    #[inline(always)]
    fn from_count(count: u32) -> Self {
        const BIAS: u32 = 16383;
        let Some(log) = count.checked_ilog2() else { return Self(0) };
        let fraction = u128::from(count - (1 << log)) << (FRACTION_BITS - log);
        Self(u128::from(BIAS + log) << FRACTION_BITS | fraction)
    }

    #[inline(always)]
    fn canonical(self) -> Self {
        if self.is_nan() { Self::NAN } else { self }
    }

    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        if self.is_nan() || other.is_nan() { Self::NAN } else { std::cmp::max_by_key(self, other, Self::sort_key) }
    }

    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        if self.is_nan() || other.is_nan() { Self::NAN } else { std::cmp::min_by_key(self, other, Self::sort_key) }
    }
}
