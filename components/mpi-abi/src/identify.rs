//! Asks the MPI what it is. That works before `MPI_Init` too.

use std::ffi::{CStr, c_int};

use allhands_settings::printable;

use crate::abi::{self, Abi};
use crate::{pmpi, pmpi_function};

/// What the first line of `MPI_Get_library_version` has in it.
const VERSIONS: [(&str, Abi); 5] = [
    ("Open MPI v4.", Abi::OpenMpi),
    ("Open MPI v5.", Abi::OpenMpi),
    ("MPICH", Abi::Mpich),
    ("MVAPICH", Abi::Mpich),
    ("Intel(R) MPI", Abi::Mpich),
];

impl Abi {
    /// That of this process's MPI, or why it is not known.
    pub fn identify() -> Result<Self, String> {
        match library_version() {
            None => Err("this program's MPI has no profiling interface".to_owned()),
            Some(_) if has_standard_abi() => Ok(Self::Standard),
            Some(version) => match VERSIONS.into_iter().find(|(mark, _)| version.contains(mark)) {
                Some((_, abi)) => Ok(abi),
                None => Err(format!("Allhands does not know the MPI `{}`", printable(&version))),
            },
        }
    }
}

/// The first line.
pub fn library_version() -> Option<String> {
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

/// The C string at the start of `bytes`.
pub fn text_of(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}
