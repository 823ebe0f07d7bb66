//! The MPI underneath: which ABI it has, and the calls that we make to it.

pub mod abi;
mod arrays;
mod communicators;
mod contents;
mod function;
mod yielding;

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

pub use abi::Abi;
use abi::{Number, Predefined};
use allhands_core::settings::printable;
pub use arrays::{Handles, Ints, Statuses};
pub use communicators::Neighbors;
pub use contents::{Contents, Envelope};
pub use function::{Function, LazyFunction, MAX_PARAMETERS, Word};
pub(crate) use function::{pmpi, pmpi_function};
pub use yielding::without_yields;

use crate::loader;

/// What the first line of `MPI_Get_library_version` has in it.
const VERSIONS: [(&str, Abi); 5] = [
    ("Open MPI v4.", Abi::OpenMpi),
    ("Open MPI v5.", Abi::OpenMpi),
    ("MPICH", Abi::Mpich),
    ("MVAPICH", Abi::Mpich),
    ("Intel(R) MPI", Abi::Mpich),
];

/// A handle of any kind. The MPI may write a narrower one over a default value, since the machine is little-endian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Word for Handle {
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
        let abi = match library_version() {
            None => return Err("this program's MPI has no profiling interface".to_owned()),
            Some(_) if has_standard_abi() => Abi::Standard,
            Some(version) => match VERSIONS.into_iter().find(|(mark, _)| version.contains(mark)) {
                Some((_, abi)) => abi,
                None => return Err(format!("Allhands does not know the MPI `{}`", printable(&version))),
            },
        };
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

fn resolve(abi: Abi, Predefined(symbol, mpich, standard): Predefined) -> Option<Handle> {
    match abi {
        Abi::OpenMpi => loader::find(symbol).map(Handle),
        Abi::Mpich => Some(Handle(mpich as usize)),
        Abi::Standard => Some(Handle(standard as usize)),
    }
}

/// The first line.
fn library_version() -> Option<String> {
    pmpi_function!(Get_library_version).get()?;
    let mut text = vec![0u8; abi::MAX_LIBRARY_VERSION_STRING + 1];
    // SAFETY: no ABI has a longer text.
    unsafe { pmpi!(Get_library_version(text.as_mut_ptr(), &mut 0)) }.ok()?;
    Some(text_of(&text).lines().next()?.trim().to_owned())
}

/// A library with another ABI may have the function too, and then gives -1.
fn has_standard_abi() -> bool {
    let mut major: c_int = -1;
    // SAFETY: it writes two `int`s.
    pmpi_function!(Abi_get_version).get().is_some()
        && unsafe { pmpi!(Abi_get_version(&mut major, &mut 0)) }.is_ok()
        && major == 1
}

fn text_of(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}
