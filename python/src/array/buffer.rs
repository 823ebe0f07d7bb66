//! Objects with the buffer protocol.

use allhands_core::Datatype;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use pyo3::{ffi, intern};

use super::{Argument, Array, COMPLEX, Dtype, Location, REAL, SIGNED, UNSIGNED};

/// A view keeps its object from being resized, and unlike a `Py_buffer` it can be dropped without the GIL.
pub fn view_of<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyMemoryView>> {
    PyMemoryView::from(object)
}

pub fn read(view: Bound<'_, PyMemoryView>, argument: Argument) -> PyResult<Array> {
    let py = view.py();
    let format = view.getattr(intern!(py, "format"))?;
    let format: &str = format.extract()?;
    // The names of a record's fields stand between colons.
    if format.bytes().any(|code| code == b'O') && format.split(':').step_by(2).any(|codes| codes.contains('O')) {
        return Err(PyTypeError::new_err(format!(
            "{argument} holds Python objects, which mean nothing to another process"
        )));
    }
    let mut buffer = ffi::Py_buffer::new();
    // SAFETY: the buffer is released only if it was filled. The view keeps the memory afterwards.
    unsafe {
        if ffi::PyObject_GetBuffer(view.as_ptr(), &raw mut buffer, ffi::PyBUF_C_CONTIGUOUS) != 0 {
            drop(PyErr::take(py));
            return Err(argument.is_not_contiguous());
        }
        ffi::PyBuffer_Release(&raw mut buffer);
    }
    if argument.is_written && buffer.readonly != 0 {
        return Err(argument.is_read_only());
    }
    let dtype = dtype_of(format, buffer.itemsize as usize);
    // SAFETY: the view keeps the memory, which is writable if need be.
    Ok(unsafe {
        Array::new(view.into_any(), buffer.buf.expose_provenance(), buffer.len as usize, dtype, Location::Host)
    })
}

/// `format` is as in the `struct` module.
fn dtype_of(format: &str, bytes: usize) -> Dtype {
    let native_order = if cfg!(target_endian = "little") { '<' } else { '>' };
    match format.trim_start_matches(['@', '=', native_order]) {
        "b" | "h" | "i" | "l" | "q" | "n" => Dtype::number(SIGNED, bytes),
        "B" | "H" | "I" | "L" | "Q" | "N" => Dtype::number(UNSIGNED, bytes),
        "e" | "f" | "d" => Dtype::number(REAL, bytes),
        "Zf" | "Zd" | "F" | "D" => Dtype::number(COMPLEX, bytes),
        "g" => Dtype::number(&[Datatype::Float128], bytes),
        "Zg" | "G" => Dtype::number(&[Datatype::Float128Complex], bytes),
        "?" if bytes == 1 => Dtype::Bool,
        _ => Dtype::Other(bytes),
    }
}
