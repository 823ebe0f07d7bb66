//! Streams and events.

use std::ffi::c_void;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::Arc;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUstream, CUstream_flags};

use crate::context::BesideCapture;
use crate::error::{Result, cu, is_done};
use crate::{Context, RawStream, api};

/// A stream that does not wait for the default one.
pub struct Stream {
    context: Arc<Context>,
    raw: RawStream,
}

impl Stream {
    /// A new stream.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let _current = context.enter()?;
        let mut raw = null_mut();
        // SAFETY: it writes one handle.
        unsafe { cu!(cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        // SAFETY: the handle is used only while this stream lives.
        let raw = unsafe { RawStream::new(raw.cast()) };
        Ok(Self { context: context.clone(), raw })
    }

    /// # Safety
    /// The result is used only while the stream lives.
    pub unsafe fn as_raw(&self) -> RawStream {
        self.raw
    }

    /// The `CUstream`.
    pub fn as_ptr(&self) -> *mut c_void {
        self.raw().cast()
    }

    /// Whether all its work is done. This also reports a fault anywhere in the context.
    pub fn is_idle(&self) -> Result<bool> {
        let _mode = BesideCapture::new();
        // SAFETY: the stream is ours.
        is_done("cuStreamQuery", unsafe { api::cuStreamQuery(self.raw()) })
    }

    /// Waits until all its work is done.
    pub fn synchronize(&self) -> Result<()> {
        let _mode = BesideCapture::new();
        // SAFETY: the stream is ours.
        unsafe { cu!(cuStreamSynchronize(self.raw())) }
    }

    /// Queues a copy between any two kinds of memory.
    ///
    /// # Safety
    /// Both ranges stay valid, and are left alone, until the stream has passed the copy.
    pub unsafe fn copy(&self, from: usize, to: usize, len: usize) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe { cu!(cuMemcpyAsync(to as u64, from as u64, len, self.raw())) }
    }

    /// Its context.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub(crate) fn raw(&self) -> CUstream {
        self.raw.raw()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours.
        self.context.release(|| unsafe { api::cuStreamDestroy_v2(self.raw()) });
    }
}

/// A point in a stream.
pub struct Event {
    context: Arc<Context>,
    raw: usize,
}

impl Event {
    /// A new event.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let _current = context.enter()?;
        let mut raw = null_mut();
        // SAFETY: it writes one handle.
        unsafe { cu!(cuEventCreate(&mut raw, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)) }?;
        Ok(Self { context: context.clone(), raw: raw.expose_provenance() })
    }

    /// Whether the stream has passed it.
    pub fn has_passed(&self) -> Result<bool> {
        let _mode = BesideCapture::new();
        // SAFETY: the event is ours.
        is_done("cuEventQuery", unsafe { api::cuEventQuery(self.raw()) })
    }

    /// Waits until the stream has passed it.
    pub fn wait(&self) -> Result<()> {
        let _mode = BesideCapture::new();
        // SAFETY: the event is ours.
        unsafe { cu!(cuEventSynchronize(self.raw())) }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn record(&self, stream: CUstream) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the event is ours, and the stream comes from a wrapper that vouches for it.
        unsafe { cu!(cuEventRecord(self.raw(), stream)) }
    }

    pub(crate) fn raw(&self) -> CUevent {
        with_exposed_provenance_mut(self.raw)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.context.release(|| unsafe { api::cuEventDestroy_v2(self.raw()) });
    }
}
