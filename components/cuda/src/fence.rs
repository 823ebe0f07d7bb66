//! Lets a call follow the work that is on a context's legacy default stream when it is posted.
//!
//! A busy stream is marked with an event. But while a call holds a stream, a free may be waiting for it, and
//! until then the driver blocks whoever creates, records or destroys an event. Queries never block. So a fence then
//! only asks whether the stream is idle, and gets its event when none is held or just before the next one is.

use std::ptr::without_provenance_mut;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use cudarc::driver::sys::{CUresult, CUstream, CUstreamCaptureStatus};

use crate::api::{self, Code};
use crate::context::Current;
use crate::error::{Result, is_done};
use crate::{Context, Event};

/// `CU_STREAM_LEGACY`, which belongs to the current context.
const LEGACY: CUstream = without_provenance_mut(1);

/// One for the process, since any held stream can block any caller in its context.
static HELD_STREAMS: Mutex<HeldStreams> = Mutex::new(HeldStreams { count: 0, exclusions: 0, fences: Vec::new() });
static EXCLUSION_ENDED: Condvar = Condvar::new();

struct HeldStreams {
    count: usize,
    /// The live values of [`NoHeldStreams`].
    exclusions: usize,
    /// Those that may still lack an event.
    fences: Vec<Weak<Fence>>,
}

/// The events of fences, kept for reuse because destroying one may block.
#[derive(Clone, Default)]
pub struct FenceEvents(Arc<Mutex<Vec<Event>>>);

/// A point in a context's legacy default stream. By CUDA's rules it follows the work in all blocking streams too.
pub struct Fence {
    context: Arc<Context>,
    event: OnceLock<Event>,
    spares: FenceEvents,
}

impl Fence {
    /// A fence after the stream's present work; `None` if there is none. It never waits for a held stream.
    pub fn new(spares: &FenceEvents, context: &Arc<Context>) -> Result<Option<Arc<Self>>> {
        if is_idle(context)? {
            return Ok(None);
        }
        let fence = Arc::new(Self { context: context.clone(), event: OnceLock::new(), spares: spares.clone() });
        let mut held = lock(&HELD_STREAMS);
        if held.count == 0 {
            fence.record()?;
        } else {
            held.fences.retain(|fence| fence.strong_count() > 0);
            held.fences.push(Arc::downgrade(&fence));
        }
        Ok(Some(fence))
    }

    /// Whether the work before it is done.
    pub fn has_passed(&self) -> Result<bool> {
        if let Some(event) = self.event.get() {
            return event.has_passed();
        }
        if is_idle(&self.context)? {
            return Ok(true);
        }
        // The lock keeps streams from being held meanwhile.
        let held = lock(&HELD_STREAMS);
        if held.count == 0 {
            self.record()?;
        }
        Ok(false)
    }

    /// Of two threads that do this at once, the first to finish has recorded before either holds a stream.
    fn record(&self) -> Result<()> {
        if self.event.get().is_none() {
            let event = self.spares.take(&self.context)?;
            if !is_capturing(&self.context.enter()?) {
                event.record(LEGACY)?;
            }
            if let Err(unused) = self.event.set(event) {
                lock(&self.spares.0).push(unused);
            }
        }
        Ok(())
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        lock(&self.spares.0).extend(self.event.take());
    }
}

impl FenceEvents {
    fn take(&self, context: &Arc<Context>) -> Result<Event> {
        let mut spares = lock(&self.0);
        if let Some(place) = spares.iter().rposition(|event| event.context().id() == context.id()) {
            return Ok(spares.swap_remove(place));
        }
        drop(spares);
        Event::new(context)
    }
}

/// Counts a stream as held by a call while it lives.
pub struct HeldStream(());

impl HeldStream {
    /// First gives all fences their events, so that none waits for this call. It may wait for a context's locks.
    pub fn new() -> Result<Self> {
        let mut held = EXCLUSION_ENDED
            .wait_while(lock(&HELD_STREAMS), |held| held.exclusions > 0)
            .unwrap_or_else(PoisonError::into_inner);
        held.count += 1;
        let counted = Self(());
        let fences: Vec<_> = held.fences.iter().filter_map(Weak::upgrade).collect();
        drop(held);
        fences.iter().try_for_each(|fence| fence.record()).map(|()| counted)
    }
}

impl Drop for HeldStream {
    fn drop(&mut self) {
        lock(&HELD_STREAMS).count -= 1;
    }
}

/// While it lives, no call of this process holds a stream. So one may do what waits for all streams and blocks the
/// other threads' posts meanwhile, such as a free.
pub struct NoHeldStreams(());

impl NoHeldStreams {
    /// `None` if a stream is held.
    pub fn new() -> Option<Self> {
        let mut held = lock(&HELD_STREAMS);
        (held.count == 0).then(|| {
            held.exclusions += 1;
            Self(())
        })
    }
}

impl Drop for NoHeldStreams {
    fn drop(&mut self) {
        lock(&HELD_STREAMS).exclusions -= 1;
        EXCLUSION_ENDED.notify_all();
    }
}

fn is_idle(context: &Context) -> Result<bool> {
    let current = context.enter()?;
    if is_capturing(&current) {
        return Ok(true);
    }
    // SAFETY: every context has this stream.
    is_done("cuStreamQuery", unsafe { api::cuStreamQuery(LEGACY) })
}

/// While a blocking stream is being captured, any other use of the legacy stream would ruin the graph.
fn is_capturing(_: &Current) -> bool {
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32;
    // SAFETY: every context has this stream, and the call writes one status.
    let code = unsafe { api::cuStreamIsCapturing(LEGACY, (&raw mut status).cast()) };
    code == CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as Code
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::{HeldStream, NoHeldStreams};

    #[test]
    fn no_stream_is_held_during_a_free() {
        let exclusion = NoHeldStreams::new().unwrap();
        let (sender, holds) = mpsc::channel();
        std::thread::spawn(move || sender.send(HeldStream::new().unwrap()));
        assert!(holds.recv_timeout(Duration::from_millis(100)).is_err());
        drop(exclusion);
        let hold = holds.recv_timeout(Duration::from_secs(20)).unwrap();
        assert!(NoHeldStreams::new().is_none());
        drop(hold);
        assert!(NoHeldStreams::new().is_some());
    }
}
