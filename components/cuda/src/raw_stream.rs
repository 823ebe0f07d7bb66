//! The handle of a stream.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;

use cudarc::driver::sys::CUstream;

/// A `CUstream` or `cudaStream_t` that someone else owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawStream(usize);

impl RawStream {
    /// # Safety
    /// `stream` is a stream, or null for the default one, whenever this is used.
    pub unsafe fn new(stream: *mut c_void) -> Self {
        Self(stream.expose_provenance())
    }

    pub(crate) fn raw(self) -> CUstream {
        with_exposed_provenance_mut(self.0)
    }
}
