//! Decides whether a waiting rank spins or gives its core away. Spinning on a shared core costs a whole time slice.
//!
//! A caller that polls yields. One that waits may also sleep, which takes some microseconds more. But a thread that
//! yields to a busy process loses its core for a time slice, where one that sleeps gets it back when it is woken.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use allhands_tl::os;

/// Fruitless polls after which the core is offered to others: some tens of microseconds.
const POLLS_BEFORE_YIELD: u32 = 1000;
/// A look at a socket costs about as much as this many at shared memory.
pub(crate) const NETWORK_POLL_WEIGHT: u32 = 20;
/// On a shared core, the kernel is asked only this often whether yields still let something else run.
const YIELDS_PER_CHECK: u32 = 64;

/// A wait spins for this long, and then yields until the second.
pub(crate) const SPIN: Duration = Duration::from_micros(20);
const SLEEP_AFTER: Duration = Duration::from_millis(1);
/// After a yield that has taken this long, a thread's waits do without for the second.
const SLOW_YIELD: Duration = Duration::from_micros(500);
const AVOID_YIELDS: Duration = Duration::from_millis(200);

/// One look at how often a thread has been switched out.
#[derive(Clone, Copy)]
struct Check {
    preemptions: u64,
    yields_since: u32,
}

thread_local! {
    static LAST_CHECK: Cell<Check> = const { Cell::new(Check { preemptions: 0, yields_since: 0 }) };
    static LAST_SLOW_YIELD: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Threads update these without exchanges: a lost count only moves a yield.
pub(crate) struct Pacer {
    is_oversubscribed: bool,
    is_contended: AtomicBool,
    idle_polls: AtomicU32,
}

impl Pacer {
    /// `is_oversubscribed` if the host is known to have more ranks than cores.
    pub fn new(is_oversubscribed: bool) -> Self {
        Self { is_oversubscribed, is_contended: AtomicBool::new(false), idle_polls: AtomicU32::new(0) }
    }

    #[inline]
    pub fn shares_core(&self) -> bool {
        self.is_oversubscribed || self.is_contended.load(Relaxed)
    }

    /// How often a caller that only waits may poll in vain under the engine's lock.
    #[inline]
    pub fn patience(&self, uses_network: bool) -> u32 {
        match self.shares_core() {
            true => 0,
            false if uses_network => POLLS_BEFORE_YIELD / NETWORK_POLL_WEIGHT,
            false => POLLS_BEFORE_YIELD,
        }
    }

    /// On a host with more ranks than cores, lets the others run during a post, and says whether it has. That happens under
    /// the engine's lock, so it does not while yields are slow.
    #[inline]
    pub fn yield_in_post(&self) -> bool {
        self.is_oversubscribed && {
            let now = Instant::now();
            let may_yield = !avoids_yields(now);
            if may_yield {
                self.give_way_and_time(now);
            }
            may_yield
        }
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

    /// Whether polls on a shared core have been fruitless for long: with a network, some hundred microseconds.
    #[inline]
    pub fn has_yielded_for_long(&self) -> bool {
        self.idle_polls.load(Relaxed) >= POLLS_BEFORE_YIELD && self.shares_core()
    }

    /// For a wait in which nothing has moved for `idle`. Spins or yields once, unless it says that it is time to sleep.
    pub fn should_sleep(&self, now: Instant, idle: Duration) -> bool {
        let avoids_yields = avoids_yields(now);
        let may_spin = !self.shares_core() || avoids_yields && !self.is_oversubscribed;
        if may_spin && idle < SPIN {
            return false;
        }
        if avoids_yields || idle >= SLEEP_AFTER {
            return true;
        }
        self.give_way_and_time(now);
        false
    }

    fn give_way_and_time(&self, now: Instant) {
        self.give_way();
        if now.elapsed() >= SLOW_YIELD {
            LAST_SLOW_YIELD.set(Some(now));
        }
    }

    /// Yields, and learns from the kernel's count of switches whether that lets anything else run.
    fn give_way(&self) {
        if self.is_oversubscribed {
            return std::thread::yield_now();
        }
        let last_check = match self.is_contended.load(Relaxed) {
            true => LAST_CHECK.get(),
            false => Check { yields_since: YIELDS_PER_CHECK, preemptions: os::preemptions() },
        };
        std::thread::yield_now();
        if last_check.yields_since < YIELDS_PER_CHECK {
            return LAST_CHECK.set(Check { yields_since: last_check.yields_since + 1, ..last_check });
        }
        let preemptions = os::preemptions();
        LAST_CHECK.set(Check { yields_since: 0, preemptions });
        self.is_contended.store(preemptions > last_check.preemptions, Relaxed);
    }
}

fn avoids_yields(now: Instant) -> bool {
    LAST_SLOW_YIELD.get().is_some_and(|then| now - then < AVOID_YIELDS)
}
