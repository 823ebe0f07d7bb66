//! Where an object's memory is, and what it holds.

mod buffer;
mod dlpack;
pub mod tensor;

use std::fmt;

use allhands_core::{Datatype, Region};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;

use crate::error::LayoutError;

/// Consecutive elements in host memory.
pub struct Array {
    pub region: Region,
    pub dtype: Dtype,
    /// Keeps the memory where it is. Any thread may drop it, without the GIL.
    _owner: Py<PyAny>,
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
    pub fn of(object: &Bound<'_, PyAny>, argument: Argument) -> PyResult<Self> {
        if tensor::is_tensor(object)? {
            return tensor::read(object, argument);
        }
        let refusal = match buffer::view_of(object) {
            Ok(view) => return buffer::read(view, argument),
            Err(refusal) => refusal,
        };
        if object.hasattr(intern!(object.py(), "__dlpack__"))? {
            return dlpack::read(object, argument);
        }
        let error = PyTypeError::new_err(format!(
            "{argument} is a {}, which has neither the buffer protocol nor DLPack",
            object.get_type().name()?
        ));
        error.set_cause(object.py(), Some(refusal));
        Err(error)
    }

    /// # Safety
    /// The bytes stay where they are for as long as `owner` lives, and may be written if the argument is.
    unsafe fn new(owner: Bound<'_, PyAny>, address: usize, bytes: usize, dtype: Dtype) -> Self {
        // SAFETY: the caller's promise. A call keeps its arrays until it has ended.
        let region = unsafe { Region::new(std::ptr::with_exposed_provenance(address), bytes) };
        Self { region, dtype, _owner: owner.unbind() }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.region.len() / self.dtype.size()
    }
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

    fn is_not_on_host(self) -> PyErr {
        PyValueError::new_err(format!("{self} is not in the CPU's memory"))
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.function, self.name)
    }
}
