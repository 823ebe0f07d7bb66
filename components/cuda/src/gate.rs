//! Holds a caller's stream while a collective runs. The stream waits for a word in pinned memory, so no kernel spins.
//!
//! A post closes a gate, polls `is_reached` to learn that its input is ready, and drops the gate when it has ended in
//! any way. Dropping one calls no CUDA function, so it cannot wait for the stream that it releases.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{CUstreamCaptureStatus, CUstreamWaitValue_flags};

use crate::error::{Error, Result, cu};
use crate::fence::ClosedGate;
use crate::memory::Pinned;
use crate::{Context, Event, RawStream};

const SLOTS_AT_ONCE: usize = 64;

/// The parts of gates, kept for reuse. Freeing one waits for its whole context, which another gate may be holding.
#[derive(Clone, Default)]
pub struct GatePool(Arc<Mutex<Vec<GateSlot>>>);

struct GateSlot {
    context: u64,
    memory: Arc<Pinned>,
    index: usize,
    arrival: Event,
}

/// A point in a stream that later work cannot pass until this is dropped.
pub struct Gate {
    slot: Option<GateSlot>,
    spares: GatePool,
    _closed: ClosedGate,
}

impl Gate {
    /// Puts a gate at the end of `stream`, which belongs to `context`. It may wait for the context's locks.
    pub fn close(spares: GatePool, context: &Arc<Context>, stream: RawStream) -> Result<Self> {
        let _current = context.enter()?;
        let mut capture = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream's maker vouched for it.
        unsafe { cu!(cuStreamIsCapturing(stream.raw(), &mut capture)) }?;
        if capture != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
            return Err(Error::Invalid("a collective cannot be captured in a CUDA graph".into()));
        }
        let mut gate = Self { slot: None, spares, _closed: ClosedGate::new()? };
        let slot = gate.slot.insert(gate.spares.take(context)?);
        let word = slot.openings().as_ptr().addr() as u64;
        let next = slot.openings().load(Relaxed).wrapping_add(1);
        slot.arrival.record(stream.raw())?;
        let at_least = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: as above, and the driver waits for the stream before it frees the word.
        unsafe { cu!(cuStreamWaitValue32_v2(stream.raw(), word, next, at_least)) }.map(|()| gate)
    }

    /// Whether the stream's earlier work is done.
    pub fn is_reached(&self) -> Result<bool> {
        self.slot.as_ref().map_or(Ok(true), |slot| slot.arrival.has_passed())
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            slot.openings().fetch_add(1, Release);
            self.spares.list().push(slot);
        }
    }
}

impl GateSlot {
    /// Only grows, so a stream that looks late is not held by the slot's next use.
    fn openings(&self) -> &AtomicU32 {
        // SAFETY: the word lies in the memory, which is aligned. Its first value does not matter, as the wait
        // compares cyclically.
        unsafe { &*std::ptr::with_exposed_provenance::<AtomicU32>(self.memory.address).add(self.index) }
    }
}

impl GatePool {
    fn take(&self, context: &Arc<Context>) -> Result<GateSlot> {
        loop {
            let mut known = self.list();
            if let Some(place) = known.iter().rposition(|slot| slot.context == context.id()) {
                return Ok(known.swap_remove(place));
            }
            drop(known);
            let memory = Arc::new(Pinned::new(context, SLOTS_AT_ONCE * size_of::<AtomicU32>())?);
            let slot = |index| {
                Ok(GateSlot { context: context.id(), memory: memory.clone(), index, arrival: Event::new(context)? })
            };
            let fresh = (0..SLOTS_AT_ONCE).map(slot).collect::<Result<Vec<_>>>()?;
            self.list().extend(fresh);
        }
    }

    fn list(&self) -> MutexGuard<'_, Vec<GateSlot>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
