//! Collects a reply from every rank at one of them, the initiator.
//!
//! The question floods the overlay. Each rank takes the peer that it first heard it from as its parent, and passes
//! replies up to that in batches. A survey ends when all have replied or replies stop coming, so a rank that is stopped
//! or cut off only goes missing from the result.
//!
//! Often every rank wants the same survey at once. Each waits for a time that follows from a hash of its rank, so that
//! one or two start, and the others see their surveys and hold back. Of two surveys about a stall, the one with the
//! higher initiator gives way, so that the job prints one report. Once that is printed, the initiator floods word of it.
//! Until then the others ask again whenever its surveys stop.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use allhands_schedule::Rank;

use crate::interface::Time;
use crate::links::Links;
use crate::message::{Body, RankStatus, Replies, SurveyId, Topic};
use crate::team::{TeamInfo, TeamKey};
use crate::timers::{LONGEST_SURVEY, REPLY_BATCH, SURVEY_BACKOFF_STEP, SURVEY_PAUSE, SURVEY_SILENCE};

/// Keeps one message well below what a link takes.
const RANKS_PER_MESSAGE: usize = 1024;

/// All the replies to a survey.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub ranks: BTreeMap<Rank, RankStatus>,
    pub teams: BTreeMap<TeamKey, TeamInfo>,
}

/// A survey of which this rank is the initiator.
struct Own {
    topic: Topic,
    expected: usize,
    snapshot: Snapshot,
    started: Time,
    last_reply: Time,
}

impl Own {
    fn end(&self) -> Time {
        match self.snapshot.ranks.len() >= self.expected {
            true => self.last_reply,
            false => (self.last_reply + SURVEY_SILENCE).min(self.started + LONGEST_SURVEY),
        }
    }
}

/// Another rank's survey.
struct Relay {
    parent: Rank,
    batch: Replies,
    send_at: Option<Time>,
    teams_seen: BTreeSet<TeamKey>,
    expiry: Time,
}

pub(crate) struct Surveys {
    rank: Rank,
    backoff: Duration,
    planned: BTreeMap<Topic, Time>,
    /// The topics that were surveyed a moment ago, and when each may be again.
    paused: BTreeMap<Topic, Time>,
    own: BTreeMap<SurveyId, Own>,
    relays: BTreeMap<SurveyId, Relay>,
    /// The number of each initiator's latest flood. It is kept for good, so that a delayed question floods no more.
    latest: BTreeMap<Rank, u64>,
}

impl Surveys {
    pub fn new(rank: Rank, size: usize) -> Self {
        // Half the ranks wait for all the steps, a quarter for one less, and so on.
        let mut hasher = DefaultHasher::new();
        rank.hash(&mut hasher);
        let steps = size.ilog2().saturating_sub(hasher.finish().trailing_zeros());
        Self {
            rank,
            backoff: SURVEY_BACKOFF_STEP * steps,
            planned: BTreeMap::new(),
            paused: BTreeMap::new(),
            own: BTreeMap::new(),
            relays: BTreeMap::new(),
            latest: BTreeMap::new(),
        }
    }

    /// Asks for a survey, unless one is under way. The caller asks again for as long as it needs one.
    pub fn request(&mut self, topic: Topic, now: Time) {
        if !self.paused.contains_key(&topic) && !self.own.values().any(|own| own.topic == topic) {
            self.planned.entry(topic).or_insert(if topic == Topic::Status { now } else { now + self.backoff });
        }
    }

    /// Plans a survey that no caller asks for any more.
    pub fn repeat(&mut self, topic: Topic, at: Time) {
        self.planned.insert(topic, at);
    }

    /// A survey that is to be [`start`](Self::start)ed now.
    pub fn take_due(&mut self, now: Time) -> Option<Topic> {
        let topic = self.planned.iter().find(|(_, at)| **at <= now).map(|(topic, _)| *topic)?;
        self.planned.remove(&topic);
        Some(topic)
    }

    /// Starts a survey, which is complete with `expected` replies. This rank's own goes to `add_replies` too.
    pub fn start(&mut self, topic: Topic, expected: usize, now: Time, links: &mut Links) -> SurveyId {
        let id = self.next_id();
        self.own.insert(id, Own { topic, expected, snapshot: Snapshot::default(), started: now, last_reply: now });
        links.flood(&Body::Survey { id, topic }, None);
        id
    }

