//! Decides what to do about each blocked call.
//!
//! The watchdog reports a blocked call again and again, each time after giving it a turn. All decisions are taken at
//! those reports and none on a timer, so a call that the application does not poll is never judged: what it seems to
//! wait for may have come long ago.
//!
//! A blocked call queries the peers that it waits for, ever less often. An answer may show that the team has failed,
//! that the peer has left, or that it made another call. A peer that does not answer is probed. So is one that has
//! arrived and still sends nothing, since the overlay may lead around a cut that the data cannot. The more ranks wait
//! for such a peer, the less often each of them probes it.
//!
//! Sends and receives are in no history, so their peers always count as having arrived.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use allhands_schedule::{Fault, Rank};

use crate::dialer::Dialer;
use crate::error::TeamError;
use crate::history::Record;
use crate::interface::{Awaited, Config, PeerState, Purpose, Time, Trouble, Wait};
use crate::links::Links;
use crate::message::{Body, Topic, WaitStatus};
use crate::notices::Notices;
use crate::queries::{Queries, answer_timeout};
use crate::report::{Loss, Wording};
use crate::surveys::Surveys;
use crate::team::{TeamInfo, TeamKey};
use crate::timers::{
    ANSWER_TIMEOUT, DIAGNOSIS_LIMIT, DIRECT_CHECK, DIRECT_CHECK_SPACING, FIRST_QUERY, LONGEST_QUERY_PAUSE, LOSS_GRACE,
};

/// A call asks only this many of the peers that it waits for at a time. The others take turns.
const MAX_QUERIED: usize = 8;
/// A reply to a survey lists at most this many waits.
const MAX_LISTED: usize = 16;

/// The other parts of the control plane, as a decision needs them.
pub(crate) struct Parts<'a> {
    pub config: &'a Config,
    pub links: &'a mut Links,
    pub dialer: &'a mut Dialer,
    pub notices: &'a Notices,
    pub queries: &'a mut Queries,
    pub surveys: &'a mut Surveys,
}

/// What a call has heard from a peer that it waits for.
struct Contact {
    /// When it was first asked since it last proved to be reachable.
    asked_at: Time,
    answer: Option<PeerAnswer>,
    /// From when on it is to be probed, if at all.
    probe_at: Option<Time>,
    /// Since when it has had no descriptor to accept connections with.
    accept_blocked_since: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PeerAnswer {
    Arrived,
    NotArrived,
    /// A relay has answered for it.
    Stopped,
}

/// A sign that the members made different calls.
pub(crate) struct Suspicion {
    pub since: Time,
    pub peer: Rank,
    /// The peer's calls, if its answer was the sign. Otherwise its data was.
    pub history: Vec<Record>,
}

/// How far a call is on its way into a stall report. It asks for surveys until it is in one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Coverage {
    Unseen,
    Surveyed,
    Reported,
}

struct Blocked {
    wait: Wait,
    reported_at: Time,
    next_query: Time,
    contacts: BTreeMap<Rank, Contact>,
    /// The place among the awaited peers at which the next queries start.
    next_turn: usize,
    trouble_since: Option<Time>,
    suspicion: Option<Suspicion>,
    coverage: Coverage,
    /// For a receive from any source: the members whose hosts say that they are no longer there.
    departed: BTreeSet<Rank>,
}

#[derive(Default)]
pub(crate) struct Waits(BTreeMap<(TeamKey, u64), Blocked>);

impl Waits {
    /// Takes the watchdog's report. Gives the team's error if the call can never finish.
    pub fn update(&mut self, wait: Wait, team: &TeamInfo, now: Time, parts: &mut Parts) -> Option<TeamError> {
        let blocked = self.0.entry((wait.team, wait.call.id)).or_insert_with(|| Blocked {
            wait: wait.clone(),
            reported_at: now,
            next_query: now + FIRST_QUERY.saturating_sub(wait.blocked_for),
            contacts: BTreeMap::new(),
            next_turn: 0,
            trouble_since: None,
            suspicion: None,
            coverage: Coverage::Unseen,
            departed: BTreeSet::new(),
        });
        blocked.wait = wait;
        blocked.reported_at = now;
        blocked.judge(&Wording::new(parts.config, team), now, parts)
    }

    pub fn remove(&mut self, team: TeamKey, call: u64) {
        self.0.remove(&(team, call));
    }

