//! The MPI underneath: which ABI it has, and the calls that we make to it.

mod arrays;
mod communicators;
mod contents;
mod yielding;

use std::ffi::c_int;
use std::sync::OnceLock;

use abi::{Number, Predefined};
pub use allhands_mpi_abi::*;
pub use arrays::{Handles, Ints, Statuses};
pub use communicators::Neighbors;
pub use contents::{Contents, Envelope};
pub use yielding::without_yields;

pub struct Mpi {
    pub abi: Abi,
    pub world: Handle,
    pub comm_null: Handle,
    pub request_null: Handle,
    pub datatype_null: Handle,
    pub byte: Handle,
    pub errors_return: Handle,
    /// `MPI_IN_PLACE`.
    pub in_place: usize,
    /// The bits of an argument that belong to a handle.
    handle_mask: usize,
}

impl Mpi {
    /// The MPI of this process, or why it is left alone. It works before `MPI_Init` too.
    #[inline]
    pub fn get() -> Result<&'static Self, &'static str> {
        static MPI: OnceLock<Result<Mpi, String>> = OnceLock::new();
        MPI.get_or_init(Self::identify).as_ref().map_err(String::as_str)
    }

    #[inline]
    pub fn number(&self, Number(values): Number) -> c_int {
        values[self.abi as usize]
    }

    /// A constant that stands for a pointer.
    #[inline]
    pub fn address(&self, number: Number) -> usize {
        self.number(number) as usize
    }

    /// `None` if this build of the MPI lacks it.
    pub fn predefined(&self, handle: Predefined) -> Option<Handle> {
        resolve(self.abi, handle)
    }

    #[inline]
    pub fn handle_bytes(&self) -> usize {
        if self.abi == Abi::Mpich { size_of::<c_int>() } else { size_of::<usize>() }
    }

    /// Whether a handle may be of the same kind as `sample`. Asking the MPI about one that is not would call the world's
    /// error handler instead of the call's.
    pub fn is_like(&self, handle: Handle, sample: Predefined) -> bool {
        const MPICH_KIND_BITS: u32 = 0x3c00_0000;
        handle != Handle::default() && (self.abi != Abi::Mpich || (handle.0 as u32 ^ sample.1) & MPICH_KIND_BITS == 0)
    }

    /// The handle in an argument, whose upper half means nothing if it is an `int`.
    #[inline]
    pub fn handle(&self, word: usize) -> Handle {
        Handle(word & self.handle_mask)
    }

    fn identify() -> Result<Self, String> {
        let abi = Abi::identify()?;
        let required = |handle: Predefined| resolve(abi, handle).ok_or_else(|| format!("the MPI has no {}", handle.0));
        Ok(Self {
            abi,
            world: required(abi::COMM_WORLD)?,
            comm_null: required(abi::COMM_NULL)?,
            request_null: required(abi::REQUEST_NULL)?,
            datatype_null: required(abi::DATATYPE_NULL)?,
            byte: required(abi::BYTE)?,
            errors_return: resolve(abi, abi::ERRORS_RETURN).unwrap_or_default(),
            in_place: abi::IN_PLACE.0[abi as usize] as usize,
            handle_mask: if abi == Abi::Mpich { u32::MAX as usize } else { usize::MAX },
        })
    }
}
