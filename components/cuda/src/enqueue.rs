//! Puts work on a stream, which may be the caller's and may be in a capture. Nothing here waits for that work.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use cudarc::driver::sys::{CUstreamCaptureStatus, CUstreamWaitValue_flags};

use crate::context::{BesideCapture, Current};
use crate::error::{Error, Result, cu, is_done};
use crate::{Context, Event, RawStream, Stream, api};

/// A stream whose context is current on this thread.
pub struct Enqueuer {
    raw: RawStream,
    context: Arc<Context>,
    /// Never used again in this process, unlike the handle.
    id: u64,
    capture: Option<u64>,
    _current: Current,
}

impl Enqueuer {
    /// For a caller's stream. `home` stands in for the context of the default stream if the thread has none.
    pub fn new(raw: RawStream, home: impl FnOnce() -> Option<Arc<Context>>) -> Result<Self> {
        Self::in_context(raw, Context::of_stream(raw).or_else(|error| home().ok_or(error))?)
    }

    /// For a stream of our own.
    ///
    /// # Safety
    /// The stream outlives the result.
    pub unsafe fn of(stream: &Stream) -> Result<Self> {
        // SAFETY: the caller's promise.
        Self::in_context(unsafe { stream.as_raw() }, stream.context().clone())
    }

    fn in_context(raw: RawStream, context: Arc<Context>) -> Result<Self> {
        let current = context.enter()?;
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut capture = 0;
        // SAFETY: the stream's maker vouched for it, and the last three answers are optional.
        unsafe {
            cu!(cuStreamGetCaptureInfo_v2(raw.raw(), &mut status, &mut capture, null_mut(), null_mut(), null_mut()))
        }?;
        let mut id = 0;
        let capture = match status {
            // SAFETY: as above.
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => unsafe {
                cu!(cuStreamGetId(raw.raw(), &mut id)).map(|()| None)?
            },
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE => Some(capture),
            _ => return Err(Error::Invalid("the stream's capture has already been invalidated".into())),
        };
        Ok(Self { raw, context, id, capture, _current: current })
    }

    /// The stream's context.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Tells the stream from all others. It means nothing in a capture.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Tells the capture that the stream is in from all others.
    pub fn capture(&self) -> Option<u64> {
        self.capture
    }

    /// Whether all its work is done. Not in a capture.
    pub fn is_idle(&self) -> Result<bool> {
        let _mode = BesideCapture::new();
        // SAFETY: the stream's maker vouched for it.
        is_done("cuStreamQuery", unsafe { api::cuStreamQuery(self.raw.raw()) })
    }

    /// Copies between pinned or device memory.
    ///
    /// # Safety
    /// Both ranges stay valid, and are left alone, until the stream has passed the copy. They do not overlap.
    pub unsafe fn copy(&self, from: usize, to: usize, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cu!(cuMemcpyAsync(to as u64, from as u64, len, self.raw.raw())) }
    }

    /// The same for ranges that may overlap.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    pub unsafe fn shift(&self, from: usize, to: usize, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let copy = |from, to| unsafe { self.copy(from, to, len) };
        if from.abs_diff(to) >= len {
            return copy(from, to);
        }
        self.with_temporary(len, |temporary| copy(from, temporary).and_then(|()| copy(temporary, to)))
    }

    /// Gives `enqueue` the address of device memory that lasts for the work that it adds.
    pub fn with_temporary(&self, len: usize, enqueue: impl FnOnce(usize) -> Result<()>) -> Result<()> {
        let mut address = 0;
        // SAFETY: it writes one address.
        unsafe { cu!(cuMemAllocAsync(&mut address, len.max(1), self.raw.raw())) }?;
        let outcome = enqueue(address as usize);
        // SAFETY: the memory is ours, and is freed in the stream's order.
        outcome.and(unsafe { cu!(cuMemFreeAsync(address, self.raw.raw())) })
    }

    /// Has a thread of the driver's run `work`, which must neither call CUDA nor panic. Not in a capture.
    pub fn run_on_host<F: FnOnce() + Send + 'static>(&self, work: F) -> Result<()> {
        unsafe extern "C" fn run<F: FnOnce()>(work: *mut c_void) {
            // SAFETY: it is the box from below, and the driver calls this once.
            let work = unsafe { Box::from_raw(work.cast::<F>()) };
            work();
        }
        assert!(self.capture.is_none(), "a graph would run it more than once");
        // SAFETY: see `run`. After an error the box only leaks.
        unsafe { cu!(cuLaunchHostFunc(self.raw.raw(), Some(run::<F>), Box::into_raw(Box::new(work)).cast())) }
    }

    /// Marks the work so far with an event of this context.
    pub fn record(&self, event: &Event) -> Result<()> {
        event.record(self.raw.raw())
    }

    /// Makes later work follow the event's.
    pub fn wait_for_event(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { cu!(cuStreamWaitEvent(self.raw.raw(), event.raw(), 0)) }
    }

    pub(crate) fn raw(&self) -> RawStream {
        self.raw
    }

    /// Writes a word of [`Pinned`](crate::memory::Pinned) memory once the work so far is done.
    pub(crate) fn write(&self, word: &AtomicU32, value: u32) -> Result<()> {
        // SAFETY: the driver checks the address, and waits for the stream before it frees the word.
        unsafe { cu!(cuStreamWriteValue32_v2(self.raw.raw(), word.as_ptr().addr() as u64, value, 0)) }
    }

    /// Holds later work until such a word has counted up to `value`, which may be past a wrap.
    pub(crate) fn wait_until(&self, word: &AtomicU32, value: u32) -> Result<()> {
        self.wait(word.as_ptr().addr(), value, CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ)
    }

    /// Holds later work until the word at this address of the GPU's is not zero.
    pub(crate) fn wait_for_any_bit(&self, address: usize) -> Result<()> {
        self.wait(address, u32::MAX, CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_AND)
    }

    fn wait(&self, address: usize, value: u32, condition: CUstreamWaitValue_flags) -> Result<()> {
        // SAFETY: as for a write.
        unsafe { cu!(cuStreamWaitValue32_v2(self.raw.raw(), address as u64, value, condition as u32)) }
    }
}

/// Whether a counter that wraps has reached `value`.
pub(crate) fn has_reached(counter: u32, value: u32) -> bool {
    counter.wrapping_sub(value) as i32 >= 0
}