    /// Takes a peer's answer about a team on which this rank has made the calls `own`. If the peer has arrived,
    /// the direct way to it is checked from the time `check_at` on.
    pub fn note_answer(
        &mut self,
        (peer, team): (Rank, TeamKey),
        history: &[Record],
        own: &[Record],
        accept_blocked_for: Option<Duration>,
        check_at: Option<Time>,
        now: Time,
    ) {
        let differs = |theirs: &Record| own.iter().any(|ours| ours.id == theirs.id && ours != theirs);
        for (_, blocked) in self.0.range_mut((team, 0)..=(team, u64::MAX)) {
            let Some(contact) = blocked.contacts.get_mut(&peer) else { continue };
            let call = blocked.wait.call;
            let has_arrived = call.description.point_to_point().is_some()
                || history.iter().any(|record| record.is_at_or_after(call.id));
            let answer = if has_arrived { PeerAnswer::Arrived } else { PeerAnswer::NotArrived };
            if contact.answer.replace(answer) != Some(answer) {
                let earliest = blocked.reported_at + DIRECT_CHECK.saturating_sub(blocked.wait.blocked_for);
                contact.probe_at = check_at.filter(|_| has_arrived).map(|at| at.max(earliest));
            }
            contact.accept_blocked_since = accept_blocked_for.map(|duration| now.saturating_sub(duration));
            if blocked.suspicion.is_none() && history.iter().any(differs) {
                blocked.suspicion = Some(Suspicion { since: now, peer, history: history.to_vec() });
            }
        }
    }

    pub fn note_stopped(&mut self, peer: Rank, team: TeamKey) {
        for (_, blocked) in self.0.range_mut((team, 0)..=(team, u64::MAX)) {
            if let Some(contact) = blocked.contacts.get_mut(&peer) {
                contact.answer = Some(PeerAnswer::Stopped);
                contact.probe_at = None;
            }
        }
    }

    /// Takes a new link, which ends the probing of its peer, and repeats the unanswered queries on it.
    pub fn note_link(&mut self, peer: Rank, links: &mut Links) {
        for blocked in self.0.values_mut() {
            let Some(contact) = blocked.contacts.get_mut(&peer) else { continue };
            contact.probe_at = None;
            if contact.answer.is_none() {
                links.send(peer, Body::Query { target: peer, team: blocked.wait.team });
            }
        }
    }

    pub fn has_call(&self, team: TeamKey, call: u64) -> bool {
        self.0.contains_key(&(team, call))
    }

    /// The blocked calls on a team. The watchdog bounds their number.
    pub fn calls(&self, team: TeamKey) -> impl Iterator<Item = Record> {
        self.0.range((team, 0)..=(team, u64::MAX)).map(|(_, blocked)| blocked.wait.call)
    }

    pub fn has_team(&self, team: TeamKey) -> bool {
        self.0.range((team, 0)..=(team, u64::MAX)).next().is_some()
    }

    /// Whether some call has not moved since this time.
    pub fn is_blocked_since(&self, since: Time) -> bool {
        self.0.values().any(|blocked| blocked.reported_at <= since + blocked.wait.blocked_for)
    }

    /// The call on this team that suspects a mismatch.
    pub fn suspicion(&self, team: TeamKey) -> Option<(Record, &Suspicion)> {
        let mut on_team = self.0.range((team, 0)..=(team, u64::MAX));
        on_team.find_map(|(_, blocked)| Some((blocked.wait.call, blocked.suspicion.as_ref()?)))
    }

    /// Notes that a survey about a stall covers the calls that have been blocked for this long.
    pub fn note_stall_survey(&mut self, blocked_for: Duration) {
        for blocked in self.0.values_mut().filter(|blocked| blocked.wait.blocked_for >= blocked_for) {
            blocked.coverage = Coverage::Surveyed;
        }
    }

    /// Notes that the surveyed calls are in a printed report.
    pub fn note_stall_report(&mut self) {
        for blocked in self.0.values_mut().filter(|blocked| blocked.coverage == Coverage::Surveyed) {
            blocked.coverage = Coverage::Reported;
        }
    }

    /// Lets the calls ask for another report.
    pub fn forget_stall_report(&mut self) {
        for blocked in self.0.values_mut() {
            blocked.coverage = Coverage::Unseen;
        }
    }

    /// The waits for a survey: first those that have timed out, and then the longest.
    pub fn statuses(&self, now: Time, team_size: impl Fn(TeamKey) -> Option<usize>) -> Vec<WaitStatus> {
        let mut all: Vec<_> = self.0.values().collect();
        all.sort_by_key(|blocked| std::cmp::Reverse((blocked.expired(), blocked.wait.blocked_for)));
        all.truncate(MAX_LISTED);
        let status = |blocked: &Blocked| WaitStatus {
            team: blocked.wait.team,
            call: blocked.wait.call,
            is_on_subset: team_size(blocked.wait.team) != Some(blocked.wait.callers.len()),
            blocked_for: blocked.wait.blocked_for + (now - blocked.reported_at),
            untested_for: now - blocked.reported_at,
            awaited: blocked.wait.awaited.iter().take(MAX_QUERIED).map(|peer| peer.rank).collect(),
            expired: blocked.expired(),
        };
        all.into_iter().map(status).collect()
    }
}

