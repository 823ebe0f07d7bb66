//! Chooses how a call's datatype and op are reduced. The standard makes both equal on all ranks.

use std::ffi::c_int;
use std::sync::Arc;

use allhands_core::{CustomType, Element, MAX_ELEMENT_BYTES, Op};

use super::Refusal;
use super::arguments::{Arguments, Mode};
use super::pair::Pair;
use super::user_op::UserOp;
use crate::datatype::retention::{Kind, Retained};
use crate::datatype::{Class, Datatype};
use crate::failure::Failure;
use crate::mpi::{Handle, abi, pmpi};
use crate::runtime::Runtime;
use crate::summary::Reason;

pub enum Reduction {
    Kernel(allhands_core::Datatype, Op),
    Located(Pair, Op),
    User(Arc<dyn CustomType>, Box<[Retained; 2]>),
}

impl Reduction {
    /// A pair that the standard does not define is left to the MPI, which may have it or else reports the error.
    #[inline]
    pub fn of(runtime: &Runtime, arguments: Arguments) -> Result<Self, Refusal> {
        let handle = arguments.datatype(arguments.form.signature.send, 0);
        let datatype = runtime.datatypes.get(handle)?;
        let op = arguments.op();
        match runtime.ops.iter().find(|(known, _)| *known == op).map(|(_, op)| *op) {
            Some(Some(Op::Maxloc | Op::Minloc)) if datatype.class == Some(Class::LongDoubleWithInt) => {
                Self::through_mpi(runtime, arguments, handle, datatype)
            }
            Some(op) => op.and_then(|op| Self::predefined(datatype, op)).ok_or(Refusal::Left(Reason::Reduction)),
            None if !runtime.mpi.is_like(op, abi::SUM) => {
                Err(Failure::new(abi::ERR_OP, "the op is not a valid handle").into())
            }
            None => Self::through_mpi(runtime, arguments, handle, datatype),
        }
    }

    #[inline]
    pub fn element(&self) -> (Element<'_>, Op) {
        match self {
            Self::Kernel(datatype, op) => (Element::Builtin(*datatype), *op),
            Self::Located(pair, op) => (Element::Located(pair.value), *op),
            Self::User(custom, _) => (Element::Custom(custom), Op::Bor),
        }
    }

    #[inline]
    fn predefined(datatype: &Datatype, op: Op) -> Option<Self> {
        use Class::*;
        use Op::*;
        let class = datatype.class?;
        let op = match (class, op) {
            (Signed | Unsigned, Sum | Prod | Max | Min | Land | Lor | Lxor | Band | Bor | Bxor) => op,
            (Real, Sum | Prod | Max | Min) | (Complex, Sum | Prod) => op,
            (LongDouble, Sum | Prod | Max | Min) | (LongDoubleComplex, Sum | Prod) => op,
            (Bool, Land | Lor | Lxor) | (Byte, Band | Bor | Bxor) => op,
            // These give the compiler's own value for true.
            (Logical, Land) => Band,
            (Logical, Lor) => Bor,
            (Logical, Lxor) => Bxor,
            (IntegerWithInt | RealWithInt | TwoIntegers | TwoReals, Maxloc | Minloc) => {
                let index_bytes =
                    if matches!(class, TwoIntegers | TwoReals) { datatype.size() / 2 } else { size_of::<c_int>() };
                let value = class.number(datatype.size().checked_sub(index_bytes)?)?;
                return Some(Self::Located(Pair { value, index_bytes, is_index_real: class == TwoReals }, op));
            }
            _ => return None,
        };
        Some(Self::Kernel(datatype.number?, op))
    }

    #[inline(never)]
    fn through_mpi(
        runtime: &Runtime,
        arguments: Arguments,
        handle: Handle,
        datatype: &Datatype,
    ) -> Result<Self, Refusal> {
        if !(1..=MAX_ELEMENT_BYTES).contains(&datatype.size()) {
            return Err(Refusal::Left(Reason::Reduction));
        } else if arguments.form.mode != Mode::Blocking && !runtime.background.moves_user_ops {
            return Err(Refusal::Left(Reason::Background));
        }
        let op = arguments.op();
        let mut commutes: c_int = 0;
        // SAFETY: it writes one `int`.
        unsafe { pmpi!(Op_commutative(op, &mut commutes)) }.map_err(Failure::from)?;
        let retained = Box::new([Retained::new(Kind::Op, op), Retained::new(Kind::Datatype, handle)]);
        // SAFETY: both are retained for as long as the request.
        let custom = unsafe { UserOp::new(op, handle, datatype, commutes != 0) };
        Ok(Self::User(Arc::new(custom), retained))
    }
}
