//! The operations, on one pair of values.

use crate::element::{Complex, Real};

/// An operation on accumulators of type `T`.
pub(crate) trait Combine<T> {
    fn combine(left: T, right: T) -> T;
}

pub(crate) struct Sum;
pub(crate) struct Prod;
pub(crate) struct Max;
pub(crate) struct Min;
pub(crate) struct Land;
pub(crate) struct Lor;
pub(crate) struct Lxor;
pub(crate) struct Band;
pub(crate) struct Bor;
pub(crate) struct Bxor;

macro_rules! define {
    ($op:ident for $($type:ty),+ => |$left:ident, $right:ident| $result:expr) => {$(
        impl Combine<$type> for $op {
            #[inline(always)]
            fn combine($left: $type, $right: $type) -> $type {
                $result
            }
        }
    )+};
    ($op:ident over any $real:ident in $type:ty => |$left:ident, $right:ident| $result:expr) => {
        impl<$real: Real> Combine<$type> for $op {
            #[inline(always)]
            fn combine($left: $type, $right: $type) -> $type {
                $result
            }
        }
    };
}

// Only ordering depends on an integer's sign, and bitwise operations do not even depend on its width.
define!(Sum for u8, u16, u32, u64, u128 => |a, b| a.wrapping_add(b));
define!(Prod for u8, u16, u32, u64, u128 => |a, b| a.wrapping_mul(b));
define!(Max for u8, u16, u32, u64, u128, i8, i16, i32, i64, i128 => |a, b| a.max(b));
define!(Min for u8, u16, u32, u64, u128, i8, i16, i32, i64, i128 => |a, b| a.min(b));
define!(Land for u8, u16, u32, u64, u128 => |a, b| ((a != 0) & (b != 0)).into());
define!(Lor for u8, u16, u32, u64, u128 => |a, b| ((a != 0) | (b != 0)).into());
define!(Lxor for u8, u16, u32, u64, u128 => |a, b| ((a != 0) ^ (b != 0)).into());
define!(Band for u8, u64 => |a, b| a & b);
define!(Bor for u8, u64 => |a, b| a | b);
define!(Bxor for u8, u64 => |a, b| a ^ b);

define!(Sum over any R in R => |a, b| a + b);
define!(Prod over any R in R => |a, b| a * b);
define!(Max over any R in R => |a, b| a.greater(b));
define!(Min over any R in R => |a, b| a.lesser(b));
define!(Prod over any R in Complex<R> => |a, b| Complex { re: a.re * b.re - a.im * b.im, im: a.re * b.im + a.im * b.re });
