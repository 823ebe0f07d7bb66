//! Decides whether a waiting rank spins or gives its core away. Spinning on a shared core costs a whole time slice.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use allhands_tl::os;

/// Fruitless polls after which the core is offered to others: some tens of microseconds.
pub(crate) const POLLS_BEFORE_YIELD: u32 = 1000;
/// On a shared core, the kernel is asked only this often whether yields still let something else run.
const YIELDS_PER_CHECK: u32 = 64;

thread_local! {
    /// This thread's yields since its last check, and the times that it had been switched out by then.
    static YIELDS: Cell<(u32, u64)> = const { Cell::new((0, 0)) };
}

/// Threads update these without exchanges: a lost count only moves a yield.
pub(crate) struct Pacer {
    is_crowded: bool,
    is_contended: AtomicBool,
    idle_polls: AtomicU32,
}

impl Pacer {
    /// `is_crowded` if the host is known to have more ranks than cores.
    pub fn new(is_crowded: bool) -> Self {
        Self { is_crowded, is_contended: AtomicBool::new(false), idle_polls: AtomicU32::new(0) }
    }

    #[inline]
    pub fn shares_core(&self) -> bool {
        self.is_crowded || self.is_contended.load(Relaxed)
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

    /// Yields, and learns from the kernel's count of switches whether that lets anything else run.
    pub fn give_way(&self) {
        if self.is_crowded {
            return std::thread::yield_now();
        }
        let (yields, switches) =
            if self.is_contended.load(Relaxed) { YIELDS.get() } else { (YIELDS_PER_CHECK, os::preemptions()) };
        std::thread::yield_now();
        if yields < YIELDS_PER_CHECK {
            return YIELDS.set((yields + 1, switches));
        }
        YIELDS.set((0, os::preemptions()));
        self.is_contended.store(YIELDS.get().1 > switches, Relaxed);
    }
}
