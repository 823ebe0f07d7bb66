//! Decides whether a waiting rank spins or gives its core away. Spinning on a shared core costs a whole time slice.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Fruitless polls after which the core is offered to others: some tens of microseconds.
pub(crate) const POLLS_BEFORE_YIELD: u32 = 1000;
/// A yield that takes longer than this has let something else run.
const SWITCH_TIME: Duration = Duration::from_nanos(1500);
/// Quick yields in a row after which the core counts as ours again.
const QUICK_YIELDS: u32 = 16;

/// Threads update these without exchanges: a lost count only moves a yield.
pub(crate) struct Pacer {
    is_crowded: bool,
    suspicion: AtomicU32,
    idle_polls: AtomicU32,
}

impl Pacer {
    /// `is_crowded` if the host is known to have more ranks than cores.
    pub fn new(is_crowded: bool) -> Self {
        Self { is_crowded, suspicion: AtomicU32::new(0), idle_polls: AtomicU32::new(0) }
    }

    #[inline]
    pub fn shares_core(&self) -> bool {
        self.is_crowded || self.suspicion.load(Relaxed) > 0
    }

    #[inline]
    pub fn note_progress(&self) {
        self.idle_polls.store(0, Relaxed);
    }

    /// Notes a fruitless poll that was as costly as `weight` looks at shared memory. Says whether it yielded.
    #[inline]
    pub fn note_idle(&self, weight: u32) -> bool {
        let polls = self.idle_polls.load(Relaxed).saturating_add(weight);
        self.idle_polls.store(polls, Relaxed);
        let should_yield = polls >= POLLS_BEFORE_YIELD || self.shares_core();
        if should_yield {
            self.give_way();
        }
        should_yield
    }

    pub fn give_way(&self) {
        if self.is_crowded {
            return std::thread::yield_now();
        }
        let before = Instant::now();
        std::thread::yield_now();
        let was_slow = before.elapsed() > SWITCH_TIME;
        self.suspicion
            .store(if was_slow { QUICK_YIELDS } else { self.suspicion.load(Relaxed).saturating_sub(1) }, Relaxed);
    }
}
