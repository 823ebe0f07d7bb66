//! Objects with DLPack. The capsule is never consumed, so it frees the tensor itself when it is dropped.

use std::ffi::c_void;

use allhands_core::Datatype;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};

use super::{Argument, Array, COMPLEX, Dtype, Location, REAL, SIGNED, UNSIGNED, contiguous_len};
use crate::stream::Stream;

const MAJOR_VERSION: u32 = 1;
/// The CPU's memory, and that which CUDA has pinned.
const HOST_DEVICES: [i32; 2] = [1, 3];
/// A GPU's memory, and managed memory.
const CUDA_DEVICES: [i32; 2] = [2, 13];
const IS_READ_ONLY: u64 = 1;
const IS_COPY: u64 = 2;

/// `DLTensor`, which is also how the unversioned `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null stands for C order.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct VersionedTensor {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

/// The exporter of a CUDA array makes it ready on `stream`, or else on the default stream.
pub fn read(object: &Bound<'_, PyAny>, argument: Argument, stream: Option<Stream>) -> PyResult<Array> {
    let capsule = export(object, stream).map_err(|cause| {
        let error = PyTypeError::new_err(format!("{argument} cannot be exported: {}", cause.value(object.py())));
        error.set_cause(object.py(), Some(cause));
        error
    })?;
    // SAFETY: the capsule's name says what it holds, and it lives until the end of this function.
    let (tensor, flags) = unsafe {
        if capsule.is_valid_checked(Some(c"dltensor")) {
            (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref(), 0)
        } else {
            let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?.cast::<VersionedTensor>();
            if versioned.cast::<u32>().read() != MAJOR_VERSION {
                return Err(PyValueError::new_err(format!("{argument} has an unknown version of DLPack")));
            }
            (&versioned.as_ref().tensor, versioned.as_ref().flags)
        }
    };
    let location = match tensor.device_type {
        device if HOST_DEVICES.contains(&device) => Location::Host,
        device if CUDA_DEVICES.contains(&device) => Location::Cuda { stream: stream.or(Some(Stream::DEFAULT)) },
        _ => return Err(argument.is_on_another_device()),
    };
    if argument.is_written && flags & (IS_READ_ONLY | IS_COPY) != 0 {
        return Err(argument.is_read_only());
    } else if tensor.bits % 8 != 0 {
        return Err(PyTypeError::new_err(format!("{argument} has elements that are not whole bytes")));
    }
    let len = tensor.contiguous_len().ok_or_else(|| argument.is_not_contiguous())?;
    let address = tensor.data.expose_provenance() + tensor.byte_offset as usize;
    let dtype = tensor.dtype();
    // SAFETY: the capsule keeps the memory, which is writable if need be.
    Ok(unsafe { Array::new(capsule.into_any(), address, len * dtype.size(), dtype, location) })
}

fn export<'py>(object: &Bound<'py, PyAny>, stream: Option<Stream>) -> PyResult<Bound<'py, PyCapsule>> {
    let keywords = [("max_version", (MAJOR_VERSION, 0))].into_py_dict(object.py())?;
    if let Some(stream) = stream
        && CUDA_DEVICES.contains(&object.call_method0("__dlpack_device__")?.get_item(0)?.extract()?)
    {
        keywords.set_item("stream", stream.protocol_handle())?;
    }
    let capsule = match object.call_method("__dlpack__", (), Some(&keywords)) {
        // The exporter is older than that keyword.
        Err(error) if error.is_instance_of::<PyTypeError>(object.py()) => {
            keywords.del_item("max_version")?;
            object.call_method("__dlpack__", (), Some(&keywords))
        }
        exported => exported,
    };
    Ok(capsule?.cast_into()?)
}

impl Tensor {
    fn dtype(&self) -> Dtype {
        let bytes = usize::from(self.bits / 8) * usize::from(self.lanes);
        match (self.type_code, self.lanes) {
            (0, 1) => Dtype::number(SIGNED, bytes),
            (1, 1) => Dtype::number(UNSIGNED, bytes),
            (2, 1) => Dtype::number(REAL, bytes),
            (4, 1) => Dtype::number(&[Datatype::Bfloat16], bytes),
            (5, 1) => Dtype::number(COMPLEX, bytes),
            (6, 1) if bytes == 1 => Dtype::Bool,
            _ => Dtype::Other(bytes),
        }
    }

    fn contiguous_len(&self) -> Option<usize> {
        let entries = |first: *const i64| {
            // SAFETY: an array that is not null has an entry for each dimension.
            (!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, self.dimensions as usize) })
        };
        contiguous_len(entries(self.shape).unwrap_or_default(), entries(self.strides), 1)
    }
}
