//! Tells the control plane which requests do not move, and whom they wait for. It decides nothing itself.
//!
//! A few dozen times a second, while anyone polls, the queue calls [`Watchdog::find_quiet`], gives those
//! requests a full turn, and calls [`Watchdog::report`]. So a report never names a peer whose message is here. The
//! queue calls [`Watchdog::release`] when a request leaves. A tick looks at a bounded number of requests, and a bounded number
//! are reported at a time, so the cost does not grow with the outstanding calls. Those must never hide one that has to
//! fail, so [`Priority`] lets such a request past the limits.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use allhands_control::{Awaited, PeerState, TeamKey, Trouble, Wait};
use allhands_schedule::Rank;
use foldhash::HashMap;

use crate::control::Control;
use crate::request::{Driver, Peers, RequestState, Requests};

const TICK: Duration = Duration::from_millis(20);
/// A request that has not moved for this long is blocked.
const QUIET: Duration = Duration::from_millis(100);
const REPORT_INTERVAL: Duration = Duration::from_millis(50);

/// Every tick looks at this many of the oldest requests, at the newest, and at this many of the others in turn.
const OLDEST_IN_TICK: usize = 64;
const OTHERS_IN_TICK: usize = 512;
/// Later calls among the same ranks mostly wait for earlier ones, so these few speak for them.
const MAX_REPORTED_IN_GROUP: usize = 4;
const MAX_REPORTED: usize = 256;

/// A running request, as the queue holds it.
pub(super) struct WatchedRequest {
    pub index: usize,
    /// Counts the posts that were queued, so the queue is sorted by it.
    pub serial: u64,
    /// The turns for which it may stay on the fast path, which does not show whom it waits for.
    pub fast_turns_left: u8,
    pub has_moved: bool,
    /// Whether it has finished, so that `index` may be another request's.
    pub is_gap: bool,
    is_reported: bool,
    /// Whether a caller's tick has seen it since it last moved.
    is_polled: bool,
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
            is_gap: false,
            is_reported: false,
            is_polled: false,
            times: None,
        }
    }
}

/// Why a request is reported.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Priority {
    /// It is among the first few that are blocked.
    Ordinary,
    /// The caller most likely waits for this one.
    Newest,
    /// It is in trouble, or one of its ranks has died. One such request fails its whole team.
    Doomed,
}

/// A request that the control plane holds for blocked.
struct Reported {
    serial: u64,
    team: TeamKey,
    /// See [`Peers::group`].
    group: u64,
    call: u64,
    priority: Priority,
    next_report: Duration,
}

/// What all the checks of one tick share.
struct Tick {
    now: Duration,
    newest_serial: u64,
    lost_peers: BTreeMap<Rank, PeerState>,
    /// By layout, since a large one takes long to search.
    has_dead_member: HashMap<u64, bool>,
}

impl Tick {
    fn has_dead_member(&mut self, peers: &Peers) -> bool {
        let is_dead = |rank| self.lost_peers.get(rank) == Some(&PeerState::Dead);
        match peers {
            _ if self.lost_peers.is_empty() => false,
            Peers::Members(layout) | Peers::AnyMember(layout) => {
                *self.has_dead_member.entry(layout.id).or_insert_with(|| layout.members().iter().any(is_dead))
            }
            Peers::Ends(ends) => ends.iter().flatten().any(is_dead),
        }
    }
}

pub(super) struct Watchdog {
    control: Control,
    default_timeout: Option<Duration>,
    /// The progress thread has its own, or a caller that polls seldom would never get a tick.
    next_caller_tick: Duration,
    next_thread_tick: Duration,
    /// The place in the queue at which the next look at the others starts.
    rotation: usize,
    reported: Vec<Reported>,
    /// The places in the queue that this tick looks at. It is kept so that a tick allocates nothing.
    places: Vec<usize>,
    /// The serials of those of them that do not move or are in trouble.
    pub quiet: Vec<u64>,
}

impl Watchdog {
    pub fn new(control: Control, default_timeout: Option<Duration>) -> Self {
        Self {
            control,
            default_timeout,
            next_caller_tick: Duration::ZERO,
            next_thread_tick: Duration::ZERO,
            rotation: 0,
            reported: Vec::new(),
            places: Vec::with_capacity(2 + OLDEST_IN_TICK + OTHERS_IN_TICK),
            quiet: Vec::new(),
        }
    }

    #[inline]
    pub fn is_due(&self, now: Duration, driver: Driver) -> bool {
        match driver {
            Driver::Caller => now >= self.next_caller_tick,
            Driver::Thread => now >= self.next_thread_tick,
            Driver::ThreadOfSerialClient => false,
        }
    }

    /// Begins a tick, and fills [`quiet`](Self::quiet).
    pub fn find_quiet<Owner>(
        &mut self,
        now: Duration,
        queue: &mut VecDeque<WatchedRequest>,
        requests: &Requests<Owner>,
    ) {
        self.next_thread_tick = now + TICK;
        if requests.driver == Driver::Caller {
            self.next_caller_tick = now + TICK;
        }
        self.quiet.clear();
        if queue.is_empty() {
            return;
        }
        self.choose_places(queue);
        for step in 0..self.places.len() {
            let watched = &mut queue[self.places[step]];
            if !watched.is_gap && self.examine(now, watched, requests.state(watched.index)).is_some() {
                self.quiet.push(watched.serial);
            }
            watched.is_polled |= requests.driver == Driver::Caller;
        }
    }

