//! Loads UCX at run time.

use std::ffi::{CStr, c_void};
use std::io;
use std::path::Path;

use libloading::os::unix::{Library as Handle, RTLD_LAZY, RTLD_LOCAL};

use super::ffi::{Functions, UCS_OK, ucs_status_t};

const SONAME: &str = "libucp.so.0";
/// The version that the declarations follow.
pub(super) const OLDEST: [u32; 2] = [1, 13];

pub(super) struct Library {
    pub call: Functions,
    pub version: [u32; 3],
}

impl Library {
    /// Loads the copy at `path`. Without one, it is the copy that the process already uses, or else the system's.
    pub fn load(path: Option<&Path>) -> io::Result<Self> {
        let path = path.unwrap_or(SONAME.as_ref());
        let refusal =
            |cause: &dyn std::fmt::Display| io::Error::other(format!("cannot load UCX from {path:?}: {cause}"));
        // The parts of two copies have equal SONAMEs, so the loader would mix them.
        if is_loaded(SONAME.as_ref()) && !is_loaded(path) {
            return Err(refusal(&"this process already uses another copy; unset ALLHANDS_UCX_LIBRARY to share that"));
        }
        // UCX leaves threads and memory hooks behind, so it must never be unloaded.
        // SAFETY: the user or the system vouches that this file is UCX, whose initialisers may run at any time.
        let handle = unsafe { Handle::open(Some(path), RTLD_LAZY | RTLD_LOCAL | libc::RTLD_NODELETE) };
        let handle = handle.map_err(|error| refusal(&error))?;
        // SAFETY: the addresses are UCX's, and outlive the handle.
        let call = unsafe { Functions::find(|name| handle.get::<*mut c_void>(name.as_bytes()).map(|found| *found)) };
        let call = call.map_err(|error| refusal(&error))?;
        let [mut major, mut minor, mut release] = [0; 3];
        // SAFETY: all three are valid to write.
        unsafe { (call.ucp_get_version)(&mut major, &mut minor, &mut release) };
        if [major, minor] < OLDEST {
            return Err(refusal(&format_args!("version {major}.{minor} is older than {}.{}", OLDEST[0], OLDEST[1])));
        }
        Ok(Self { call, version: [major, minor, release] })
    }

    /// Turns the status of an attempt to do `what` into a result.
    pub fn check(&self, what: &str, status: ucs_status_t) -> io::Result<()> {
        if status == UCS_OK {
            return Ok(());
        }
        // SAFETY: UCX has a static string for every status.
        let cause = unsafe { CStr::from_ptr((self.call.ucs_status_string)(status)) };
        Err(io::Error::other(format!("UCX cannot {what}: {}", cause.to_string_lossy())))
    }
}

fn is_loaded(path: &Path) -> bool {
    // SAFETY: this loads nothing, so no initialiser runs.
    unsafe { Handle::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok()
}
