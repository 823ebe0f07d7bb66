//! What a predefined datatype means in a reduction.

use std::ffi::c_char;

use allhands_core::Datatype::{self, *};

use crate::mpi::abi::{self, Predefined};
use crate::mpi::{Envelope, Handle, Mpi};

/// The size comes from the MPI, since that of a Fortran type depends on how it was built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Signed,
    Unsigned,
    Real,
    LongDouble,
    Complex,
    LongDoubleComplex,
    Bool,
    /// Fortran's. Each compiler has its own value for true.
    Logical,
    Byte,
    /// An integer with an `int`.
    IntegerWithInt,
    RealWithInt,
    LongDoubleWithInt,
    TwoIntegers,
    TwoReals,
}

const CLASSES: [(Class, &[Predefined]); 14] = {
    use abi::*;
    [
        (
            Class::Signed,
            &[
                SIGNED_CHAR,
                SHORT,
                INT,
                LONG,
                LONG_LONG,
                INT8_T,
                INT16_T,
                INT32_T,
                INT64_T,
                AINT,
                OFFSET,
                COUNT,
                INTEGER,
                INTEGER1,
                INTEGER2,
                INTEGER4,
                INTEGER8,
            ],
        ),
        (
            Class::Unsigned,
            &[
                UNSIGNED_CHAR,
                UNSIGNED_SHORT,
                UNSIGNED,
                UNSIGNED_LONG,
                UNSIGNED_LONG_LONG,
                UINT8_T,
                UINT16_T,
                UINT32_T,
                UINT64_T,
            ],
        ),
        (Class::Real, &[FLOAT, DOUBLE, REAL, REAL4, REAL8, DOUBLE_PRECISION]),
        (Class::LongDouble, &[LONG_DOUBLE]),
        (
            Class::Complex,
            &[
                C_FLOAT_COMPLEX,
                C_DOUBLE_COMPLEX,
                CXX_FLOAT_COMPLEX,
                CXX_DOUBLE_COMPLEX,
                COMPLEX,
                COMPLEX8,
                COMPLEX16,
                DOUBLE_COMPLEX,
            ],
        ),
        (Class::LongDoubleComplex, &[C_LONG_DOUBLE_COMPLEX, CXX_LONG_DOUBLE_COMPLEX]),
        (Class::Bool, &[C_BOOL, CXX_BOOL]),
        (Class::Logical, &[LOGICAL]),
        (Class::Byte, &[BYTE]),
        (Class::IntegerWithInt, &[SHORT_INT, TWO_INT, LONG_INT]),
        (Class::RealWithInt, &[FLOAT_INT, DOUBLE_INT]),
        (Class::LongDoubleWithInt, &[LONG_DOUBLE_INT]),
        (Class::TwoIntegers, &[TWO_INTEGER]),
        (Class::TwoReals, &[TWO_REAL, TWO_DOUBLE_PRECISION]),
    ]
};

impl Class {
    pub fn of(mpi: &Mpi, datatype: Handle, Envelope { combiner, .. }: Envelope) -> Option<Self> {
        let is = |name: &Predefined| mpi.predefined(*name) == Some(datatype);
        match combiner {
            _ if combiner == mpi.number(abi::COMBINER_F90_INTEGER) => Some(Self::Signed),
            _ if combiner == mpi.number(abi::COMBINER_F90_REAL) => Some(Self::Real),
            _ if combiner == mpi.number(abi::COMBINER_F90_COMPLEX) => Some(Self::Complex),
            _ if combiner != mpi.number(abi::COMBINER_NAMED) => None,
            // The standard has no reductions of it, but the MPIs do.
            _ if is(&abi::CHAR) => Some(if c_char::MIN == 0 { Self::Unsigned } else { Self::Signed }),
            _ => CLASSES.into_iter().find(|(_, names)| names.iter().any(is)).map(|(class, _)| class),
        }
    }

    /// The engine's type for a number of this class and size.
    pub fn number(self, size: usize) -> Option<Datatype> {
        let choices: &[Datatype] = match self {
            Self::Signed | Self::IntegerWithInt | Self::TwoIntegers => &[Int8, Int16, Int32, Int64],
            Self::Unsigned | Self::Bool | Self::Logical | Self::Byte => &[Uint8, Uint16, Uint32, Uint64],
            Self::Real | Self::RealWithInt | Self::TwoReals => &[Float32, Float64],
            Self::Complex => &[Float32Complex, Float64Complex],
            Self::LongDouble => &[Float128],
            Self::LongDoubleComplex => &[Float128Complex],
            Self::LongDoubleWithInt => &[],
        };
        choices.iter().copied().find(|choice| choice.size() == size)
    }
}
