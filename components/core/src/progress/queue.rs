//! The progress loop. It moves the posted requests along, at a cost that does not grow with their number.
//!
//! A post calls [`Queue::submit`], which gives the request its first turn and queues it unless that finishes it. From
//! then on only [`Queue::pass`] moves it, whoever polls. Every running request is in the queue, oldest first. One that
//! finishes far from both ends leaves a gap, since closing that would cost as much as the queue is long.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use allhands_tl::os::coarse_clock;
use smallvec::SmallVec;

use super::watchdog::{Watchdog, WatchedRequest, place_of};
use crate::control::Control;
use crate::error::Error;
use crate::request::{Driver, PendingCallback, RequestState, Requests, Turn};
use crate::team::Registry;

/// One pass visits this many of the oldest unfinished requests, and at times as many of the others in turn.
const FRONT: usize = 32;
/// The requests behind the front are visited when the starvation counter reaches this. A pass that moves something adds
/// one, and a pass in which the front is blocked adds more.
const STARVATION_LIMIT: u32 = 64;
const STARVATION_WHEN_BLOCKED: u32 = 8;
/// With this many requests in the queue, a new one waits for its turn instead of overtaking them.
const BACKLOG: usize = 64;
/// The turns for which a queued request stays on the fast path. Most finish by then, and never need memory for tasks.
const FAST_TURNS: u8 = 16;
const FAST_TURNS_WHEN_AWAITED: u8 = 64;

/// What one pass came to.
#[derive(Default)]
pub(crate) struct Pass {
    pub has_moved: bool,
    pub callbacks: SmallVec<[PendingCallback; 4 * FRONT]>,
}

pub(crate) struct Queue {
    /// It has no gap in its front, and none at its back.
    running: VecDeque<WatchedRequest>,
    gaps: usize,
    /// Each running request's serial, by its index.
    serials: Vec<u64>,
    last_serial: u64,
    /// The place at which the next visit behind the front starts.
    rotation: usize,
    starvation: u32,
    watchdog: Watchdog,
    registry: Arc<Registry>,
    /// The registry's count when the queue was last searched for requests on failed teams.
    failures_seen: u64,
}

