//! Objects with `__cuda_array_interface__`.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::{Argument, Array, COMPLEX, Dtype, Location, REAL, SIGNED, UNSIGNED, contiguous_len};
use crate::stream::Stream;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Interface {
    shape: Vec<i64>,
    typestr: String,
    /// The address, and whether the array is read-only.
    data: (usize, bool),
    /// In bytes. `None` stands for C order.
    #[pyo3(default)]
    strides: Option<Vec<i64>>,
    /// Where the producer's work on the array is, if it has any.
    #[pyo3(default)]
    stream: Option<usize>,
    #[pyo3(default)]
    mask: Option<Py<PyAny>>,
}

pub fn read(object: &Bound<'_, PyAny>, interface: &Bound<'_, PyAny>, argument: Argument) -> PyResult<Array> {
    let invalid = || PyTypeError::new_err(format!("{argument} has an invalid __cuda_array_interface__"));
    let Interface { shape, typestr, data: (address, is_read_only), strides, stream, mask } =
        interface.extract().map_err(|cause| {
            let error = invalid();
            error.set_cause(object.py(), Some(cause));
            error
        })?;
    let dtype = dtype_of(&typestr).ok_or_else(invalid)?;
    let bytes_of = |bytes: i64, extent: &i64| bytes.checked_mul(*extent).filter(|bytes| *bytes >= 0);
    let bytes = shape.iter().try_fold(dtype.size() as i64, bytes_of).ok_or_else(invalid)?;
    if strides.as_ref().is_some_and(|strides| strides.len() != shape.len()) || address == 0 && bytes > 0 {
        return Err(invalid());
    } else if mask.is_some() {
        return Err(PyValueError::new_err(format!("{argument} has a mask")));
    } else if argument.is_written && is_read_only {
        return Err(argument.is_read_only());
    } else if contiguous_len(&shape, strides.as_deref(), dtype.size() as i64).is_none() {
        return Err(argument.is_not_contiguous());
    }
    let location = Location::Cuda { stream: stream.map(Stream::new) };
    // SAFETY: by the protocol, the object keeps the memory, which is writable if need be.
    Ok(unsafe { Array::new(object.clone(), address, bytes as usize, dtype, location) })
}

/// `typestr` is NumPy's: the byte order, the kind and the size, as in `<f4`.
fn dtype_of(typestr: &str) -> Option<Dtype> {
    let (order, rest) = typestr.split_at_checked(1)?;
    let (kind, size) = rest.split_at_checked(1)?;
    // A time has its unit in brackets.
    let size = size.split('[').next()?.parse::<u32>().ok().filter(|size| *size > 0)? as usize;
    let is_swapped = order == if cfg!(target_endian = "little") { ">" } else { "<" };
    Some(match kind {
        "O" => return None,
        "U" => Dtype::Other(4 * size),
        _ if is_swapped => Dtype::Other(size),
        "i" => Dtype::number(SIGNED, size),
        "u" => Dtype::number(UNSIGNED, size),
        "f" => Dtype::number(REAL, size),
        "c" => Dtype::number(COMPLEX, size),
        "b" if size == 1 => Dtype::Bool,
        _ => Dtype::Other(size),
    })
}
