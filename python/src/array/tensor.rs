//! PyTorch's tensors, read through their methods. DLPack would cost more than a small call, and refuses parameters.

use allhands_core::Datatype::*;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyTuple};

use super::{Argument, Array, Dtype, Location};
use crate::error::LayoutError;
use crate::stream::Stream;

/// The commonest come first.
const DTYPES: [(&str, Dtype); 15] = [
    ("float32", Dtype::Number(Float32)),
    ("bfloat16", Dtype::Number(Bfloat16)),
    ("float16", Dtype::Number(Float16)),
    ("float64", Dtype::Number(Float64)),
    ("int64", Dtype::Number(Int64)),
    ("int32", Dtype::Number(Int32)),
    ("int16", Dtype::Number(Int16)),
    ("int8", Dtype::Number(Int8)),
    ("uint64", Dtype::Number(Uint64)),
    ("uint32", Dtype::Number(Uint32)),
    ("uint16", Dtype::Number(Uint16)),
    ("uint8", Dtype::Number(Uint8)),
    ("complex64", Dtype::Number(Float32Complex)),
    ("complex128", Dtype::Number(Float64Complex)),
    ("bool", Dtype::Bool),
];

struct Torch {
    module: Py<PyAny>,
    tensor: Py<PyAny>,
    parameter: Py<PyAny>,
    strided: Py<PyAny>,
    dtypes: Vec<(Py<PyAny>, Dtype)>,
}

static TORCH: PyOnceLock<Torch> = PyOnceLock::new();

impl Torch {
    /// `None` until the program has imported it.
    fn get(py: Python<'_>) -> PyResult<Option<&'static Self>> {
        static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        if let Some(torch) = TORCH.get(py) {
            return Ok(Some(torch));
        }
        let module = MODULES.import(py, "sys", "modules")?.get_item(intern!(py, "torch"))?;
        // Another thread may be in the middle of that import.
        Ok(module.and_then(|module| TORCH.get_or_try_init(py, || Self::of(&module)).ok()))
    }

    fn of(module: &Bound<'_, PyAny>) -> PyResult<Self> {
        let dtypes = DTYPES.iter().filter_map(|(name, dtype)| Some((module.getattr(*name).ok()?.unbind(), *dtype)));
        Ok(Self {
            module: module.clone().unbind(),
            tensor: module.getattr("Tensor")?.unbind(),
            parameter: module.getattr("nn")?.getattr("Parameter")?.unbind(),
            strided: module.getattr("strided")?.unbind(),
            dtypes: dtypes.collect(),
        })
    }

    fn is_plain_tensor(&self, object: &Bound<'_, PyAny>) -> bool {
        [&self.tensor, &self.parameter].iter().any(|class| class.as_ptr() == object.get_type_ptr().cast())
    }

    fn is_tensor(&self, object: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(self.is_plain_tensor(object) || object.get_type().is_subclass(self.tensor.bind(object.py()))?)
    }

    fn location(&self, tensor: &Bound<'_, PyAny>, argument: Argument) -> PyResult<Location> {
        let py = tensor.py();
        if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            return Ok(Location::Host);
        } else if !tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
            return Err(argument.is_on_another_device());
        }
        let device = tensor.call_method0(intern!(py, "get_device"))?.extract()?;
        // `torch.cuda.current_stream` takes microseconds.
        let bindings = self.module.bind(py).getattr(intern!(py, "_C"))?;
        let handle = bindings.call_method1(intern!(py, "_cuda_getCurrentRawStream"), (device,))?.extract()?;
        Ok(Location::CudaTensor { device, current_stream: Stream::new(handle) })
    }

    fn has_subclass(&self, object: &Bound<'_, PyAny>) -> PyResult<bool> {
        let Ok(list) = object.cast::<PyList>() else {
            return Ok(!self.is_plain_tensor(object) && self.is_tensor(object)?);
        };
        list.iter().try_fold(false, |found, item| Ok(found || self.has_subclass(&item)?))
    }
}

pub fn is_tensor(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Torch::get(object.py())?.map_or(Ok(false), |torch| torch.is_tensor(object))
}

/// Whether the arguments, or lists among them, have a tensor that is neither a plain one nor a parameter.
#[pyfunction]
pub fn has_tensor_subclass(arguments: &Bound<'_, PyTuple>) -> PyResult<bool> {
    let Some(torch) = Torch::get(arguments.py())? else { return Ok(false) };
    arguments.iter().try_fold(false, |found, argument| Ok(found || torch.has_subclass(&argument)?))
}

pub fn read(tensor: &Bound<'_, PyAny>, argument: Argument) -> PyResult<Array> {
    let py = tensor.py();
    let torch = TORCH.get(py).expect("there is a tensor");
    let says = |method| tensor.call_method0(method)?.is_truthy();
    let location = torch.location(tensor, argument)?;
    if !tensor.getattr(intern!(py, "layout"))?.is(&torch.strided) {
        return Err(PyTypeError::new_err(format!("{argument} is not a dense tensor")));
    } else if !says(intern!(py, "is_contiguous"))? {
        return Err(argument.is_not_contiguous());
    } else if says(intern!(py, "is_conj"))? || says(intern!(py, "is_neg"))? {
        return Err(LayoutError::new_err(format!("{argument} is a conjugate or a negative view")));
    }
    let dtype = tensor.getattr(intern!(py, "dtype"))?;
    let dtype = match torch.dtypes.iter().find(|(known, _)| dtype.is(known)) {
        Some((_, dtype)) => *dtype,
        None => Dtype::Other(tensor.getattr(intern!(py, "itemsize"))?.extract()?),
    };
    let bytes: usize = tensor.getattr(intern!(py, "nbytes"))?.extract()?;
    let address: usize = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
    if address == 0 && bytes > 0 {
        return Err(PyValueError::new_err(format!("{argument} is a {} with no memory", tensor.get_type().name()?)));
    }
    // SAFETY: a tensor keeps its memory unless the program resizes it, which no backend allows during a call.
    Ok(unsafe { Array::new(tensor.clone(), address, bytes, dtype, location) })
}

pub fn copy(tensor: &Bound<'_, PyAny>, argument: Argument) -> PyResult<Array> {
    read(&tensor.call_method0("detach")?.call_method0("clone")?, argument)
}

/// Runs `work` while a tensor's GPU is the current one, which says whose default stream a null handle is.
pub fn with_device<T>(py: Python<'_>, device: usize, work: impl FnOnce() -> T) -> PyResult<T> {
    let cuda = TORCH.get(py).expect("there is a tensor").module.bind(py).getattr(intern!(py, "cuda"))?;
    if cuda.call_method0(intern!(py, "current_device"))?.extract::<usize>()? == device {
        return Ok(work());
    }
    let guard = cuda.call_method1("device", (device,))?;
    guard.call_method0("__enter__")?;
    let result = work();
    guard.call_method1("__exit__", (py.None(), py.None(), py.None()))?;
    Ok(result)
}