/// When this rank checks the direct way to a peer that has arrived and has about this many waiters. The time is drawn
/// anew after each query, so a waiter whose time lies beyond its next query gets its turn later.
pub(crate) fn direct_check_time(config: &Config, peer: Rank, waiters: u32, now: Time) -> Option<Time> {
    let mut hasher = DefaultHasher::new();
    (config.rank, peer, now).hash(&mut hasher);
    let place = hasher.finish() as u32 % waiters.clamp(1, config.processes.len() as u32);
    config.is_remote(peer).then(|| now + DIRECT_CHECK_SPACING * place)
}

/// Whether a peer has left in good order, and none of its data can still be on the way.
fn has_left(peer: &Awaited, now: Time, notices: &Notices) -> bool {
    let is_grace_over = notices.lost_since(peer.rank).is_some_and(|since| now >= since + LOSS_GRACE);
    is_grace_over && notices.state(peer.rank) == PeerState::Left && !peer.is_connected
}

impl Blocked {
    fn expired(&self) -> Option<Duration> {
        match self.wait.trouble {
            Some(Trouble::TimedOut(limit)) => Some(limit),
            Some(Trouble::Fault(_) | Trouble::Misfit(_)) | None => None,
        }
    }

    fn judge(&mut self, wording: &Wording, now: Time, parts: &mut Parts) -> Option<TeamError> {
        if let Some(Trouble::Fault(Fault::Mismatch(peer))) = self.wait.trouble {
            self.suspicion.get_or_insert(Suspicion { since: now, peer, history: Vec::new() });
        }
        if let Some(suspicion) = &self.suspicion {
            parts.surveys.request(Topic::Mismatch(self.wait.team), now);
            return (now >= suspicion.since + DIAGNOSIS_LIMIT)
                .then(|| wording.misfit(self.wait.call, suspicion.peer, None));
        }
        let in_trouble_for = self.wait.trouble.map(|_| now - *self.trouble_since.get_or_insert(now));
        match self.wait.trouble {
            Some(Trouble::Fault(Fault::Lost(peer))) => {
                // Only its neighbours know if it has closed its context.
                parts.links.route(peer, Body::Query { target: peer, team: self.wait.team });
                let is_grace_over = in_trouble_for >= Some(LOSS_GRACE);
                return is_grace_over.then(|| self.explain_lost_connection(peer, wording, now, parts.notices));
            }
            Some(Trouble::Fault(fault)) => return Some(wording.fault(self.wait.call, fault)),
            Some(Trouble::Misfit(misfit)) => return Some(wording.message_misfit(self.wait.call, misfit)),
            Some(Trouble::TimedOut(limit)) if in_trouble_for >= Some(DIAGNOSIS_LIMIT) => {
                return Some(wording.unexplained_timeout(self.wait.call, limit));
            }
            Some(Trouble::TimedOut(_)) => parts.surveys.request(Topic::Timeout, now),
            None => {}
        }
        if self.wait.call.description.takes_any_source()
            && let Some(last) = self.forget_departed_senders(now, parts)
        {
            return Some(wording.no_sender_left(self.wait.call, last));
        }
        if self.wait.blocked_for >= LOSS_GRACE
            && let Some((peer, loss)) = self.lost_peer(now, parts.notices)
        {
            return Some(wording.loss(peer, &loss));
        }
        if self.coverage != Coverage::Reported
            && parts.config.stall_report.is_some_and(|limit| self.wait.blocked_for >= limit)
        {
            parts.surveys.request(Topic::Stall, now);
        }
        if now >= self.next_query {
            self.query(now, parts);
        }
        self.contacts.iter().find_map(|(peer, contact)| self.check_contact(*peer, contact, wording, now, parts))
    }

    /// A dead caller fails the call even if it waits for another. One that left in good order matters only if the call
    /// waits for it.
    fn lost_peer(&self, now: Time, notices: &Notices) -> Option<(Rank, Loss)> {
        if let Some(dead) = self.dead_caller(now.saturating_sub(LOSS_GRACE), notices) {
            return Some((dead, Loss::Dead));
        }
        self.wait.awaited.iter().find(|peer| has_left(peer, now, notices)).map(|peer| (peer.rank, Loss::Left))
    }

