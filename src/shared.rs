//! Buffers that the other ranks of a node can read.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use allhands_core::SharedMemory;

use crate::{Buffer, BufferMut, Context, Error, ErrorKind, Pod, Result, View};

const ALIGNMENT: usize = 4096;

/// A slice in memory that the other ranks of this node have mapped, so that large calls may skip a copy. It
/// comes from [`Context::allocate_shared`], and may outlive the context.
pub struct SharedBuffer<T> {
    memory: SharedMemory,
    len: usize,
    elements: PhantomData<T>,
}

impl Context {
    /// `len` zeros in shared memory. Each rank decides for itself which of its buffers are shared.
    ///
    /// ```
    /// # use allhands::*;
    /// let context = Context::from_env()?;
    /// let mut gradient = context.allocate_shared::<f32>(1 << 20)?;
    /// gradient[7] = 0.5;
    /// context.world().run(Call::allreduce(InPlace, &mut gradient, Op::Avg))?;
    /// assert_eq!(gradient[6..8], [0.0, 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn allocate_shared<T: Pod>(&self, len: usize) -> Result<SharedBuffer<T>> {
        const { assert!(align_of::<T>() <= ALIGNMENT, "shared buffers are only aligned to 4 KiB") };
        let too_many = || Error::new(ErrorKind::OutOfMemory, format!("{len} elements are more than any buffer holds"));
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(too_many)?;
        Ok(SharedBuffer { memory: self.core().allocate_shared(bytes)?, len, elements: PhantomData })
    }
}

impl<T: Pod> Deref for SharedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is aligned, initialised, large enough and ours; peers only read it.
        unsafe { std::slice::from_raw_parts(self.memory.start().cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for SharedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and peers read it only during a call, which has the buffer.
        unsafe { std::slice::from_raw_parts_mut(self.memory.start().cast(), self.len) }
    }
}

// SAFETY: the mapping stays in place until the buffer is dropped, and only `deref_mut` leads to writes.
unsafe impl<T: Pod> Buffer for SharedBuffer<T> {
    type Item = T;

    fn view(&self) -> View {
        View::new(self.as_ptr(), self.len)
    }
}

// SAFETY: as above, and any bytes are a `T`.
unsafe impl<T: Pod> BufferMut for SharedBuffer<T> {
    fn view_mut(&mut self) -> View {
        View::new(self.as_mut_ptr().cast_const(), self.len)
    }
}
