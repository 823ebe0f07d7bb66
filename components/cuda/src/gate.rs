//! Lets a stream and the host take turns, through two counters in pinned memory. No kernel spins.
//!
//! A post puts marks and holds on the stream. The host then watches the marks pass, and opens the holds one by one.
//! It calls no CUDA function for either, so it can never wait for the stream that it is to release.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::enqueue::has_reached;
use crate::error::Result;
use crate::fence::HeldStream;
use crate::memory::Pinned;
use crate::{Context, Enqueuer};

const SLOTS_AT_ONCE: usize = 512;

/// The counters of gates, kept for reuse. Freeing them waits for the whole context, which another gate may be holding.
#[derive(Clone, Default)]
pub struct GatePool(Arc<Mutex<Vec<Slot>>>);

/// Both counters only grow, so a stream that looks late is not held by the slot's next use.
#[derive(Clone)]
struct Slot {
    context: u64,
    memory: Arc<Pinned>,
    index: usize,
}

/// A point in a stream whose passing the host can see.
#[derive(Clone, Copy)]
pub struct Mark(u32);

/// The marks and holds of one post. Dropping it opens all holds.
pub struct Gate {
    slot: Slot,
    last_mark: Mark,
    last_hold: u32,
    pool: GatePool,
    _held: HeldStream,
}

impl Gate {
    /// A gate for a stream of `context`. It may wait for the context's locks.
    pub fn new(pool: &GatePool, context: &Arc<Context>) -> Result<Self> {
        let held = HeldStream::new()?;
        let slot = pool.take(context)?;
        let last_mark = Mark(slot.marks().load(Relaxed));
        Ok(Self { last_mark, last_hold: slot.openings().load(Relaxed), slot, pool: pool.clone(), _held: held })
    }

    /// Marks the end of the stream.
    pub fn mark(&mut self, stream: &Enqueuer) -> Result<Mark> {
        let next = self.last_mark.0.wrapping_add(1);
        stream.write(self.slot.marks(), next)?;
        self.last_mark = Mark(next);
        Ok(self.last_mark)
    }

    /// Makes another stream's later work follow a mark.
    pub fn follow(&self, mark: Mark, stream: &Enqueuer) -> Result<()> {
        stream.wait_until(self.slot.marks(), mark.0)
    }

    /// Holds the stream's later work until the host opens this hold.
    pub fn hold(&mut self, stream: &Enqueuer) -> Result<()> {
        self.last_hold = self.last_hold.wrapping_add(1);
        stream.wait_until(self.slot.openings(), self.last_hold)
    }

    /// Whether the work before a mark is done.
    pub fn has_passed(&self, mark: Mark) -> bool {
        has_reached(self.slot.marks().load(Acquire), mark.0)
    }

    /// The same for the last mark.
    pub fn has_passed_all(&self) -> bool {
        self.has_passed(self.last_mark)
    }

    /// Opens the oldest hold that is still closed.
    pub fn open_next(&self) {
        self.slot.openings().fetch_add(1, Release);
    }

    /// Opens every hold.
    pub fn open_all(&self) {
        self.slot.openings().store(self.last_hold, Release);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open_all();
        // A late mark would disturb the next user, so such a slot only keeps its memory.
        let context = if self.has_passed_all() { self.slot.context } else { u64::MAX };
        self.pool.slots().push(Slot { context, ..self.slot.clone() });
    }
}

impl Slot {
    // The first values do not matter, as all comparisons are cyclic.
    fn marks(&self) -> &AtomicU32 {
        self.memory.word(2 * self.index)
    }

    fn openings(&self) -> &AtomicU32 {
        self.memory.word(2 * self.index + 1)
    }
}

impl GatePool {
    fn take(&self, context: &Arc<Context>) -> Result<Slot> {
        loop {
            let mut slots = self.slots();
            if let Some(place) = slots.iter().rposition(|slot| slot.context == context.id()) {
                return Ok(slots.swap_remove(place));
            }
            drop(slots);
            let memory = Arc::new(Pinned::new(context, SLOTS_AT_ONCE * 2 * size_of::<AtomicU32>())?);
            let slot = |index| Slot { context: context.id(), memory: memory.clone(), index };
            self.slots().extend((0..SLOTS_AT_ONCE).map(slot));
        }
    }

    fn slots(&self) -> MutexGuard<'_, Vec<Slot>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
