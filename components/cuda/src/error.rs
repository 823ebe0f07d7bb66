//! Errors, and the memory of a sticky one.

use std::ffi::CStr;
use std::sync::OnceLock;

use cudarc::driver::sys::CUresult;

use crate::api::{self, Code};

/// Why CUDA or NCCL could not do something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// There is no usable driver or device.
    #[error("{0}")]
    Unavailable(String),
    /// An argument is wrong.
    #[error("{0}")]
    Invalid(String),
    /// Device or pinned memory ran out.
    #[error("{0}")]
    OutOfMemory(String),
    /// A call failed.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// Says what was wanted and what would help, if this is about memory.
    pub fn wanting(self, wanted: &str, remedy: &str) -> Self {
        let Self::OutOfMemory(cause) = self else { return self };
        Self::OutOfMemory(format!("{wanted}, but {cause} ({remedy})"))
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// After a kernel has faulted, CUDA refuses all work until the process ends.
static STICKY: OnceLock<Error> = OnceLock::new();

/// Calls a driver function. The caller is inside an `unsafe` block that vouches for the arguments.
macro_rules! cu {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::error::check(stringify!($function), $crate::api::$function($($argument),*))
    };
}
pub(crate) use cu;

#[inline]
pub(crate) fn check(function: &str, code: Code) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(describe(function, code)) }
}

/// The outcome of a query: whether the work is done.
#[inline]
pub(crate) fn is_done(function: &str, code: Code) -> Result<bool> {
    if code == CUresult::CUDA_ERROR_NOT_READY as Code { Ok(false) } else { check(function, code).map(|()| true) }
}

/// Whether a destructor should call the driver. It must neither wait for a device while unwinding, nor hide a fault.
pub(crate) fn may_free() -> bool {
    !std::thread::panicking() && STICKY.get().is_none()
}

/// The first sticky error, if there has been one.
pub(crate) fn check_sticky() -> Result<()> {
    STICKY.get().cloned().map_or(Ok(()), Err)
}

#[cold]
fn describe(function: &str, code: Code) -> Error {
    let mut name = std::ptr::null();
    // SAFETY: the driver gives a static string, or leaves the pointer null.
    let name = unsafe {
        let _ = api::cuGetErrorName(code, &mut name);
        if name.is_null() { format!("error {code}").into() } else { CStr::from_ptr(name).to_string_lossy() }
    };
    match code {
        2 => Error::OutOfMemory(format!("{function} failed with {name}")),
        // Those after which `cuda.h` says that the process must end: the faults of a running kernel, a contained
        // hardware error, an MPS client that was terminated, and a failed external device.
        226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911 => STICKY
            .get_or_init(|| Error::Failed(format!("work on the GPU failed with {name}, as {function} reported")))
            .clone(),
        _ => STICKY.get().cloned().unwrap_or_else(|| Error::Failed(format!("{function} failed with {name}"))),
    }
}
