//! How each datatype is loaded, accumulated and stored.

use std::ops::{Add, Div, Mul, Sub};

/// An element as it lies in memory: any bit pattern is valid, and there is no padding.
pub(crate) trait Element: Copy {
    /// The type in which a fold accumulates.
    type Wide: Copy;

    fn widen(self) -> Self::Wide;

    /// Turns every NaN into one and the same. Which payload arithmetic keeps depends on the order of an instruction's
    /// operands, and the compiler may choose that afresh in each loop.
    fn narrow(wide: Self::Wide) -> Self;

    fn divide(wide: Self::Wide, divisor: u32) -> Self::Wide;

    /// The processor must have the instruction set that `WIDTH` names.
    #[inline(always)]
    unsafe fn widen_all<const WIDTH: usize, const N: usize>(elements: [Self; N]) -> [Self::Wide; N] {
        map(elements, Self::widen)
    }

    /// The processor must have the instruction set that `WIDTH` names.
    #[inline(always)]
    unsafe fn narrow_all<const WIDTH: usize, const N: usize>(wide: [Self::Wide; N]) -> [Self; N] {
        map(wide, Self::narrow)
    }
}

/// Unlike `array::map`, this is certain to be inlined, and so to use its caller's instruction set.
#[inline(always)]
pub(crate) fn map<A: Copy, B: Copy, const N: usize>(from: [A; N], convert: impl Fn(A) -> B) -> [B; N] {
    let mut to = [convert(from[0]); N];
    for lane in 0..N {
        to[lane] = convert(from[lane]);
    }
    to
}

macro_rules! integer_elements {
    ($($integer:ty)*) => {$(
        impl Element for $integer {
            type Wide = Self;

            #[inline(always)]
            fn widen(self) -> Self {
                self
            }

            #[inline(always)]
            fn narrow(wide: Self) -> Self {
                wide
            }

            /// Integers have no average.
            #[inline(always)]
            fn divide(wide: Self, _: u32) -> Self {
                wide
            }
        }
    )*};
}
integer_elements!(i8 i16 i32 i64 i128 u8 u16 u32 u64 u128);

/// A floating-point type that the processor computes in.
pub(crate) trait Real:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    fn from_count(count: u32) -> Self;
    /// The same number, or the positive quiet NaN without payload in place of any NaN.
    fn canonical(self) -> Self;
    /// IEEE 754-2019 `maximum`.
    fn greater(self, other: Self) -> Self;
    /// IEEE 754-2019 `minimum`.
    fn lesser(self, other: Self) -> Self;
}

// Comparing both ways round gives the same value twice, except for two zeros or a NaN, where it gives each operand
// once. Merging the bits then settles the sign of zero without a branch.
macro_rules! native_reals {
    ($($float:ty, $quiet_nan:literal;)*) => {$(
        impl Real for $float {
            #[inline(always)]
            fn from_count(count: u32) -> Self {
                count as Self
            }

            #[inline(always)]
            fn canonical(self) -> Self {
                Self::from_bits(if self.is_nan() { $quiet_nan } else { self.to_bits() })
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                -(-self).lesser(-other)
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                let one_way = if self < other { self } else { other };
                let other_way = if other < self { other } else { self };
                Self::from_bits(one_way.to_bits() | other_way.to_bits())
            }
        }
    )*};
}
native_reals! {
    f32, 0x7fc0_0000;
    f64, 0x7ff8_0000_0000_0000;
}

impl<R: Real> Element for R {
    type Wide = Self;

    #[inline(always)]
    fn widen(self) -> Self {
        self
    }

    #[inline(always)]
    fn narrow(wide: Self) -> Self {
        wide.canonical()
    }

    #[inline(always)]
    fn divide(wide: Self, divisor: u32) -> Self {
        wide / Self::from_count(divisor)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Complex<R> {
    pub re: R,
    pub im: R,
}

impl<R: Real> Element for Complex<R> {
    type Wide = Self;

    #[inline(always)]
    fn widen(self) -> Self {
        self
    }

    #[inline(always)]
    fn narrow(wide: Self) -> Self {
        Self { re: wide.re.canonical(), im: wide.im.canonical() }
    }

    #[inline(always)]
    fn divide(wide: Self, divisor: u32) -> Self {
        Self { re: R::divide(wide.re, divisor), im: R::divide(wide.im, divisor) }
    }
}