impl Queue {
    pub fn new(control: Control, registry: Arc<Registry>, default_timeout: Option<Duration>) -> Self {
        Self {
            running: VecDeque::new(),
            gaps: 0,
            serials: Vec::new(),
            last_serial: 0,
            rotation: 0,
            starvation: 0,
            watchdog: Watchdog::new(control, default_timeout),
            registry,
            failures_seen: 0,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    #[cfg(feature = "cuda")]
    pub fn len(&self) -> usize {
        self.running.len() - self.gaps
    }

    /// Whether the doorbell and one pass are enough to notice that any request can move.
    pub fn allows_long_sleep<Owner>(&self, requests: &Requests<Owner>) -> bool {
        self.running.len() <= FRONT && !self.running.iter().any(|watched| requests.state(watched.index).is_on_device())
    }

    /// Whether the newest request lets a poll sleep. A call that blocks its caller is the newest.
    pub fn lets_polls_sleep<Owner>(&self, requests: &Requests<Owner>) -> bool {
        self.running.back().is_some_and(|newest| requests.state(newest.index).lets_polls_sleep)
            && self.allows_long_sleep(requests)
    }

    /// Takes a request that has just been started. Its first turn may poll `patience` times in vain.
    #[inline(always)]
    pub fn submit<Owner>(&mut self, index: usize, patience: u32, requests: &mut Requests<Owner>) -> Turn {
        let turn = if self.running.len() < BACKLOG { requests.turn(index, true, patience) } else { Turn::Blocked };
        if !matches!(turn, Turn::Finished(_)) {
            self.enqueue(index, if requests.state(index).will_wait { FAST_TURNS_WHEN_AWAITED } else { FAST_TURNS });
        }
        turn
    }

    #[inline(always)]
    pub fn pass<Owner>(&mut self, requests: &mut Requests<Owner>, pass: &mut Pass) {
        // Leaves room for the callbacks of the visits behind the front, so that a pass allocates nothing.
        let most_callbacks = pass.callbacks.inline_size() - FRONT - 1;
        requests.poll();
        let mut place = 0;
        while place < self.running.len().min(FRONT) && pass.callbacks.len() < most_callbacks {
            let has_left = self.visit(place, requests, pass);
            place += usize::from(!has_left);
        }
        if self.running.len() > FRONT {
            self.starvation += if pass.has_moved { 1 } else { STARVATION_WHEN_BLOCKED };
            if self.starvation >= STARVATION_LIMIT {
                self.visit_behind_front(requests, pass);
            }
        }
        let now = coarse_clock();
        if self.watchdog.is_due(now, requests.driver) {
            self.tick(now, requests, pass);
        }
    }

    /// Takes a running request out, for its owner to stop it.
    #[cold]
    pub fn remove(&mut self, index: usize) {
        if let Some(place) = self.serials.get(index).and_then(|serial| place_of(*serial, &self.running)) {
            self.remove_at(place);
        }
    }

    /// Fails everything that still runs as the context closes, and waits until nothing uses any buffer.
    pub fn fail_all<Owner>(&mut self, requests: &mut Requests<Owner>, pass: &mut Pass) {
        let error = Error::closed();
        while !self.running.is_empty() {
            self.fail_where(requests, pass, |_| Some(error.clone()));
            requests.poll();
        }
        for index in requests.withdrawn() {
            while !requests.drain(index) {}
        }
    }

    #[inline]
    fn enqueue(&mut self, index: usize, fast_turns: u8) {
        self.last_serial += 1;
        if self.serials.len() <= index {
            self.serials.resize(index + 1, 0);
        }
        self.serials[index] = self.last_serial;
        self.running.push_back(WatchedRequest::new(index, self.last_serial, fast_turns));
    }

    #[inline]
    fn remove_at(&mut self, place: usize) {
        self.watchdog.release(&mut self.running[place]);
        if place < FRONT {
            self.running.remove(place);
        } else {
            self.running[place].is_gap = true;
            self.gaps += 1;
        }
        if self.gaps > 0 {
            self.close_gaps();
        }
    }

    /// Closes those in the front and at the back, and all once they are half of the queue.
    fn close_gaps(&mut self) {
        while self.running.back().is_some_and(|newest| newest.is_gap) {
            self.running.pop_back();
            self.gaps -= 1;
        }
        while self.running.get(FRONT - 1).is_some_and(|watched| watched.is_gap) {
            self.running.remove(FRONT - 1);
            self.gaps -= 1;
        }
        if self.gaps > self.running.len() / 2 {
            self.running.retain(|watched| !watched.is_gap);
            self.gaps = 0;
        }
    }

    /// Visits the newest request and a few others in turn. Their messages overtake older ones and use up the
    /// receiver's budget, so this happens in every pass only while the front is blocked.
    fn visit_behind_front<Owner>(&mut self, requests: &mut Requests<Owner>, pass: &mut Pass) {
        self.starvation = if pass.has_moved { 0 } else { STARVATION_LIMIT };
        self.visit(self.running.len() - 1, requests, pass);
        for _ in 0..self.running.len().saturating_sub(FRONT).min(FRONT) {
            if self.running.len() <= FRONT {
                return;
            }
            self.rotation += 1;
            if !(FRONT..self.running.len()).contains(&self.rotation) {
                self.rotation = FRONT;
            }
            if !self.running[self.rotation].is_gap {
                self.visit(self.rotation, requests, pass);
            }
        }
    }

    /// Gives a request a turn. Says whether it has finished, and so left its place.
    #[inline]
    fn visit<Owner>(&mut self, place: usize, requests: &mut Requests<Owner>, pass: &mut Pass) -> bool {
        let watched = &mut self.running[place];
        let needs_caller = match requests.driver {
            Driver::Caller => false,
            Driver::Thread => requests.state(watched.index).has_serial_reduction(),
            Driver::ThreadOfSerialClient => requests.state(watched.index).needs_client_to_move(),
        };
        if needs_caller {
            return false;
        }
        watched.fast_turns_left = watched.fast_turns_left.saturating_sub(1);
        let may_take_fast_path = watched.fast_turns_left > 0;
        match requests.turn(watched.index, may_take_fast_path, 0) {
            Turn::Blocked => false,
            Turn::Moved => {
                watched.has_moved = true;
                pass.has_moved = true;
                false
            }
            Turn::Finished(callback) => {
                self.remove_at(place);
                pass.callbacks.extend(callback);
                pass.has_moved = true;
                true
            }
        }
    }

    #[cold]
    fn tick<Owner>(&mut self, now: Duration, requests: &mut Requests<Owner>, pass: &mut Pass) {
        let failures = self.registry.failures();
        if failures != self.failures_seen {
            self.failures_seen = failures;
            self.fail_where(requests, pass, |state| state.team.error().cloned());
            for team in self.registry.failed_teams() {
                requests.close_team(team);
            }
        }
        self.watchdog.find_quiet(now, &mut self.running, requests);
        if self.watchdog.quiet.is_empty() {
            return;
        }
        requests.poll_all();
        for step in 0..self.watchdog.quiet.len() {
            if let Some(place) = place_of(self.watchdog.quiet[step], &self.running) {
                // The fast path does not show whom it waits for.
                self.running[place].fast_turns_left = 0;
                self.visit(place, requests, pass);
            }
        }
        self.watchdog.report(now, &mut self.running, requests);
    }

    /// Fails the requests for which there is an error. Those whose buffers are still in use stay in the queue.
    fn fail_where<Owner>(
        &mut self,
        requests: &mut Requests<Owner>,
        pass: &mut Pass,
        error_of: impl Fn(&RequestState) -> Option<Error>,
    ) {
        self.gaps = 0;
        self.running.retain_mut(|watched| {
            if watched.is_gap {
                return false;
            }
            let Some(error) = error_of(requests.state(watched.index)) else { return true };
            self.watchdog.release(watched);
            let Turn::Finished(callback) = requests.fail(watched.index, error) else { return true };
            pass.callbacks.extend(callback);
            false
        });
    }
}
