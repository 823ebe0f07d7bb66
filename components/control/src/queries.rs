//! Carries a query about one team to one rank, and its answer back along the same path.
//!
//! Thousands of ranks may wait for one, and all ask it the same. So each relay passes on one query for all who ask
//! while it waits, and gives the answer out again for a moment. The target hears from its neighbours alone, at a rate
//! that does not depend on the size of the job.
//!
//! Nor may they all probe it, since once they had filled its listener's backlog it would look unreachable:
//!
//! - A relay that gets no answer probes the target for all who asked, and the nearer it is, the sooner. So only the
//!   ranks just before a stopped one do. They ask the target directly, or answer in its place if it is the stopped one.
//! - An answer carries an estimate of the target's waiters, by which they spread their own probes over time. Each rank
//!   on its way multiplies that by the number of those that have asked there lately. The estimates' reciprocals thus
//!   add up to about one, however lopsided the paths are.

use std::collections::BTreeMap;
use std::time::Duration;

use allhands_schedule::Rank;

use crate::dialer::Dialer;
use crate::interface::Time;
use crate::links::Links;
use crate::message::{Answer, Body};
use crate::team::TeamKey;
use crate::timers::{ANSWER_REUSE, ASKER_MEMORY, HOP_TIMEOUT, QUERY_EXPIRY, RELAY_PROBE_CHECK};

enum State {
    /// Passed on. The target is probed if no answer has come at the time `check_at`.
    Asked {
        at: Time,
        check_at: Time,
    },
    Answered(Answer),
}

struct Relayed {
    state: State,
    askers: Vec<Rank>,
    expiry: Time,
}

#[derive(Default)]
pub(crate) struct Queries {
    /// By target and team.
    relayed: BTreeMap<(Rank, TeamKey), Relayed>,
    /// When the latest query came, by target and asker. This rank may be either.
    asked_at: BTreeMap<(Rank, Rank), Time>,
}

/// How long this rank waits for a target's answer before it probes.
pub(crate) fn answer_timeout(target: Rank, links: &Links) -> Duration {
    HOP_TIMEOUT * links.overlay.hops(target)
}

impl Queries {
    pub fn note_asker(&mut self, asker: Rank, target: Rank, now: Time) {
        self.asked_at.retain(|_, at| now < *at + ASKER_MEMORY);
        self.asked_at.insert((target, asker), now);
    }

    /// Adds this rank's part to an answer's estimate of the waiters.
    pub fn count_waiters(&self, target: Rank, answer: &mut Answer) {
        if let Answer::Present { waiters, .. } = answer {
            let askers = self.asked_at.range((target, 0)..=(target, Rank::MAX)).count();
            *waiters = waiters.saturating_mul(askers as u32);
        }
    }

    /// Takes a query for another rank from a linked peer.
    pub fn relay_query(&mut self, asker: Rank, target: Rank, team: TeamKey, now: Time, links: &mut Links) {
        let relayed = self.relayed.entry((target, team)).or_insert_with(|| {
            links.route(target, Body::Query { target, team });
            let check_at = now + answer_timeout(target, links);
            Relayed { state: State::Asked { at: now, check_at }, askers: Vec::new(), expiry: check_at + QUERY_EXPIRY }
        });
        if let State::Answered(answer) = &relayed.state {
            links.send(asker, Body::Answer { target, team, answer: answer.clone() });
        } else if !relayed.askers.contains(&asker) {
            relayed.askers.push(asker);
        }
    }

    /// Gives an answer to the peers that wait for it.
    pub fn relay_answer(&mut self, target: Rank, team: TeamKey, answer: &Answer, now: Time, links: &mut Links) {
        if let Some(relayed) = self.relayed.get_mut(&(target, team)) {
            relayed.answer(target, team, answer, now, links);
        }
    }

    /// Repeats the unanswered queries to a peer, now that there is a direct link.
    pub fn query_again(&self, peer: Rank, links: &mut Links) {
        for (&(target, team), relayed) in self.relayed.range((peer, 0)..=(peer, TeamKey::MAX)) {
            if matches!(relayed.state, State::Asked { .. }) {
                links.send(target, Body::Query { target, team });
            }
        }
    }

    pub fn next_timeout(&self) -> Option<Time> {
        let timeout = |relayed: &Relayed| match relayed.state {
            State::Asked { check_at, .. } => check_at.min(relayed.expiry),
            State::Answered(_) => relayed.expiry,
        };
        self.relayed.values().map(timeout).min()
    }

    pub fn handle_timeout(&mut self, now: Time, dialer: &mut Dialer, links: &mut Links) {
        self.relayed.retain(|_, relayed| relayed.expiry > now);
        for (&(target, team), relayed) in &mut self.relayed {
            if let State::Asked { at, check_at } = &mut relayed.state
                && *check_at <= now
            {
                *check_at = now + RELAY_PROBE_CHECK;
                if dialer.is_stopped(target, *at, now, links) {
                    relayed.answer(target, team, &Answer::Stopped, now, links);
                }
            }
        }
    }
}

impl Relayed {
    fn answer(&mut self, target: Rank, team: TeamKey, answer: &Answer, now: Time, links: &mut Links) {
        if matches!(self.state, State::Answered(_)) {
            return;
        }
        for asker in self.askers.drain(..) {
            links.send(asker, Body::Answer { target, team, answer: answer.clone() });
        }
        self.state = State::Answered(answer.clone());
        self.expiry = now + ANSWER_REUSE;
    }
}
