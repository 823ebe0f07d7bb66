//! Buffers on NVIDIA GPUs. The driver is loaded at run time, and only when this module is used.
//!
//! ```no_run
//! use allhands::cuda::Gpu;
//! use allhands::{Call, Context, InPlace, Op};
//!
//! let world = Context::from_env()?.world();
//! let mut numbers = Gpu::open(world.rank() % Gpu::count()?)?.upload(&[1.0f32; 1024])?;
//! world.run(Call::allreduce(InPlace, &mut numbers, Op::Sum))?;
//! assert_eq!(numbers.to_vec()?[0], world.size() as f32);
//! # Ok::<(), allhands::Error>(())
//! ```
//!
//! A call follows the work on the default stream, unless it is started [on a stream](crate::Team::start_on). Ranks may
//! mix these buffers with the host's.

use std::marker::PhantomData;
use std::sync::Arc;

pub use allhands_core::DeviceUsage;
pub use allhands_core::cuda::RawStream;
use allhands_core::cuda::{self, DeviceMemory};

use crate::{Buffer, BufferMut, Context, Error, ErrorKind, Pod, Result, View};

/// A GPU, through the primary context that the CUDA runtime uses too. No thread's current device changes.
#[derive(Clone, Debug)]
pub struct Gpu(Arc<cuda::Context>);

impl Gpu {
    /// The number of GPUs. Without a driver or a GPU, this is an error that says so.
    pub fn count() -> Result<usize> {
        Ok(cuda::device_count()?)
    }

    /// The GPU with this CUDA device number.
    pub fn open(id: usize) -> Result<Self> {
        Ok(Self(cuda::Context::primary(id)?))
    }

    /// The bytes that are free on it.
    pub fn free_bytes(&self) -> Result<usize> {
        Ok(self.0.memory()?.0)
    }

    /// A buffer of `len` zeros.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let too_many = || Error::new(ErrorKind::OutOfMemory, format!("{len} elements are more than any buffer holds"));
        let memory = DeviceMemory::new(&self.0, len.checked_mul(size_of::<T>()).ok_or_else(too_many)?)?;
        Ok(DeviceBuffer { memory, len, elements: PhantomData })
    }

    /// A buffer with a copy of `values`.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.zeros(values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }
}

/// Elements in a GPU's memory. Dropping it never fails, and frees nothing while unwinding or after a GPU fault.
#[derive(Debug)]
pub struct DeviceBuffer<T> {
    memory: DeviceMemory,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> DeviceBuffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device address, for kernels.
    pub fn as_ptr(&self) -> *mut T {
        self.memory.start().cast()
    }

    /// Replaces the first elements, and waits until they are on the GPU.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        Ok(self.memory.write(0, bytemuck::cast_slice(values))?)
    }

    /// A copy on the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len];
        self.memory.read(0, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Frees it, or reports the first fault that the GPU has had.
    pub fn free(self) -> Result<()> {
        Ok(self.memory.free()?)
    }
}

// SAFETY: the memory stays in place until the buffer is dropped, and only `write` changes it.
unsafe impl<T: Pod> Buffer for DeviceBuffer<T> {
    type Item = T;

    fn view(&self) -> View {
        View::anywhere(self.as_ptr(), self.len)
    }
}

// SAFETY: as above, and any bytes are a `T`.
unsafe impl<T: Pod> BufferMut for DeviceBuffer<T> {
    fn view_mut(&mut self) -> View {
        self.view()
    }
}

/// Elements that something else owns, such as a tensor of another library. They may be on a GPU or on the host.
#[derive(Debug)]
pub struct ForeignBuffer<T>(View, PhantomData<T>);

impl<T: Pod> ForeignBuffer<T> {
    /// `len` elements at `start`.
    ///
    /// # Safety
    /// While a call runs on this value, the elements are allocated and nothing else writes them; nor reads them, if
    /// they are the call's output.
    pub unsafe fn new(start: *mut T, len: usize) -> Self {
        Self(View::anywhere(start, len), PhantomData)
    }
}

// SAFETY: the contract of `new`.
unsafe impl<T: Pod> Buffer for ForeignBuffer<T> {
    type Item = T;

    fn view(&self) -> View {
        self.0
    }
}

// SAFETY: as above.
unsafe impl<T: Pod> BufferMut for ForeignBuffer<T> {
    fn view_mut(&mut self) -> View {
        self.0
    }
}

impl Context {
    /// How the context's calls on GPU buffers were served, and what it holds for them.
    pub fn device_usage(&self) -> DeviceUsage {
        self.core().device_usage()
    }

    /// Gives back its pinned memory and unmaps its peers' GPU memory, unless a call is running. Says whether it did.
    pub fn trim_device_memory(&self) -> bool {
        self.core().trim_device_memory()
    }
}
