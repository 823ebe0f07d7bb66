//! Where an object's memory is, and what it holds.

mod buffer;
mod cuda_interface;
mod dlpack;
pub mod tensor;

use std::fmt;

use allhands_core::{Datatype, Region};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;

use crate::error::LayoutError;
use crate::stream::Stream;

/// Consecutive elements.
pub struct Array {
    pub region: Region,
    pub dtype: Dtype,
    pub location: Location,
    /// Keeps the memory where it is. Any thread may drop it, without the GIL.
    owner: Py<PyAny>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Host,
    /// With the stream that the array's protocol names.
    Cuda {
        stream: Option<Stream>,
    },
    CudaTensor {
        device: usize,
        current_stream: Stream,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dtype {
    Number(Datatype),
    Bool,
    /// It has this many bytes, and can be moved but not reduced.
    Other(usize),
}

/// Which argument an object is, for errors.
#[derive(Clone, Copy)]
pub struct Argument {
    pub function: &'static str,
    pub name: &'static str,
    pub is_written: bool,
}

impl Array {
    /// `stream` is the one that the caller has given.
    pub fn of(object: &Bound<'_, PyAny>, argument: Argument, stream: Option<Stream>) -> PyResult<Self> {
        if tensor::is_tensor(object)? {
            return tensor::read(object, argument);
        }
        let refusal = match buffer::view_of(object) {
            Ok(view) => return buffer::read(view, argument),
            Err(refusal) => refusal,
        };
        if let Some(interface) = object.getattr_opt(intern!(object.py(), "__cuda_array_interface__"))? {
            return cuda_interface::read(object, &interface, argument);
        } else if object.hasattr(intern!(object.py(), "__dlpack__"))? {
            return dlpack::read(object, argument, stream);
        }
        let error = PyTypeError::new_err(format!(
            "{argument} is a {}, which has neither the buffer protocol nor DLPack nor the CUDA array interface",
            object.get_type().name()?
        ));
        error.set_cause(object.py(), Some(refusal));
        Err(error)
    }

    /// # Safety
    /// The bytes stay where they are for as long as `owner` lives, and may be written if the argument is.
    unsafe fn new(owner: Bound<'_, PyAny>, address: usize, bytes: usize, dtype: Dtype, location: Location) -> Self {
        // SAFETY: the caller's promise. A call keeps its arrays until it has ended, unless their allocator does.
        let region = unsafe { Region::new(std::ptr::with_exposed_provenance(address), bytes) };
        Self { region, dtype, location, owner: owner.unbind() }
    }

    /// Whether it may be dropped once a call on `stream` is enqueued, as after any of torch's kernels. Torch's
    /// allocators neither reuse nor release memory before the stream has passed.
    pub fn is_stream_ordered(&self, stream: Stream) -> bool {
        matches!(self.location, Location::CudaTensor { current_stream, .. } if current_stream == stream)
    }

    /// A copy on the GPU that is made in the order of `stream`, if the array's library can make one.
    pub fn copy_on(&self, py: Python<'_>, stream: Stream, argument: Argument) -> PyResult<Option<Self>> {
        self.is_stream_ordered(stream).then(|| tensor::copy(self.owner.bind(py), argument)).transpose()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.region.len() / self.dtype.size()
    }
}

/// The number of elements, if they are in C order with no gaps. `unit` is the stride of neighbours.
fn contiguous_len(shape: &[i64], strides: Option<&[i64]>, unit: i64) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    let mut len = 1;
    for (dimension, extent) in shape.iter().enumerate().rev() {
        if *extent != 1 && strides.is_some_and(|strides| strides[dimension] != len * unit) {
            return None;
        }
        len *= extent;
    }
    Some(len as usize)
}

impl Dtype {
    /// Never zero.
    pub fn size(self) -> usize {
        match self {
            Self::Number(datatype) => datatype.size(),
            Self::Bool => 1,
            Self::Other(bytes) => bytes.max(1),
        }
    }

    /// The one of these types that has this size.
    fn number(family: &[Datatype], bytes: usize) -> Self {
        family.iter().find(|datatype| datatype.size() == bytes).map_or(Self::Other(bytes), |found| Self::Number(*found))
    }
}

const SIGNED: &[Datatype] = &[Datatype::Int8, Datatype::Int16, Datatype::Int32, Datatype::Int64];
const UNSIGNED: &[Datatype] = &[Datatype::Uint8, Datatype::Uint16, Datatype::Uint32, Datatype::Uint64];
const REAL: &[Datatype] = &[Datatype::Float16, Datatype::Float32, Datatype::Float64];
const COMPLEX: &[Datatype] = &[Datatype::Float32Complex, Datatype::Float64Complex];

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(Datatype::Float32Complex) => f.write_str("complex64"),
            Self::Number(Datatype::Float64Complex) => f.write_str("complex128"),
            Self::Number(datatype) => write!(f, "{datatype}"),
            Self::Bool => f.write_str("bool"),
            Self::Other(bytes) => write!(f, "a {bytes}-byte type that Allhands has no arithmetic for"),
        }
    }
}

impl Argument {
    fn is_not_contiguous(self) -> PyErr {
        LayoutError::new_err(format!("{self} has strides that are not those of a C-contiguous array"))
    }

    fn is_read_only(self) -> PyErr {
        PyValueError::new_err(format!("{self} is read-only, but the call writes to it"))
    }

    fn is_on_another_device(self) -> PyErr {
        PyValueError::new_err(format!("{self} is not in the CPU's memory, nor in a CUDA GPU's"))
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.function, self.name)
    }
}