    /// A receive from any source can do without members that have finished. Gives one of those if no other is left.
    fn forget_departed_senders(&mut self, now: Time, parts: &Parts) -> Option<Rank> {
        let is_refused = |peer: &&Rank| {
            let proof = parts.dialer.get(**peer, Purpose::Probe).and_then(|dial| dial.unreachable.as_ref());
            proof.is_some_and(|proof| proof.is_refused)
        };
        self.departed.extend(self.contacts.keys().filter(is_refused));
        self.contacts.retain(|peer, _| !self.departed.contains(peer) && !parts.notices.has_gone(*peer));
        let first = self.wait.awaited.first().map(|peer| peer.rank);
        self.wait.awaited.retain(|peer| !self.departed.contains(&peer.rank) && !has_left(peer, now, parts.notices));
        first.filter(|_| self.wait.awaited.is_empty() && self.wait.blocked_for >= LOSS_GRACE)
    }

    /// The caller that died first, since the others may have followed it.
    fn dead_caller(&self, known_by: Time, notices: &Notices) -> Option<Rank> {
        notices.dead(known_by).find(|peer| self.wait.callers.contains(peer))
    }

    fn explain_lost_connection(&self, peer: Rank, wording: &Wording, now: Time, notices: &Notices) -> TeamError {
        match self.dead_caller(now, notices) {
            Some(dead) => wording.loss(dead, &Loss::Dead),
            None if notices.has_gone(peer) => wording.loss(peer, &Loss::Left),
            None => wording.fault(self.wait.call, Fault::Lost(peer)),
        }
    }

    fn query(&mut self, now: Time, parts: &mut Parts) {
        let longest_pause = LONGEST_QUERY_PAUSE.min(parts.config.link_timeout / 4).max(FIRST_QUERY);
        self.next_query = now + self.wait.blocked_for.clamp(FIRST_QUERY, longest_pause);
        // A peer that is being probed keeps its place until it has been heard.
        let mut contacts = std::mem::take(&mut self.contacts);
        contacts.retain(|peer, contact| {
            self.wait.awaited.iter().any(|awaited| awaited.rank == *peer)
                && contact.probe_at.is_some_and(|at| at <= now || contact.answer.is_none())
                && !parts.links.has_heard_since(*peer, contact.asked_at)
        });
        for _ in 0..self.wait.awaited.len() {
            if contacts.len() == MAX_QUERIED {
                break;
            }
            let peer = self.wait.awaited[self.next_turn % self.wait.awaited.len()].rank;
            let probe_at = Some(now + ANSWER_TIMEOUT.max(answer_timeout(peer, parts.links)));
            contacts.entry(peer).or_insert(Contact {
                asked_at: now,
                answer: None,
                probe_at,
                accept_blocked_since: None,
            });
            self.next_turn += 1;
        }
        contacts.remove(&parts.config.rank);
        for &peer in contacts.keys() {
            parts.queries.note_asker(parts.config.rank, peer, now);
            parts.links.route(peer, Body::Query { target: peer, team: self.wait.team });
        }
        self.contacts = contacts;
    }

    /// Gives an error if no data can pass between this rank and the peer, and has not for the link timeout.
    fn check_contact(
        &self,
        peer: Rank,
        contact: &Contact,
        wording: &Wording,
        now: Time,
        parts: &mut Parts,
    ) -> Option<TeamError> {
        let link_timeout = parts.config.link_timeout;
        let has_outlasted_timeout = |since: Time| (now - since).min(self.wait.blocked_for) >= link_timeout;
        if let Some(dial) = parts.dialer.get(peer, Purpose::Data) {
            if dial.lacks_descriptors && self.wait.blocked_for >= link_timeout {
                return Some(wording.no_descriptors(self.wait.call, parts.config.rank));
            }
            if contact.accept_blocked_since.is_some_and(has_outlasted_timeout)
                && dial.confirmed_at().is_some()
                && contact.answer == Some(PeerAnswer::Arrived)
                && has_outlasted_timeout(dial.wanted_since)
            {
                return Some(wording.no_descriptors(self.wait.call, peer));
            }
            if let Some(proof) = &dial.unreachable
                && contact.answer == Some(PeerAnswer::Arrived)
                && proof.last_tried >= now.saturating_sub(self.wait.blocked_for)
                && has_outlasted_timeout(dial.wanted_since)
            {
                return Some(wording.loss(peer, &Loss::Unreachable(proof.cause.clone())));
            }
        }
        parts.dialer.keep_probe(peer, now);
        if contact.probe_at.is_none_or(|at| now < at) {
            return None;
        }
        let proof = parts.dialer.probe(peer, contact.asked_at, now, parts.links)?;
        // The peer may have closed during an outage that is over. Its kernel still sends the last data, but after a
        // pause that can be as long as the outage.
        let is_connected = self.wait.awaited.iter().any(|awaited| awaited.rank == peer && awaited.is_connected);
        if proof.is_refused && is_connected && now - proof.first_tried < link_timeout.saturating_mul(2) {
            return None;
        }
        Some(wording.loss(peer, &Loss::Unreachable(proof.cause.clone())))
    }
}