    /// Ends a tick, once the quiet requests have had their turns.
    pub fn report<Owner>(&mut self, now: Duration, queue: &mut VecDeque<WatchedRequest>, requests: &Requests<Owner>) {
        let Some(newest) = queue.back() else { return };
        let lost_peers = self.control.lost_peers();
        let mut tick = Tick { now, newest_serial: newest.serial, lost_peers, has_dead_member: HashMap::default() };
        for step in 0..self.quiet.len() {
            if let Some(place) = place_of(self.quiet[step], queue) {
                self.check(&mut tick, &mut queue[place], requests);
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
    fn choose_places(&mut self, queue: &VecDeque<WatchedRequest>) {
        let newest = queue.len() - 1;
        self.places.clear();
        self.places.extend([0, newest]);
        self.places.extend(1..newest.min(OLDEST_IN_TICK));
        if !(OLDEST_IN_TICK..newest).contains(&self.rotation) {
            self.rotation = OLDEST_IN_TICK;
        }
        self.places.extend((self.rotation..newest).take(OTHERS_IN_TICK));
        self.rotation += OTHERS_IN_TICK;
        self.places.extend(self.reported.iter().filter_map(|reported| place_of(reported.serial, queue)));
    }

    /// For a request that is quiet: for how long, and its trouble. The report on any other is taken back.
    fn examine(
        &mut self,
        now: Duration,
        watched: &mut WatchedRequest,
        state: &RequestState,
    ) -> Option<(Duration, Option<Trouble>)> {
        if state.team.is_internal || state.is_cancelled {
            return None;
        }
        let mut times = watched.times.unwrap_or(Times { posted: now, moved: now });
        if std::mem::take(&mut watched.has_moved) {
            times.moved = now;
            watched.is_polled = false;
        }
        watched.times = Some(times);

        let blocked_for = now - times.moved;
        let expired = state.timeout.or(self.default_timeout).filter(|limit| now - times.posted >= *limit);
        let trouble = state.trouble().or(expired.map(Trouble::TimedOut));
        if trouble.is_none() && blocked_for < QUIET {
            self.release(watched);
            return None;
        }
        Some((blocked_for, trouble))
    }

    fn check<Owner>(&mut self, tick: &mut Tick, watched: &mut WatchedRequest, requests: &Requests<Owner>) {
        let now = tick.now;
        let state = requests.state(watched.index);
        let Some((blocked_for, trouble)) = self.examine(now, watched, state) else { return };
        let priority = if trouble.is_some() || tick.has_dead_member(&state.peers()) {
            Priority::Doomed
        } else if watched.serial == tick.newest_serial {
            Priority::Newest
        } else {
            Priority::Ordinary
        };
        if requests.driver != Driver::Caller && !state.is_awaited_without_polls() && priority != Priority::Doomed {
            // Only a caller's tick reports it, and the time before the first does not count toward a stall.
            watched.has_moved |= !watched.is_polled;
        } else if self.claim_report(now, watched, state, priority) {
            self.control.report_blocked(describe(state, blocked_for, trouble, requests));
        }
    }

    /// Says whether the request is to be reported now, and if so notes that it has been.
    fn claim_report(
        &mut self,
        now: Duration,
        watched: &mut WatchedRequest,
        state: &RequestState,
        priority: Priority,
    ) -> bool {
        let known = self.reported.iter().position(|reported| reported.serial == watched.serial);
        let next_report = now + REPORT_INTERVAL;
        if let Some(reported) = known.map(|place| &mut self.reported[place])
            && reported.priority == priority
        {
            let is_due = now >= reported.next_report;
            if is_due {
                reported.next_report = next_report;
            }
            return is_due;
        }
        if !self.has_room(state, priority) {
            self.release(watched);
            return false;
        }
        self.reported.retain(|reported| reported.serial != watched.serial);
        self.reported.push(Reported {
            serial: watched.serial,
            team: state.team.key,
            group: state.peers().group(),
            call: state.record.id,
            priority,
            next_report,
        });
        watched.is_reported = true;
        true
    }

    fn has_room(&self, state: &RequestState, priority: Priority) -> bool {
        let mut alike = self.reported.iter().filter(|other| other.team == state.team.key && other.priority == priority);
        match priority {
            Priority::Doomed => alike.next().is_none(),
            Priority::Newest => true,
            Priority::Ordinary => {
                let group = state.peers().group();
                let in_group = alike.filter(|other| other.group == group);
                self.reported.len() < MAX_REPORTED && in_group.count() < MAX_REPORTED_IN_GROUP
            }
        }
    }
}

/// Where a request is in the queue, unless it has finished.
pub(super) fn place_of(serial: u64, queue: &VecDeque<WatchedRequest>) -> Option<usize> {
    queue.binary_search_by_key(&serial, |watched| watched.serial).ok().filter(|place| !queue[*place].is_gap)
}

fn describe<Owner>(
    state: &RequestState,
    blocked_for: Duration,
    trouble: Option<Trouble>,
    requests: &Requests<Owner>,
) -> Wait {
    let mut awaited = state.awaited();
    awaited.sort_unstable();
    awaited.dedup();
    let peers = state.peers();
    // The end of one connection is no fault for a receive from any source, so the transport will not report it.
    let is_silent_about = |rank| matches!(peers, Peers::AnyMember(_)) && requests.has_lost(rank);
    let describe = |rank| Awaited { rank, is_connected: requests.is_connected(rank) && !is_silent_about(rank) };
    Wait {
        team: state.team.key,
        call: state.current_record(),
        callers: match peers {
            Peers::Members(layout) | Peers::AnyMember(layout) => layout.shared_members(),
            Peers::Ends(_) => awaited[..].into(),
        },
        blocked_for,
        awaited: awaited.into_iter().map(describe).collect(),
        trouble,
    }
}
