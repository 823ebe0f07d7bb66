//! CUDA graphs: a stream's work, captured once and replayed.

use std::ptr::null_mut;

use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{CUgraph, CUgraphExec};

use crate::error::{Error, Result, cu};
use crate::{Stream, api};

/// An executable graph, and the stream that replays it. Making or dropping one may wait for the whole context.
pub struct Graph<'a> {
    stream: &'a Stream,
    raw: CUgraphExec,
}

impl<'a> Graph<'a> {
    /// Captures what `enqueue` puts on the stream, without running it. Other threads may use CUDA meanwhile.
    pub fn capture<E: From<Error>>(stream: &'a Stream, enqueue: impl FnOnce() -> Result<(), E>) -> Result<Self, E> {
        let _current = stream.context().enter()?;
        // SAFETY: the stream is borrowed.
        unsafe { cu!(cuStreamBeginCapture_v2(stream.raw(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)) }?;
        let enqueued = enqueue();
        // A failed capture must end too, or the stream stays unusable.
        let captured = Captured::end(stream);
        enqueued?;
        let captured = captured?;
        let mut raw = null_mut();
        // SAFETY: the captured graph is ours, and it writes one handle.
        unsafe { cu!(cuGraphInstantiateWithFlags(&mut raw, captured.raw, 0)) }?;
        Ok(Self { stream, raw })
    }

    /// Queues a replay.
    ///
    /// # Safety
    /// All that the captured work uses stays valid, and is left alone, until the stream has passed the replay.
    pub unsafe fn launch(&self) -> Result<()> {
        let _current = self.stream.context().enter()?;
        // SAFETY: the caller's promise.
        unsafe { cu!(cuGraphLaunch(self.raw, self.stream.raw())) }
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        // SAFETY: it is ours, and the driver lets a running replay finish.
        self.stream.context().release(|| unsafe { api::cuGraphExecDestroy(self.raw) });
    }
}

/// What a capture gives. The executable graph does not need it once it is made.
struct Captured<'a> {
    stream: &'a Stream,
    raw: CUgraph,
}

impl<'a> Captured<'a> {
    fn end(stream: &'a Stream) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the stream is borrowed, and it writes one handle.
        unsafe { cu!(cuStreamEndCapture(stream.raw(), &mut raw)) }?;
        Ok(Self { stream, raw })
    }
}

impl Drop for Captured<'_> {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        self.stream.context().release(|| unsafe { api::cuGraphDestroy(self.raw) });
    }
}
