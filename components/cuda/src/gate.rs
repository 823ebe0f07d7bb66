//! Holds a caller's stream while a collective runs. The stream waits for a word in pinned memory, so no kernel spins.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUstreamCaptureStatus, CUstreamWaitValue_flags};

use crate::error::{Error, Result, cu};
use crate::memory::Pinned;
use crate::{Context, Event, RawStream};

const LATCHES_AT_ONCE: usize = 64;

/// Latches are never freed: that would wait for the whole context, which another gate may be holding.
static SPARE: Mutex<Vec<Latch>> = Mutex::new(Vec::new());

struct Latch {
    context: u64,
    /// Only grows, so a stream that looks late is not held by the latch's next use.
    openings: &'static AtomicU32,
    arrival: Event,
}

/// A point in a stream that later work cannot pass until this is dropped.
pub struct Gate(Option<Latch>);

impl Gate {
    /// Puts a gate at the end of `stream`, which belongs to `context`. It may wait for the context's locks.
    pub fn close(context: &Arc<Context>, stream: RawStream) -> Result<Self> {
        let (_current, mut capture) = (context.enter()?, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
        // SAFETY: the stream's maker vouched for it.
        unsafe { cu!(cuStreamIsCapturing(stream.raw(), &mut capture)) }?;
        if capture != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
            return Err(Error::Invalid("a collective cannot be captured in a CUDA graph".into()));
        }
        let mut gate = Self(None);
        let latch = gate.0.insert(Latch::take(context)?);
        let (word, next) = (latch.openings.as_ptr().addr() as u64, latch.openings.load(Relaxed).wrapping_add(1));
        latch.arrival.record(stream.raw())?;
        let at_least = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: as above, and the word is never freed.
        unsafe { cu!(cuStreamWaitValue32_v2(stream.raw(), word, next, at_least)) }.map(|()| gate)
    }

    /// Whether the stream's earlier work is done.
    pub fn is_reached(&self) -> Result<bool> {
        self.0.as_ref().map_or(Ok(true), |latch| latch.arrival.has_passed())
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if let Some(latch) = self.0.take() {
            latch.openings.store(latch.openings.load(Relaxed).wrapping_add(1), Release);
            spare().push(latch);
        }
    }
}

impl Latch {
    fn take(context: &Arc<Context>) -> Result<Self> {
        loop {
            let mut known = spare();
            if let Some(place) = known.iter().rposition(|latch| latch.context == context.id()) {
                return Ok(known.swap_remove(place));
            }
            drop(known);
            let fresh = Self::make_some(context)?;
            spare().extend(fresh);
        }
    }

    fn make_some(context: &Arc<Context>) -> Result<Vec<Self>> {
        let memory = std::mem::ManuallyDrop::new(Pinned::new(context, LATCHES_AT_ONCE * size_of::<AtomicU32>())?);
        let first = std::ptr::with_exposed_provenance_mut::<AtomicU32>(memory.address);
        // SAFETY: the memory is aligned, is zeroed here, and lasts as long as the context, whose id guards each use.
        let words = unsafe {
            first.write_bytes(0, LATCHES_AT_ONCE);
            std::slice::from_raw_parts(first, LATCHES_AT_ONCE)
        };
        words
            .iter()
            .map(|openings| Ok(Self { context: context.id(), openings, arrival: Event::new(context)? }))
            .collect()
    }
}

fn spare() -> MutexGuard<'static, Vec<Latch>> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}
