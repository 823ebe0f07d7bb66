//! Makes progress until something is done: first by spinning, and then asleep until a peer or another thread rings.

use std::time::{Duration, Instant};

use crate::engine::{Engine, Parts};
use crate::progress::{Leaving, SPIN};
use crate::request::Driver;

/// For how long a thread goes on polling after it has announced its sleep. By then the stores of a peer that has missed
/// the announcement are here.
const GRACE: Duration = Duration::from_micros(3);
/// A sleep lasts for an eighth of the wait so far, within these limits. Timeouts and failures are noticed when it ends.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// The same, where only a poll shows that something can move.
const SHORTEST_POLLING_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_POLLING_SLEEP: Duration = Duration::from_millis(2);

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
        if should_sleep && sleep(engine, driver, idle, &is_done) {
            idle_since = None;
        }
    }
}

/// Says whether anything has moved instead.
#[cold]
fn sleep(engine: &Engine, driver: Driver, idle: Duration, is_done: &dyn Fn() -> bool) -> bool {
    let enter = |Parts { sleepers, requests, queue, .. }: &mut Parts| {
        sleepers.enter().then(|| requests.announce_sleep() && queue.allows_long_sleep(requests))
    };
    let Ok(Some(may_sleep_long)) = engine.with(enter) else {
        std::thread::yield_now();
        return false;
    };
    let has_moved = poll_through_grace(engine, driver);
    if !has_moved && !is_done() {
        engine.doorbell.wait(match may_sleep_long {
            true => (idle / 8).clamp(SHORTEST_SLEEP, LONGEST_SLEEP),
            false => (idle / 8).clamp(SHORTEST_POLLING_SLEEP, LONGEST_POLLING_SLEEP),
        });
    }
    let _ = engine.with(|parts| match parts.sleepers.leave() {
        Leaving::Last => parts.requests.announce_waking(),
        Leaving::First => engine.doorbell.ring(),
        Leaving::Other => {}
    });
    has_moved
}

/// Says whether anything has moved.
fn poll_through_grace(engine: &Engine, driver: Driver) -> bool {
    let announced = Instant::now();
    while announced.elapsed() < GRACE {
        if engine.pass(driver) {
            return true;
        }
    }
    engine.pass_for_certain(driver)
}
