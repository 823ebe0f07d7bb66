//! C's `long double` on x86-64. Rust has no such type, so the arithmetic is x87 assembly.

use std::arch::asm;
use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Sub};

use crate::element::Real;

/// An 80-bit float in 16 bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Extended {
    mantissa: u64,
    sign_and_exponent: u16,
    padding: [u16; 3],
}

/// `asm!` that has the x87 stack to itself, and must leave it empty.
macro_rules! x87 {
    ($($body:tt)*) => {
        asm!(
            $($body)*
            out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
            out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
            options(nostack),
        )
    };
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $instruction:literal,)*) => {$(
        impl $trait for Extended {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, right: Self) -> Self {
                // SAFETY: this touches ten bytes of each operand, and pops both values that it pushes.
                unsafe {
                    x87!(
                        "fld tbyte ptr [{left}]",
                        "fld tbyte ptr [{right}]",
                        $instruction,
                        "fstp tbyte ptr [{left}]",
                        left = in(reg) &raw mut self,
                        right = in(reg) &raw const right,
                    );
                }
                self
            }
        }
    )*};
}
arithmetic! {
    Add add "faddp st(1), st",
    Sub sub "fsubp st(1), st",
    Mul mul "fmulp st(1), st",
    Div div "fdivp st(1), st",
}

impl Extended {
    const NAN: Self = Self::new(0x7fff, 0b11 << 62);

    const fn new(sign_and_exponent: u16, mantissa: u64) -> Self {
        Self { mantissa, sign_and_exponent, padding: [0; 3] }
    }

    /// Orders -0 below +0. `None` if either is a NaN, or an encoding that the processor rejects.
    #[inline(always)]
    fn compare(self, right: Self) -> Option<Ordering> {
        let (unordered, above, below): (u8, u8, u8);
        // SAFETY: this reads ten bytes of each operand, and pops both values that it pushes.
        unsafe {
            x87!(
                "fld tbyte ptr [{right}]",
                "fld tbyte ptr [{left}]",
                "fucomip st, st(1)",
                "fstp st(0)",
                "setp {unordered}",
                "seta {above}",
                "setb {below}",
                left = in(reg) &raw const self,
                right = in(reg) &raw const right,
                unordered = out(reg_byte) unordered,
                above = out(reg_byte) above,
                below = out(reg_byte) below,
            );
        }
        let by_sign = (right.sign_and_exponent >> 15).cmp(&(self.sign_and_exponent >> 15));
        (unordered == 0).then_some(above.cmp(&below).then(by_sign))
    }
}

impl Real for Extended {
    #[inline(always)]
    fn from_count(count: u32) -> Self {
        const BIAS: u16 = 16383;
        count
            .checked_ilog2()
            .map_or(Self::new(0, 0), |log| Self::new(BIAS + log as u16, u64::from(count) << (63 - log)))
    }

    #[inline(always)]
    fn canonical(self) -> Self {
        self.compare(self).map_or(Self::NAN, |_| Self::new(self.sign_and_exponent, self.mantissa))
    }

    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        self.compare(other).map_or(Self::NAN, |order| if order.is_lt() { other } else { self })
    }

    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        self.compare(other).map_or(Self::NAN, |order| if order.is_gt() { other } else { self })
    }
}