    /// Takes a question from a peer. Says whether it is new, and so needs this rank's reply.
    pub fn join(&mut self, id: SurveyId, topic: Topic, parent: Rank, now: Time, links: &mut Links) -> bool {
        if !self.note_id(id) {
            return false;
        }
        links.flood(&Body::Survey { id, topic }, Some(parent));
        let expiry = now + LONGEST_SURVEY;
        self.relays.insert(
            id,
            Relay { parent, batch: Replies::default(), send_at: None, teams_seen: BTreeSet::new(), expiry },
        );
        if topic != Topic::Status {
            self.planned.remove(&topic);
            self.paused.insert(topic, if topic == Topic::Stall { expiry } else { now + SURVEY_PAUSE });
        }
        if topic == Topic::Stall && id.initiator < self.rank {
            self.own.retain(|_, own| own.topic != Topic::Stall);
        }
        true
    }

    /// Tells all ranks that the stall which this rank has just surveyed is in a printed report.
    pub fn announce_report(&mut self, links: &mut Links) {
        links.flood(&Body::StallReported { id: self.next_id() }, None);
    }

    /// Takes such word from a peer, and says whether it is new.
    pub fn relay_report(&mut self, id: SurveyId, sender: Rank, links: &mut Links) -> bool {
        let is_new = self.note_id(id);
        if is_new {
            links.flood(&Body::StallReported { id }, Some(sender));
            self.planned.remove(&Topic::Stall);
        }
        is_new
    }

    fn next_id(&mut self) -> SurveyId {
        let number = self.latest.entry(self.rank).or_default();
        *number += 1;
        SurveyId { initiator: self.rank, number: *number }
    }

    /// Says whether this is the first that this rank hears of another's flood.
    fn note_id(&mut self, id: SurveyId) -> bool {
        let latest = self.latest.entry(id.initiator).or_default();
        let is_new = id.number > *latest && id.initiator != self.rank;
        if is_new {
            *latest = id.number;
        }
        is_new
    }

    pub fn add_replies(&mut self, id: SurveyId, replies: Replies, now: Time) {
        if let Some(own) = self.own.get_mut(&id) {
            own.snapshot.ranks.extend(replies.ranks.into_iter().map(|status| (status.rank, status)));
            for team in replies.teams {
                own.snapshot.teams.entry(team.key).or_insert(team);
            }
            own.last_reply = now;
        } else if let Some(relay) = self.relays.get_mut(&id) {
            relay.batch.ranks.extend(replies.ranks);
            relay.batch.teams.extend(replies.teams.into_iter().filter(|team| relay.teams_seen.insert(team.key)));
            relay.send_at.get_or_insert(now + REPLY_BATCH);
        }
    }

    /// One of this rank's surveys that has ended.
    pub fn take_ended(&mut self, now: Time) -> Option<(Topic, Snapshot)> {
        let id = self.own.iter().find(|(_, own)| own.end() <= now).map(|(id, _)| *id)?;
        let own = self.own.remove(&id)?;
        if own.topic != Topic::Status {
            self.paused.insert(own.topic, now + SURVEY_PAUSE);
        }
        Some((own.topic, own.snapshot))
    }

    pub fn next_timeout(&self) -> Option<Time> {
        let relays = self.relays.values().map(|relay| relay.send_at.unwrap_or(relay.expiry));
        let topics = self.planned.values().chain(self.paused.values()).copied();
        self.own.values().map(Own::end).chain(relays).chain(topics).min()
    }

    pub fn handle_timeout(&mut self, now: Time, links: &mut Links) {
        self.send_batches(now, links);
        self.relays.retain(|_, relay| relay.expiry > now);
        self.paused.retain(|_, end| *end > now);
    }

    /// Sends the batches that are due by the time `until`.
    pub fn send_batches(&mut self, until: Time, links: &mut Links) {
        for (id, relay) in &mut self.relays {
            if relay.send_at.take_if(|at| *at <= until).is_none() {
                continue;
            }
            let Replies { mut ranks, mut teams } = std::mem::take(&mut relay.batch);
            while !ranks.is_empty() {
                let part = ranks.split_off(ranks.len().saturating_sub(RANKS_PER_MESSAGE));
                let replies = Replies { ranks: part, teams: std::mem::take(&mut teams) };
                links.send(relay.parent, Body::Replies { id: *id, replies });
            }
        }
    }
}
