//! What the buffers of a call hold, and how a reduction combines that.

use std::fmt;

use allhands_cl::Precision;
use allhands_core::{Datatype, Element, LOCATED_BYTES, Op};

/// The name of the one operation that does not commute.
pub const COMPOSE: &str = "compose";

/// `[a, b]` is the map from `x` to `a * x + b`, modulo 2^32.
pub type AffineMap = [u32; 2];

/// What `-d` and `-o` ask for together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Elements {
    /// Of a predefined type.
    Numbers(Datatype, Op),
    /// Bytes that are 0 or 1.
    Bools(Op),
    /// Numbers with locations, for `minloc` and `maxloc`.
    Located(Datatype, Op),
    /// [`AffineMap`]s, for [`compose`], which the library runs as a user's operation.
    AffineMaps,
}

/// The map that applies `first` and then `second`.
pub fn compose(first: AffineMap, second: AffineMap) -> AffineMap {
    [first[0].wrapping_mul(second[0]), first[1].wrapping_mul(second[0]).wrapping_add(second[1])]
}

impl Elements {
    /// The bytes in one.
    pub fn size(self) -> usize {
        match self {
            Self::Numbers(datatype, _) => datatype.size(),
            Self::Bools(_) => 1,
            Self::Located(..) => LOCATED_BYTES,
            Self::AffineMaps => size_of::<AffineMap>(),
        }
    }

    /// The operation, unless it is [`compose`].
    pub fn op(self) -> Option<Op> {
        self.predefined().map(|(_, op)| op)
    }

    /// The name of the operation.
    pub fn op_name(self) -> &'static str {
        self.op().map_or(COMPOSE, Op::name)
    }

    /// Whether the operation is `avg`.
    pub fn is_average(self) -> bool {
        self.op() == Some(Op::Avg)
    }

    /// Whether the library can reduce them.
    pub fn is_defined(self) -> bool {
        self.predefined().is_none_or(|(element, op)| element.reducer(op).is_some())
    }

    /// What the order of a reduction does to its result.
    pub fn precision(self) -> Precision {
        match self {
            Self::Numbers(datatype, op) => allhands_core::precision(datatype, op),
            Self::Bools(_) | Self::Located(..) => Precision::Exact,
            Self::AffineMaps => Precision::NonCommutative,
        }
    }

    fn predefined(self) -> Option<(Element<'static>, Op)> {
        match self {
            Self::Numbers(datatype, op) => Some((Element::Builtin(datatype), op)),
            Self::Bools(op) => Some((Element::Bool, op)),
            Self::Located(value, op) => Some((Element::Located(value), op)),
            Self::AffineMaps => None,
        }
    }
}

/// The name of their type.
impl fmt::Display for Elements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.predefined() {
            Some((element, _)) => element.fmt(f),
            None => f.write_str("affine_map"),
        }
    }
}
