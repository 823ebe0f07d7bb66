//! Carries a query about one team to one rank, and its answer back along the same path.
//!
//! Thousands of ranks may wait for one, and all ask it the same. So each relay passes on one query for all who ask
//! while it waits, and gives the answer out again for a moment. The target hears from its neighbours alone, at a rate
//! that does not depend on the size of the job.
//!
//! If the target is stopped, the last relay finds that out and answers in its place. Otherwise all who ask would probe
//! it, and once they had filled its listener's backlog it would look unreachable.

use std::collections::BTreeMap;

use allhands_schedule::Rank;

use crate::dialer::Dialer;
use crate::interface::Time;
use crate::links::Links;
use crate::message::{Answer, Body};
use crate::team::TeamKey;
use crate::timers::{ANSWER_REUSE, QUERY_EXPIRY, RELAY_PROBE_DELAY};

enum State {
    /// Passed to another relay.
    Forwarded,
    /// Passed to the target, which is probed if it has not answered at the time `check_at`.
    Delivered {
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
}

impl Queries {
    /// Takes a query for another rank from a linked peer.
    pub fn relay_query(&mut self, asker: Rank, target: Rank, team: TeamKey, now: Time, links: &mut Links) {
        let relayed = self.relayed.entry((target, team)).or_insert_with(|| {
            let state = match links.route(target, Body::Query { target, team }) == Some(target) {
                true => State::Delivered { at: now, check_at: now + RELAY_PROBE_DELAY },
                false => State::Forwarded,
            };
            Relayed { state, askers: Vec::new(), expiry: now + QUERY_EXPIRY }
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

    pub fn next_timeout(&self) -> Option<Time> {
        let timeout = |relayed: &Relayed| match relayed.state {
            State::Delivered { check_at, .. } => check_at.min(relayed.expiry),
            State::Forwarded | State::Answered(_) => relayed.expiry,
        };
        self.relayed.values().map(timeout).min()
    }

    pub fn handle_timeout(&mut self, now: Time, dialer: &mut Dialer, links: &mut Links) {
        self.relayed.retain(|_, relayed| relayed.expiry > now);
        for (&(target, team), relayed) in &mut self.relayed {
            if let State::Delivered { at, check_at } = &mut relayed.state
                && *check_at <= now
            {
                *check_at = now + RELAY_PROBE_DELAY;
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
