//! Finds out why a peer is silent. A rank with host buffers knows of no negotiation, but its control plane can say so.
//!
//! A rank holds a [`Registration`] from before its call is recorded until it leaves the negotiation, so a peer never
//! takes it for one with host buffers. A blocked negotiation reads [`StatusQuery::answers`] and then calls
//! [`StatusQuery::ask_if_due`]. Whenever it moves, it starts a new query, so that no answer is out of date.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allhands_control::Participation;
use allhands_schedule::Rank;
use crossbeam_channel::{Receiver, Sender};
use foldhash::HashMap;

use crate::control::Control;
use crate::team::TeamState;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
/// A peer that shows no sign of a call for this long may have made it, and forgotten it since.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(2);

/// A peer's part in one negotiation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PeerStatus {
    /// It takes part, or is about to.
    Negotiating,
    /// It has made the call without the negotiation, or has left the negotiation.
    Absent,
    /// It has no record of the call.
    Unaware,
    /// It gave no answer.
    Silent,
    /// It has died or left the job.
    Gone,
}

impl From<Participation> for PeerStatus {
    fn from(answer: Participation) -> Self {
        match answer {
            Participation::Participating => Self::Negotiating,
            Participation::Bypassed => Self::Absent,
            Participation::NotPosted => Self::Unaware,
            Participation::Gone => Self::Gone,
        }
    }
}

/// While it exists, peers that ask are told that this rank negotiates the call.
pub(super) struct Registration {
    team: Arc<TeamState>,
    /// The id of the call's record.
    call: u64,
}

impl Registration {
    pub fn new(team: &Arc<TeamState>, call: u64) -> Self {
        team.negotiations().insert(call);
        Self { team: team.clone(), call }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.team.negotiations().remove(&self.call);
    }
}

type Answer = (Rank, Participation);

/// Asks silent peers, ever less often.
#[derive(Default)]
pub(super) struct StatusQuery {
    started: Option<Instant>,
    /// The time from the start at which to ask again.
    next: Duration,
    /// Made for the first question, since most negotiations ask none.
    channel: Option<(Sender<Answer>, Receiver<Answer>)>,
    /// When each peer was first asked since its latest answer.
    unanswered: HashMap<Rank, Instant>,
}

impl StatusQuery {
    pub fn answers(&mut self) -> Vec<(Rank, PeerStatus)> {
        let Some((_, receiver)) = &self.channel else { return Vec::new() };
        let mut answers: Vec<_> = receiver.try_iter().map(|(peer, answer)| (peer, answer.into())).collect();
        for (peer, _) in &answers {
            self.unanswered.remove(peer);
        }
        let overdue = self.unanswered.extract_if(|_, asked| asked.elapsed() > ANSWER_TIMEOUT);
        answers.extend(overdue.map(|(peer, _)| (peer, PeerStatus::Silent)));
        answers
    }

    /// Whether to stop waiting for a peer that has not joined the negotiation. That is always safe, if perhaps slow.
    pub fn gives_up_on(&self, status: PeerStatus) -> bool {
        match status {
            PeerStatus::Negotiating => false,
            PeerStatus::Absent | PeerStatus::Gone => true,
            PeerStatus::Unaware | PeerStatus::Silent => {
                self.started.is_some_and(|started| started.elapsed() > ARRIVAL_TIMEOUT)
            }
        }
    }

    pub fn ask_if_due(
        &mut self,
        control: &Control,
        registration: &Registration,
        peers: &[Rank],
        expects_absence: bool,
    ) {
        let now = Instant::now();
        if self.started.is_none() {
            self.next = if expects_absence { Duration::ZERO } else { FIRST_PAUSE };
        }
        let waited = now - *self.started.get_or_insert(now);
        if waited < self.next || peers.is_empty() {
            return;
        }
        self.next = waited + waited.clamp(FIRST_PAUSE, LONGEST_PAUSE);
        for peer in peers {
            self.unanswered.entry(*peer).or_insert(now);
        }
        let (sender, _) = self.channel.get_or_insert_with(crossbeam_channel::unbounded);
        control.ask_participation(peers, registration.team.key, registration.call, sender.clone());
    }
}
