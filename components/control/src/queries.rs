//! Carries a query about one team to one rank, and its answer back along the same path.
//!
//! Thousands of ranks may wait for one, and all ask it the same. So each relay passes on one query for all who ask
//! while it waits, and gives the answer out again for a moment. The target hears from its neighbours alone, at a rate
//! that does not depend on the size of the job.

use std::collections::BTreeMap;

use allhands_schedule::Rank;

use crate::interface::Time;
use crate::links::Links;
use crate::message::{Answer, Body};
use crate::team::TeamKey;
use crate::timers::{ANSWER_REUSE, QUERY_EXPIRY};

enum Relayed {
    Pending { askers: Vec<Rank> },
    Answered(Answer),
}

#[derive(Default)]
pub(crate) struct Queries {
    /// By target and team, each with the time at which it expires.
    relayed: BTreeMap<(Rank, TeamKey), (Relayed, Time)>,
}

impl Queries {
    /// Takes a query for another rank from a linked peer.
    pub fn relay_query(&mut self, asker: Rank, target: Rank, team: TeamKey, now: Time, links: &mut Links) {
        match self.relayed.get_mut(&(target, team)) {
            Some((Relayed::Answered(answer), _)) => {
                links.send(asker, Body::Answer { target, team, answer: answer.clone() });
            }
            Some((Relayed::Pending { askers }, _)) if askers.contains(&asker) => {}
            Some((Relayed::Pending { askers }, _)) => askers.push(asker),
            None => {
                self.relayed.insert((target, team), (Relayed::Pending { askers: vec![asker] }, now + QUERY_EXPIRY));
                links.route(target, Body::Query { target, team });
            }
        }
    }

    /// Gives an answer to the peers that wait for it.
    pub fn relay_answer(&mut self, target: Rank, team: TeamKey, answer: &Answer, now: Time, links: &mut Links) {
        let Some(entry) = self.relayed.get_mut(&(target, team)) else { return };
        if let Relayed::Pending { askers } = &entry.0 {
            for asker in askers {
                links.send(*asker, Body::Answer { target, team, answer: answer.clone() });
            }
            *entry = (Relayed::Answered(answer.clone()), now + ANSWER_REUSE);
        }
    }

    pub fn next_timeout(&self) -> Option<Time> {
        self.relayed.values().map(|(_, expiry)| *expiry).min()
    }

    pub fn handle_timeout(&mut self, now: Time) {
        self.relayed.retain(|_, (_, expiry)| *expiry > now);
    }
}
