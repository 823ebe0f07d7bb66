//! Tells a rank whose buffers are on a GPU whether a silent peer will negotiate the call with it.
//!
//! A peer with host buffers knows of no negotiation, but its control plane can say so. Unlike other queries these are
//! never merged or reused, because an old answer could be wrong. The asker repeats its question until it is answered.

use std::collections::BTreeMap;

use allhands_schedule::Rank;

use crate::dialer::Dialer;
use crate::history::Record;
use crate::interface::Time;
use crate::links::Links;
use crate::message::Participation;
use crate::team::{TeamKey, Teams};
use crate::timers::{ANSWER_TIMEOUT, PROBE_LINGER};

/// This rank's own part in a call.
pub(crate) fn own_participation(teams: &dyn Teams, team: TeamKey, call: u64) -> Participation {
    // In this order, because a rank records a call only after it has joined the negotiation.
    let history = teams.history(team);
    let latest_init = teams.latest_init(team);
    let has_reached = |id| history.iter().any(|record| record.is_at_or_after(id));
    let has_initialized = |init| has_reached(init) || latest_init >= Some(init);
    match teams.participation(team, call) {
        Some(participation) => participation,
        None if has_reached(call) => Participation::Bypassed,
        None if Record::init_id(call).is_some_and(has_initialized) => Participation::Initialized,
        None => Participation::NotPosted,
    }
}

struct Silence {
    first_asked: Time,
    last_asked: Time,
}

/// The peers that have not answered yet.
#[derive(Default)]
pub(crate) struct Unanswered(BTreeMap<Rank, Silence>);

impl Unanswered {
    /// Notes one more question, and probes the peer if answers are overdue. Says whether it is unreachable.
    pub fn note_question(&mut self, peer: Rank, now: Time, dialer: &mut Dialer, links: &Links) -> bool {
        let silence = self.0.entry(peer).or_insert(Silence { first_asked: now, last_asked: now });
        if now >= silence.last_asked + PROBE_LINGER {
            silence.first_asked = now;
        }
        silence.last_asked = now;
        if links.has_heard_since(peer, silence.first_asked) {
            silence.first_asked = now;
        }
        dialer.keep_probe(peer, now);
        now >= silence.first_asked + ANSWER_TIMEOUT && dialer.probe(peer, silence.first_asked, now, links).is_some()
    }

    pub fn note_answer(&mut self, peer: Rank) {
        self.0.remove(&peer);
    }
}
