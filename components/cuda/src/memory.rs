//! Owned device memory and pinned host memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE};

use crate::error::{Error, Result, check_sticky, cu};
use crate::ipc::export;
use crate::{Allocation, Context, Handle, Stream, api};

/// Zeroed memory on a GPU. Dropping it never fails; [`free`](Self::free) says whether the GPU has had a fault.
#[derive(Debug)]
pub struct DeviceMemory {
    context: Arc<Context>,
    address: u64,
    len: usize,
}

impl DeviceMemory {
    /// `len` bytes on the context's GPU.
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let memory = Self::uncleared(context, len)?;
        let _current = context.enter()?;
        // SAFETY: the bytes were just allocated.
        unsafe {
            cu!(cuMemsetD8_v2(memory.address, 0, len))?;
            cu!(cuStreamSynchronize(std::ptr::null_mut())).map(|()| memory)
        }
    }

    /// Clears only the first `zeros` bytes, and waits for nothing but `stream`.
    pub(crate) fn with_zeros(stream: &Stream, len: usize, zeros: usize) -> Result<Self> {
        let memory = Self::uncleared(stream.context(), len)?;
        let _current = stream.context().enter()?;
        // SAFETY: the bytes were just allocated.
        unsafe { cu!(cuMemsetD8Async(memory.address, 0, zeros.min(len), stream.raw())) }?;
        stream.synchronize().map(|()| memory)
    }

    /// Memory with any contents, and what another process needs to map it. Unless it fails, this waits for no stream.
    pub fn exported(context: &Arc<Context>, len: usize) -> Result<(Self, Allocation, Handle)> {
        let memory = Self::uncleared(context, len)?;
        let address = memory.address as usize;
        let allocation = Allocation::at(address)?.ok_or_else(|| Error::Failed("new memory is not on a GPU".into()))?;
        Ok((memory, allocation, export(context, address)?))
    }

    fn uncleared(context: &Arc<Context>, len: usize) -> Result<Self> {
        let _current = context.enter()?;
        let mut address = 0;
        // SAFETY: it writes one address.
        unsafe { cu!(cuMemAlloc_v2(&mut address, len.max(1))) }.map_err(|error| match (error, context.memory()) {
            (Error::OutOfMemory(_), Ok((free, total))) => Error::OutOfMemory(format!(
                "{len} bytes were wanted on GPU {}, where {free} of {total} are free",
                context.device()
            )),
            (error, _) => error,
        })?;
        Ok(Self { context: context.clone(), address, len })
    }

    /// The first byte, which the host must not touch.
    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    /// Copies `bytes` to `offset`, and waits until they are there.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let address = self.locate(offset, bytes.len())?;
        let _current = self.context.enter()?;
        // SAFETY: both sides have that many bytes.
        unsafe {
            cu!(cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len()))?;
            cu!(cuStreamSynchronize(std::ptr::null_mut()))
        }
    }

    /// Fills `bytes` from `offset` on.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let address = self.locate(offset, bytes.len())?;
        let _current = self.context.enter()?;
        // SAFETY: both sides have that many bytes.
        unsafe { cu!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address, bytes.len())) }
    }

    /// Frees the memory, or reports the fault that has broken its context.
    pub fn free(mut self) -> Result<()> {
        let address = std::mem::take(&mut self.address);
        let _current = check_sticky().and_then(|()| self.context.enter())?;
        // SAFETY: it is ours, and the destructor will leave it alone.
        unsafe { cu!(cuMemFree_v2(address)) }
    }

    fn locate(&self, offset: usize, len: usize) -> Result<u64> {
        let too_long =
            || Error::Invalid(format!("{len} bytes at {offset} do not fit in {} of device memory", self.len));
        (offset <= self.len && len <= self.len - offset).then(|| self.address + offset as u64).ok_or_else(too_long)
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if self.address != 0 {
            // SAFETY: it is ours.
            self.context.release(|| unsafe { api::cuMemFree_v2(self.address) });
        }
    }
}

/// Host memory that every GPU reaches at the same address.
pub(crate) struct Pinned {
    context: Arc<Context>,
    pub address: usize,
    pub len: usize,
}

impl Pinned {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let _current = context.enter()?;
        let mut start = std::ptr::null_mut();
        // SAFETY: it writes one pointer.
        unsafe { cu!(cuMemHostAlloc(&mut start, len, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) }?;
        Ok(Self { context: context.clone(), address: start.expose_provenance(), len })
    }

    /// The word at this place. A GPU reads and writes it only as a whole.
    pub fn word(&self, index: usize) -> &AtomicU32 {
        assert!(index < self.len / size_of::<AtomicU32>());
        // SAFETY: the word lies in the memory, which is aligned.
        unsafe { &*std::ptr::with_exposed_provenance::<AtomicU32>(self.address).add(index) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it is ours, and the driver first waits for the work that uses it.
        self.context.release(|| unsafe { api::cuMemFreeHost(std::ptr::with_exposed_provenance_mut(self.address)) });
    }
}
