//! Tells the control plane which requests do not move, and whom they wait for. It decides nothing itself.
//!
//! The queue calls [`Watchdog::tick`] a few dozen times a second while the application polls, and
//! [`Watchdog::release`] when a request leaves. A tick looks at a bounded number of requests, and only a few of each
//! team are reported at a time, so the cost does not grow with the outstanding calls.

use std::collections::VecDeque;
use std::time::Duration;

use allhands_control::{Awaited, TeamKey, Trouble, Wait};

use crate::control::Control;
use crate::request::{RequestState, Requests};

const TICK: Duration = Duration::from_millis(20);
/// A request that has not moved for this long is blocked.
const QUIET: Duration = Duration::from_millis(100);
const REPORT_INTERVAL: Duration = Duration::from_millis(50);

/// Every tick looks at this many of the oldest requests, at the newest, and at this many of the others in turn.
const OLDEST_IN_TICK: usize = 64;
const OTHERS_IN_TICK: usize = 512;
/// A team's later calls mostly wait for its earlier ones, so these few speak for them.
const MAX_REPORTED_IN_TEAM: usize = 4;
const MAX_REPORTED: usize = 256;

/// A running request, as the queue holds it.
pub(super) struct WatchedRequest {
    pub index: usize,
    /// Counts the posts that were queued, so the queue is sorted by it.
    pub serial: u64,
    /// The turns for which it may stay on the fast path, which does not show whom it waits for.
    pub fast_turns_left: u8,
    pub has_moved: bool,
    /// Whether it has had a full turn since it was last reported. If not, what it seems to wait for may have come.
    pub has_had_full_turn: bool,
    is_reported: bool,
    /// Unset until its first tick, so that a post reads no clock.
    times: Option<Times>,
}

#[derive(Clone, Copy)]
struct Times {
    posted: Duration,
    moved: Duration,
}

impl WatchedRequest {
    #[inline]
    pub fn new(index: usize, serial: u64, fast_turns: u8) -> Self {
        Self {
            index,
            serial,
            fast_turns_left: fast_turns,
            has_moved: false,
            has_had_full_turn: false,
            is_reported: false,
            times: None,
        }
    }
}

/// A request that the control plane holds for blocked.
struct Reported {
    serial: u64,
    team: TeamKey,
    call: u64,
    has_trouble: bool,
    next_report: Duration,
}

pub(super) struct Watchdog {
    control: Control,
    default_timeout: Option<Duration>,
    next_tick: Duration,
    /// The place in the queue at which the next look at the others starts.
    rotation: usize,
    reported: Vec<Reported>,
}

impl Watchdog {
    pub fn new(control: Control, default_timeout: Option<Duration>) -> Self {
        Self { control, default_timeout, next_tick: Duration::ZERO, rotation: 0, reported: Vec::new() }
    }

    #[inline]
    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.next_tick
    }

    pub fn tick<Owner>(&mut self, now: Duration, queue: &mut VecDeque<WatchedRequest>, requests: &Requests<Owner>) {
        self.next_tick = now + TICK;
        for place in self.places_to_check(queue) {
            let watched = &mut queue[place];
            if !requests.state(watched.index).team.is_internal {
                self.check(now, watched, requests);
            }
        }
    }

    /// Takes back the report on a request, if there is one.
    #[inline]
    pub fn release(&mut self, watched: &mut WatchedRequest) {
        if std::mem::take(&mut watched.is_reported) {
            self.report_unblocked(watched.serial);
        }
    }

    #[cold]
    fn report_unblocked(&mut self, serial: u64) {
        for reported in self.reported.extract_if(.., |reported| reported.serial == serial) {
            self.control.report_unblocked(reported.team, reported.call);
        }
    }

    /// The first and the last request come first, since a caller most likely waits for one of them.
    fn places_to_check(&mut self, queue: &VecDeque<WatchedRequest>) -> Vec<usize> {
        let Some(newest) = queue.len().checked_sub(1) else { return Vec::new() };
        let mut places = vec![0, newest];
        places.extend(1..newest.min(OLDEST_IN_TICK));
        if !(OLDEST_IN_TICK..newest).contains(&self.rotation) {
            self.rotation = OLDEST_IN_TICK;
        }
        places.extend((self.rotation..newest).take(OTHERS_IN_TICK));
        self.rotation += OTHERS_IN_TICK;
        let place_of =
            |reported: &Reported| queue.binary_search_by_key(&reported.serial, |watched| watched.serial).ok();
        places.extend(self.reported.iter().filter_map(place_of));
        places
    }

    fn check<Owner>(&mut self, now: Duration, watched: &mut WatchedRequest, requests: &Requests<Owner>) {
        let state = requests.state(watched.index);
        let mut times = watched.times.unwrap_or(Times { posted: now, moved: now });
        if std::mem::take(&mut watched.has_moved) {
            times.moved = now;
        }
        watched.times = Some(times);

        let blocked_for = now - times.moved;
        let expired = state.timeout.or(self.default_timeout).filter(|limit| now - times.posted >= *limit);
        let trouble = state.fault.map(Trouble::Fault).or(expired.map(Trouble::TimedOut));
        if trouble.is_none() && blocked_for < QUIET {
            return self.release(watched);
        }
        let is_known_whom_it_awaits = watched.has_had_full_turn || state.fault.is_some();
        if watched.fast_turns_left > 0 && !is_known_whom_it_awaits {
            watched.fast_turns_left = 0;
            return;
        }
        if (is_known_whom_it_awaits || trouble.is_some()) && self.claim_report(now, watched, state, trouble.is_some()) {
            watched.has_had_full_turn = false;
            self.control.report_blocked(describe(state, blocked_for, trouble, requests));
        }
    }

    /// Says whether the request is to be reported now, and if so notes that it has been.
    fn claim_report(
        &mut self,
        now: Duration,
        watched: &mut WatchedRequest,
        state: &RequestState,
        has_trouble: bool,
    ) -> bool {
        let team = state.team.key;
        let next_report = now + REPORT_INTERVAL;
        if watched.is_reported {
            let Some(reported) = self.reported.iter_mut().find(|reported| reported.serial == watched.serial) else {
                return false;
            };
            let is_due = now >= reported.next_report || has_trouble && !reported.has_trouble;
            if is_due {
                reported.next_report = next_report;
                reported.has_trouble = has_trouble;
            }
            return is_due;
        }
        let mut in_team = self.reported.iter().filter(|reported| reported.team == team);
        watched.is_reported = match has_trouble {
            // One request in trouble fails the whole team.
            true => !in_team.any(|reported| reported.has_trouble),
            false => self.reported.len() < MAX_REPORTED && in_team.count() < MAX_REPORTED_IN_TEAM,
        };
        if watched.is_reported {
            self.reported.push(Reported {
                serial: watched.serial,
                team,
                call: state.record.id,
                has_trouble,
                next_report,
            });
        }
        watched.is_reported
    }
}

fn describe<Owner>(
    state: &RequestState,
    blocked_for: Duration,
    trouble: Option<Trouble>,
    requests: &Requests<Owner>,
) -> Wait {
    let mut peers: Vec<_> = state.schedule.awaited().collect();
    peers.sort_unstable();
    peers.dedup();
    Wait {
        team: state.team.key,
        call: state.record,
        callers: state.prepared.layout.shared_members(),
        blocked_for,
        awaited: peers.into_iter().map(|rank| Awaited { rank, is_connected: requests.is_connected(rank) }).collect(),
        trouble,
    }
}
