//! The MPI's handles and error codes.

use std::ffi::c_int;

use crate::abi::{self, Abi, Predefined};
use crate::{Word, loader};

/// A handle of any kind. The MPI may write a narrower one over a default value, since the machine is little-endian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Word for Handle {
    #[inline]
    fn word(self) -> usize {
        self.0
    }
}

/// An error code from the MPI, which has called the error handler already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub c_int);

#[inline]
pub fn check(code: c_int) -> Result<(), Code> {
    if code == abi::SUCCESS { Ok(()) } else { Err(Code(code)) }
}

#[inline]
pub fn code_of(outcome: Result<(), Code>) -> c_int {
    outcome.map_or_else(|Code(code)| code, |()| abi::SUCCESS)
}

/// `None` if this build of the MPI lacks the handle.
pub fn resolve(abi: Abi, Predefined(symbol, mpich, standard): Predefined) -> Option<Handle> {
    match abi {
        Abi::OpenMpi => loader::find(symbol).map(Handle),
        Abi::Mpich => Some(Handle(mpich as usize)),
        Abi::Standard => Some(Handle(standard as usize)),
    }
}
