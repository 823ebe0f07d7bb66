//! Which loops serve which datatype and operation.

use crate::combine::{Band, Bor, Bxor, Land, Lor, Lxor, Max, Min, Prod, Sum};
use crate::element::Complex;
#[cfg(target_arch = "x86_64")]
use crate::extended::Extended as LongDouble;
use crate::float16::{Bfloat, Half};
use crate::fold::{Blocks, Fold, edge, pair};
use crate::isa::{Isa, baseline, compiled_for};
use crate::located::{Located, Maxloc, Minloc};
use crate::names::{Datatype, Op};
#[cfg(target_arch = "aarch64")]
use crate::quad::Quad as LongDouble;
use crate::sink::{BLOCK, Sink, Sinks, Store};
use crate::string_copy;

/// Folds a range of bytes.
type Kernel = unsafe fn(&Fold<'_>, usize, usize);

/// The length from which aligning the stores repays folding a few elements singly.
const ALIGN_FROM: usize = 16 * BLOCK;

/// A reduction of one datatype with one operation.
#[derive(Clone, Copy, Debug)]
pub struct Reducer {
    pair: unsafe fn(*const u8, *const u8, *mut u8, usize),
    edge: Kernel,
    blocks: Kernel,
    element_size: usize,
}

/// The reducer for an element and an operation. Without an instruction set only the baseline is compiled, which keeps
/// the rare types from tripling the code.
macro_rules! reducer {
    ($element:ty, $op:ty) => {
        reducer!(@with $element, $op, baseline::<Blocks<$element, $op, { BLOCK / size_of::<$element>() }>>)
    };
    ($element:ty, $op:ty, $isa:expr) => {
        reducer!(@with $element, $op, compiled_for::<Blocks<$element, $op, { BLOCK / size_of::<$element>() }>>($isa))
    };
    (@with $element:ty, $op:ty, $blocks:expr) => {
        Some(Reducer {
            pair: pair::<$element, $op, { 16usize.div_ceil(size_of::<$element>()) }>,
            edge: edge::<$element, $op, { 16usize.div_ceil(size_of::<$element>()) }>,
            blocks: $blocks,
            element_size: size_of::<$element>(),
        })
    };
}

/// Bitwise operations take blocks as words, which vectorise better, and edges as bytes.
macro_rules! bitwise {
    ($op:ty $(, $isa:expr)?) => {
        reducer!(@with u8, $op, reducer!(u64, $op $(, $isa)?)?.blocks)
    };
}

macro_rules! integer {
    ($op:expr, $element:ty, $unsigned:ty $(, $isa:expr)?) => {
        match $op {
            Op::Sum => reducer!($unsigned, Sum $(, $isa)?),
            Op::Prod => reducer!($unsigned, Prod $(, $isa)?),
            Op::Max => reducer!($element, Max $(, $isa)?),
            Op::Min => reducer!($element, Min $(, $isa)?),
            Op::Land => reducer!($unsigned, Land $(, $isa)?),
            Op::Lor => reducer!($unsigned, Lor $(, $isa)?),
            Op::Lxor => reducer!($unsigned, Lxor $(, $isa)?),
            Op::Band => bitwise!(Band $(, $isa)?),
            Op::Bor => bitwise!(Bor $(, $isa)?),
            Op::Bxor => bitwise!(Bxor $(, $isa)?),
            Op::Maxloc | Op::Minloc | Op::Avg => None,
        }
    };
}

macro_rules! real {
    ($op:expr, $element:ty $(, $isa:expr)?) => {
        match $op {
            Op::Sum | Op::Avg => reducer!($element, Sum $(, $isa)?),
            Op::Prod => reducer!($element, Prod $(, $isa)?),
            Op::Max => reducer!($element, Max $(, $isa)?),
            Op::Min => reducer!($element, Min $(, $isa)?),
            _ => None,
        }
    };
}

macro_rules! complex {
    ($op:expr, $part:ty $(, $isa:expr)?) => {
        match $op {
            Op::Sum | Op::Avg => reducer!($part, Sum $(, $isa)?),
            Op::Prod => reducer!(Complex<$part>, Prod),
            _ => None,
        }
    };
}

macro_rules! located {
    ($op:expr, $value:ty) => {
        match $op {
            Op::Minloc => reducer!(Located<$value>, Minloc),
            Op::Maxloc => reducer!(Located<$value>, Maxloc),
            _ => None,
        }
    };
}

impl Reducer {
    /// The reducer for a pair, or `None` if the pair is undefined.
    ///
    /// Integers take `Sum` to `Bxor`, real floats `Sum`, `Prod`, `Max`, `Min` and `Avg`, and complex ones `Sum`, `Prod`
    /// and `Avg`. `Float128` and `Float128Complex` are defined on x86-64 and AArch64 only.
    pub fn new(datatype: Datatype, op: Op) -> Option<Self> {
        Self::with(Isa::best(), datatype, op)
    }

    /// The reducer for [values with locations](crate::LOCATED_BYTES): `Minloc` or `Maxloc` of real numbers of up to 8 bytes.
    pub fn of_located(value: Datatype, op: Op) -> Option<Self> {
        match value {
            Datatype::Int8 => located!(op, i8),
            Datatype::Int16 => located!(op, i16),
            Datatype::Int32 => located!(op, i32),
            Datatype::Int64 => located!(op, i64),
            Datatype::Uint8 => located!(op, u8),
            Datatype::Uint16 => located!(op, u16),
            Datatype::Uint32 => located!(op, u32),
            Datatype::Uint64 => located!(op, u64),
            Datatype::Float16 => located!(op, Half),
            Datatype::Float32 => located!(op, f32),
            Datatype::Float64 => located!(op, f64),
            Datatype::Bfloat16 => located!(op, Bfloat),
            _ => None,
        }
    }

    /// The reducer for bytes that are 0 or 1: the logical and the bitwise operations, `Min` and `Max`.
    pub fn of_bools(op: Op) -> Option<Self> {
        Self::new(Datatype::Uint8, op).filter(|_| !matches!(op, Op::Sum | Op::Prod))
    }

    /// Folding with the result needs a processor that has `isa`.
    pub(crate) fn with(isa: Isa, datatype: Datatype, op: Op) -> Option<Self> {
        match datatype {
            Datatype::Int8 => integer!(op, i8, u8),
            Datatype::Int16 => integer!(op, i16, u16),
            Datatype::Int32 => integer!(op, i32, u32, isa),
            Datatype::Int64 => integer!(op, i64, u64, isa),
            Datatype::Int128 => integer!(op, i128, u128),
            Datatype::Uint8 => integer!(op, u8, u8),
            Datatype::Uint16 => integer!(op, u16, u16),
            Datatype::Uint32 => integer!(op, u32, u32, isa),
            Datatype::Uint64 => integer!(op, u64, u64, isa),
            Datatype::Uint128 => integer!(op, u128, u128),
            Datatype::Float16 => real!(op, Half, isa),
            Datatype::Float32 => real!(op, f32, isa),
            Datatype::Float64 => real!(op, f64, isa),
            Datatype::Bfloat16 => real!(op, Bfloat, isa),
            Datatype::Float32Complex => complex!(op, f32, isa),
            Datatype::Float64Complex => complex!(op, f64, isa),
            #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
            Datatype::Float128 => real!(op, LongDouble),
            #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
            Datatype::Float128Complex => complex!(op, LongDouble),
            #[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
            Datatype::Float128 | Datatype::Float128Complex => None,
        }
    }

    /// Writes `((inputs[0] op inputs[1]) op inputs[2]) ...` for each element to one or two sinks, in one pass.
    ///
    /// `Avg` folds as `Sum`. Floating-point results are divided by `divisor` if there is one; integers ignore it. The
    /// 16-bit floats accumulate in `f32` and are rounded once, after the division. A single integer input is copied as it
    /// is, even by a logical operation.
    ///
    /// A result's bits depend only on that element's inputs. To that end every NaN comes out as the positive quiet NaN
    /// without payload, and the padding of x86-64's `Float128` as zeros.
    ///
    /// # Panics
    ///
    /// If there is no input.
    ///
    /// # Safety
    ///
    /// The inputs must be readable and the sinks writable for `bytes` bytes, a whole number of elements. A sink must
    /// overlap no other buffer, except that `first.at` may equal any input.
    #[inline]
    pub unsafe fn fold(
        &self,
        inputs: &[*const u8],
        first: Sink,
        second: Option<Sink>,
        bytes: usize,
        divisor: Option<u32>,
    ) {
        if let (&[left, right], None, None, ..BLOCK) = (inputs, second, divisor, bytes) {
            // SAFETY: the contract is the caller's.
            return unsafe { (self.pair)(left, right, first.at, bytes) };
        }
        let (&leftmost, others) = inputs.split_first().expect("a fold needs at least one input");
        let fold = Fold { leftmost, others, sinks: Sinks { first, second }, divisor };
        // SAFETY: the contract is the caller's.
        unsafe { if bytes < BLOCK { (self.edge)(&fold, 0, bytes) } else { self.fold_long(&fold, bytes) } }
    }

    /// [`fold`](Self::fold) for two inputs and one cached sink.
    ///
    /// # Safety
    ///
    /// As for `fold`.
    #[inline(always)]
    pub unsafe fn fold_pair(&self, left: *const u8, right: *const u8, at: *mut u8, bytes: usize) {
        // SAFETY: the contract is the caller's.
        unsafe {
            if bytes < BLOCK {
                (self.pair)(left, right, at, bytes)
            } else {
                self.fold_long_pair(left, right, at, bytes)
            }
        }
    }

    #[inline(never)]
    unsafe fn fold_long_pair(&self, left: *const u8, right: *const u8, at: *mut u8, bytes: usize) {
        // SAFETY: the contract is that of `fold_pair`.
        unsafe { self.fold(&[left, right], Sink { at, store: Store::Cached }, None, bytes, None) }
    }

    unsafe fn fold_long(&self, fold: &Fold<'_>, bytes: usize) {
        let Sinks { first, second } = fold.sinks;
        if let Some(second) =
            second.filter(|sink| string_copy::is_wanted(*sink, bytes) && first.store != Store::Streaming)
        {
            // SAFETY: both sinks have this length, and lie apart.
            return unsafe {
                self.fold_long(&Fold { sinks: Sinks { first, second: None }, ..*fold }, bytes);
                crate::copy(first.at, second, None, bytes);
            };
        }
        let head = fold.sinks.head();
        let splits_element = head & (self.element_size - 1) != 0;
        let body = if bytes < ALIGN_FROM || splits_element { 0 } else { head };
        let tail = bytes - (bytes - body) % BLOCK;
        // SAFETY: the three parts divide the buffers between elements, and the middle one is whole blocks.
        unsafe {
            if body > 0 {
                (self.edge)(fold, 0, body);
            }
            (self.blocks)(fold, body, tail);
            if tail < bytes {
                (self.edge)(fold, tail, bytes);
            }
        }
    }
}
