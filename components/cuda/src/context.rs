//! CUDA contexts. Each is current only while we use it, so the caller's threads keep their own.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::{Arc, Weak};
use std::time::Duration;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{CUcontext, CUdevice_attribute, CUlimit, CUresult, CUstreamCaptureMode};

use crate::api::{self, Code};
use crate::error::{Error, Result, check, cu, may_free};
use crate::{Allocation, RawStream, device_count};

/// About what a new context takes.
const CONTEXT_BYTES: usize = 550 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ownership {
    /// The caller's, which we only use.
    Borrowed,
    /// The GPU's primary context, which we retain and release.
    Primary,
    /// Ours alone, which we destroy.
    Private,
}

/// A CUDA context.
#[derive(Debug)]
pub struct Context {
    raw: usize,
    id: u64,
    device: i32,
    uuid: [u8; 16],
    /// The memory's peak bytes a second; zero if the driver does not say.
    bandwidth: u64,
    ownership: Ownership,
}

/// While it lives, this thread's queries and allocations do not count against a graph that any thread is capturing.
pub(crate) struct BesideCapture(CUstreamCaptureMode, PhantomData<CUcontext>);

impl BesideCapture {
    pub fn new() -> Self {
        let mut guard = Self(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED, PhantomData);
        guard.exchange();
        guard
    }

    fn exchange(&mut self) {
        // SAFETY: it writes one of the modes.
        let _ = unsafe { api::cuThreadExchangeStreamCaptureMode(&mut self.0) };
    }
}

impl Drop for BesideCapture {
    fn drop(&mut self) {
        self.exchange();
    }
}

