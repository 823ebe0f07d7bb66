//! Makes progress until something is done: first by spinning, and then asleep until a peer or another thread rings.

use std::time::{Duration, Instant};

use crate::engine::{Engine, Parts};
use crate::pacer::SPIN;
use crate::progress::{Leaving, Pass};
use crate::request::{Driver, PendingCallback};

/// For how long a thread goes on polling after it has announced its sleep. By then the stores of a peer that has missed
/// the announcement are here.
const GRACE: Duration = Duration::from_micros(3);
/// A sleep lasts for an eighth of the wait so far, within these limits. Timeouts and failures are noticed when it ends.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// The same, where only a poll shows that something can move.
const SHORTEST_POLLING_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_POLLING_SLEEP: Duration = Duration::from_millis(2);
/// The caller's loop has other work too, such as an MPI's own messages.
const LONGEST_SLEEP_IN_POLL: Duration = Duration::from_micros(250);

/// One call of progress by a caller that has a loop of its own.
#[inline]
pub(crate) fn poll(engine: &Engine) {
    if engine.is_busy() {
        engine.progress();
        if engine.pacer.has_yielded_for_long() {
            sleep_in_poll(engine);
        }
    }
}

/// Ranks that only yield keep their share of the cores, which the kernel then lacks for its work on the network.
#[cold]
fn sleep_in_poll(engine: &Engine) {
    if engine.lets_polls_sleep() && sleep(engine, Driver::Caller, Duration::ZERO, LONGEST_SLEEP_IN_POLL, &|| false) {
        engine.pacer.note_progress();
    }
}

pub(crate) fn drive_until(engine: &Engine, driver: Driver, is_done: impl Fn() -> bool) {
    let mut idle_since = None;
    while !is_done() {
        if engine.pass(driver) {
            idle_since = None;
            continue;
        }
        let now = Instant::now();
        let idle = now - *idle_since.get_or_insert(now);
        // The progress thread shares its core with a caller that computes, so it never yields.
        let should_sleep = if driver == Driver::Caller { engine.pacer.should_sleep(now, idle) } else { idle >= SPIN };
        if should_sleep && sleep(engine, driver, idle, LONGEST_SLEEP, &is_done) {
            idle_since = None;
        }
    }
}

/// Says whether anything has moved instead.
#[cold]
fn sleep(engine: &Engine, driver: Driver, idle: Duration, longest: Duration, is_done: &dyn Fn() -> bool) -> bool {
    let enter = |Parts { sleepers, requests, queue, .. }: &mut Parts| {
        sleepers.enter().then(|| requests.announce_sleep() && queue.allows_long_sleep(requests))
    };
    let Ok(Some(may_sleep_long)) = engine.with(enter) else {
        std::thread::yield_now();
        return false;
    };
    let mut pass = Pass::default();
    let has_moved = poll_through_grace(engine, driver, &mut pass);
    if !has_moved && !is_done() {
        let time = match may_sleep_long {
            true => (idle / 8).clamp(SHORTEST_SLEEP, LONGEST_SLEEP),
            false => (idle / 8).clamp(SHORTEST_POLLING_SLEEP, LONGEST_POLLING_SLEEP),
        };
        engine.doorbell.wait(time.min(longest));
    }
    let _ = engine.with(|parts| match parts.sleepers.leave() {
        Leaving::Last => parts.requests.announce_waking(),
        Leaving::First => engine.doorbell.ring(),
        Leaving::Other => {}
    });
    // Only now: until a woken sleeper has left, no thread can sleep, and a callback may take long or wait itself.
    pass.callbacks.drain(..).for_each(PendingCallback::run);
    has_moved
}

/// Says whether anything has moved or failed.
fn poll_through_grace(engine: &Engine, driver: Driver, pass: &mut Pass) -> bool {
    let announced = Instant::now();
    loop {
        let is_last = announced.elapsed() >= GRACE;
        engine.pass_without_callbacks(driver, is_last, pass);
        let has_moved = pass.has_moved || !pass.callbacks.is_empty();
        if has_moved || is_last {
            return has_moved;
        }
    }
}
