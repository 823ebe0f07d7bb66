//! CUDA streams, and which of them a call goes on.

use allhands_core::cuda::{self, RawStream};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;

use crate::array::{Array, Location};
use crate::error::exception;

/// The other handle of the legacy default stream. The array protocols use it, since they forbid zero.
const LEGACY_HANDLE: usize = 1;

/// A stream's handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stream(usize);

/// Where a call on CUDA arrays is enqueued.
#[derive(Clone, Copy)]
pub struct Target {
    pub stream: Stream,
    /// The GPU of its tensors, if it has any.
    pub torch_device: Option<usize>,
}

impl Stream {
    pub const DEFAULT: Self = Self(0);

    pub fn new(handle: usize) -> Self {
        if handle == LEGACY_HANDLE { Self::DEFAULT } else { Self(handle) }
    }

    /// Reads a `stream` argument: a handle, or a stream of cuda.core, torch or CuPy.
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let handle = if let Some(method) = object.getattr_opt(intern!(py, "__cuda_stream__"))? {
            method.call0()?.get_item(1)?
        } else if let Some(handle) = object.getattr_opt(intern!(py, "cuda_stream"))? {
            handle
        } else {
            object.getattr_opt(intern!(py, "ptr"))?.unwrap_or_else(|| object.clone())
        };
        let refusal =
            |_| PyTypeError::new_err(format!("stream is {object:?}, but must be a CUDA stream or its handle"));
        handle.extract().map(Self::new).map_err(refusal)
    }

    /// As `__dlpack__` takes it.
    pub fn protocol_handle(self) -> usize {
        self.0.max(LEGACY_HANDLE)
    }

    pub fn raw(self) -> RawStream {
        // SAFETY: the program vouches for a stream that it names, as it does for an array's address.
        unsafe { RawStream::new(std::ptr::with_exposed_provenance_mut(self.0)) }
    }
}

impl Target {
    /// `None` for a call on the CPU's memory.
    #[inline]
    pub fn of(function: &str, given: Option<Stream>, arrays: &[Option<&Array>]) -> PyResult<Option<Self>> {
        let locations = || arrays.iter().flatten().map(|array| array.location);
        let refusal = |why: &str| PyValueError::new_err(format!("{function}: {why}"));
        if locations().all(|location| location == Location::Host) {
            return given.map_or(Ok(None), |_| Err(refusal("there is a stream, but no array on a GPU")));
        }
        let mut stream = given;
        let mut torch_device = None;
        for location in locations() {
            let named = match location {
                Location::Host => return Err(refusal("one of src and dst is on a GPU, and the other is not")),
                Location::Cuda { stream } => stream,
                Location::CudaTensor { device, .. } if *torch_device.get_or_insert(device) != device => {
                    return Err(refusal("src and dst are on different GPUs"));
                }
                Location::CudaTensor { current_stream, .. } => Some(current_stream),
            };
            if let (None, Some(named)) = (given, named)
                && *stream.get_or_insert(named) != named
            {
                return Err(refusal("src and dst are on different streams, so it needs a stream argument"));
            }
        }
        Ok(Some(Self { stream: stream.unwrap_or(Stream::DEFAULT), torch_device }))
    }
}

/// The handle of a new non-blocking stream, which is never destroyed.
#[pyfunction]
pub fn create_stream(py: Python<'_>, device: usize) -> PyResult<usize> {
    let stream = py.detach(|| cuda::Stream::new(&cuda::Context::primary(device)?));
    let stream = std::mem::ManuallyDrop::new(stream.map_err(|error| exception(error.into()))?);
    Ok(stream.as_ptr().expose_provenance())
}