/// Keeps a context current on this thread.
pub(crate) struct Current {
    _mode: BesideCapture,
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this undoes the push that made it.
        let _ = unsafe { api::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

impl Context {
    /// The primary context of a GPU, which the CUDA runtime uses too.
    pub fn primary(device: usize) -> Result<Arc<Self>> {
        let count = device_count()?;
        let mut raw = null_mut();
        if device >= count {
            return Err(Error::Invalid(format!("there is no GPU {device}: the ids are 0 to {}", count - 1)));
        }
        // SAFETY: the device exists, and the context is retained until it is dropped.
        unsafe {
            cu!(cuDevicePrimaryCtxRetain(&mut raw, device as i32)).and_then(|()| Self::new(raw, Ownership::Primary))
        }
    }

    /// The context that made an allocation, or the primary one if it belongs to none.
    pub fn of(allocation: &Allocation) -> Result<Arc<Self>> {
        match allocation.context {
            0 => Self::primary(allocation.device),
            // SAFETY: a context lives as long as its allocations.
            raw => unsafe { Self::new(with_exposed_provenance_mut(raw), Ownership::Borrowed) },
        }
    }

    /// The context of a caller's stream. The default stream belongs to the thread's current one.
    pub(crate) fn of_stream(stream: RawStream) -> Result<Arc<Self>> {
        thread_local!(static LATEST: RefCell<Weak<Context>> = const { RefCell::new(Weak::new()) });
        let latest = LATEST.with_borrow(Weak::upgrade);
        if latest.is_none() {
            device_count()?;
        }
        let mut raw = null_mut();
        // SAFETY: the stream's maker vouched for it.
        unsafe { cu!(cuStreamGetCtx(stream.raw(), &mut raw)) }?;
        if let Some(latest) = latest.filter(|latest| latest.raw() == raw && latest.is_alive()) {
            return Ok(latest);
        }
        // SAFETY: a stream's context outlives it.
        unsafe { Self::new(raw, Ownership::Borrowed) }.inspect(|context| LATEST.set(Arc::downgrade(context)))
    }

    /// A new context on the same GPU. Its kernels reach this one's memory, but never wait for its locks or queues.
    pub fn new_private(&self) -> Result<Arc<Self>> {
        let mut raw = null_mut();
        let mode = BesideCapture::new();
        // SAFETY: the new context is current until the guard goes, and is destroyed when dropped.
        unsafe {
            cu!(cuCtxCreate_v2(&mut raw, 0, self.device)).map_err(|error| match self.memory() {
                // The driver has several names for this.
                Ok((free, _)) if free < CONTEXT_BYTES => Error::OutOfMemory(error.to_string()),
                _ => error,
            })?;
            let _current = Current { _mode: mode };
            // Our kernels use none of these, which are half of what a context takes.
            for limit in [CUlimit::CU_LIMIT_STACK_SIZE, CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE] {
                let _ = api::cuCtxSetLimit(limit, 0);
            }
            Self::new(raw, Ownership::Private)
        }
    }

    unsafe fn new(raw: CUcontext, ownership: Ownership) -> Result<Arc<Self>> {
        let mut context =
            Self { raw: raw.expose_provenance(), id: 0, device: 0, uuid: [0; 16], bandwidth: 0, ownership };
        let _current = context.enter()?;
        // SAFETY: the caller vouches for the context, and each call writes a value of the type that it is given.
        unsafe {
            cu!(cuCtxGetDevice(&mut context.device))?;
            cu!(cuCtxGetId(raw, &mut context.id))?;
            cu!(cuDeviceGetUuid_v2((&raw mut context.uuid).cast(), context.device))?;
        }
        let [kilohertz, bits] = [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH]
            .map(|name| context.attribute(name).unwrap_or(0) as u64);
        context.bandwidth = 2 * 1000 * kilohertz * bits / 8;
        Ok(Arc::new(context))
    }

    /// The GPU's number in this process.
    pub fn device(&self) -> usize {
        self.device as usize
    }

    /// Tells the GPU from all others, in any process.
    pub fn uuid(&self) -> [u8; 16] {
        self.uuid
    }

    /// The number of the GPU's multiprocessors.
    pub fn multiprocessors(&self) -> Result<usize> {
        Ok(self.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize)
    }

    pub(crate) fn capability(&self) -> Result<(i32, i32)> {
        let major = self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok((major, self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?))
    }

    /// A generous guess at how long a kernel takes to read and write this many bytes; very long if there is none.
    pub fn time_to_move(&self, bytes: usize) -> Duration {
        Duration::from_nanos((bytes as f64 * 1.5e9 / self.bandwidth as f64) as u64)
    }

    /// The GPU's free and total bytes.
    pub fn memory(&self) -> Result<(usize, usize)> {
        let _current = self.enter()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: it writes two sizes.
        unsafe { cu!(cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| (free, total))
    }

    /// Whether an allocation is this context's to work on.
    pub fn owns(&self, allocation: &Allocation) -> bool {
        self.raw == allocation.context || allocation.context == 0 && self.device() == allocation.device
    }

    /// Whether the caller has neither destroyed nor reset the context. A new one may have its handle, but not its id.
    pub fn is_alive(&self) -> bool {
        let mut id = 0;
        // SAFETY: the driver checks the handle.
        unsafe { api::cuCtxGetId(self.raw(), &mut id) == 0 && id == self.id }
    }

    /// Lets this context's kernels reach memory of this process on another GPU.
    pub fn enable_peer_access(&self, allocation: &Allocation) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: a context lives as long as its allocations.
        match unsafe { api::cuCtxEnablePeerAccess(with_exposed_provenance_mut(allocation.context), 0) } {
            code if code == CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as Code => Ok(()),
            code => check("cuCtxEnablePeerAccess", code),
        }
    }

    /// Tells it from all other contexts of this process.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether it was made by [`new_private`](Self::new_private).
    pub fn is_private(&self) -> bool {
        self.ownership == Ownership::Private
    }

    pub(crate) fn enter(&self) -> Result<Current> {
        // SAFETY: the driver checks the handle.
        unsafe { cu!(cuCtxPushCurrent_v2(self.raw())) }.map(|()| Current { _mode: BesideCapture::new() })
    }

    /// Runs a destructor's work in this context, unless that has become pointless or unsafe.
    pub(crate) fn release(&self, free: impl FnOnce() -> Code) {
        if may_free()
            && self.is_alive()
            && let Ok(_current) = self.enter()
        {
            let _ = check("a free", free());
        }
    }

    fn attribute(&self, name: CUdevice_attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe { cu!(cuDeviceGetAttribute(&mut value, name, self.device)) }.map(|()| value)
    }

    fn raw(&self) -> CUcontext {
        with_exposed_provenance_mut(self.raw)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: each undoes what made this context, and all that was made in it holds a reference to it.
        let _ = unsafe {
            match self.ownership {
                Ownership::Primary if may_free() => api::cuDevicePrimaryCtxRelease_v2(self.device),
                Ownership::Private if may_free() => api::cuCtxDestroy_v2(self.raw()),
                _ => return,
            }
        };
    }
}
