//! Times a stream's work on the GPU's own clock.

use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys::{CUevent, CUevent_flags};

use crate::error::{Result, cu};
use crate::{Stream, api};

/// A pair of events around the work that is queued between [`start`](Self::start) and [`stop`](Self::stop).
pub struct Timer<'a> {
    start: TimedEvent<'a>,
    stop: TimedEvent<'a>,
}

impl<'a> Timer<'a> {
    /// A timer for this stream, which can be used again and again.
    pub fn new(stream: &'a Stream) -> Result<Self> {
        Ok(Self { start: TimedEvent::new(stream)?, stop: TimedEvent::new(stream)? })
    }

    /// Queues the first event.
    pub fn start(&self) -> Result<()> {
        self.start.record()
    }

    /// Queues the second.
    pub fn stop(&self) -> Result<()> {
        self.stop.record()
    }

    /// Waits until the stream has passed both, and gives the time between them.
    pub fn elapsed(&self) -> Result<Duration> {
        let _current = self.stop.stream.context().enter()?;
        let mut millis = 0.0;
        // SAFETY: the event is ours.
        unsafe { cu!(cuEventSynchronize(self.stop.raw)) }?;
        // SAFETY: both events are ours, and it writes one number.
        unsafe { cu!(cuEventElapsedTime(&mut millis, self.start.raw, self.stop.raw)) }?;
        Ok(Duration::from_secs_f64(f64::from(millis.max(0.0)) / 1e3))
    }
}

/// Unlike an [`Event`](crate::Event), it notes when it is passed.
struct TimedEvent<'a> {
    stream: &'a Stream,
    raw: CUevent,
}

impl<'a> TimedEvent<'a> {
    fn new(stream: &'a Stream) -> Result<Self> {
        let _current = stream.context().enter()?;
        let mut raw = null_mut();
        // SAFETY: it writes one handle.
        unsafe { cu!(cuEventCreate(&mut raw, CUevent_flags::CU_EVENT_DEFAULT as u32)) }?;
        Ok(Self { stream, raw })
    }

    fn record(&self) -> Result<()> {
        let _current = self.stream.context().enter()?;
        // SAFETY: the event is ours, and the stream is borrowed.
        unsafe { cu!(cuEventRecord(self.raw, self.stream.raw())) }
    }
}

impl Drop for TimedEvent<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.stream.context().release(|| unsafe { api::cuEventDestroy_v2(self.raw) });
    }
}
