//! Finds out why a peer is silent. A rank with host buffers knows of no negotiation, but its control plane can say so.
//!
//! A rank holds a [`Registration`] from before its call is recorded until it leaves the negotiation, so a peer never
//! takes it for one with host buffers. A blocked negotiation reads [`StatusQuery::answers`] and then calls
//! [`StatusQuery::ask_if_due`]. Whenever it moves, it starts a new query, so that no answer is out of date.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allhands_control::{Participation, TeamKey};
use allhands_cuda::Ticket;
use allhands_schedule::Rank;
use crossbeam_channel::{Receiver, Sender};
use foldhash::HashMap;

use crate::control::Control;
use crate::team::TeamState;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
/// A peer that shows no sign of a tagged call for this long may have made it, and forgotten it since.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(2);
/// A peer that does not poll stays in its negotiation. But it launches nothing once it has heard of the failure, and
/// its kernels wait for nothing.
const DEPARTURE_TIMEOUT: Duration = Duration::from_secs(2);

/// A peer's part in one negotiation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PeerStatus {
    /// It takes part, or is about to.
    Negotiating,
    /// It has put the call on the team's route.
    OnRoute(Ticket),
    /// It has made the call without the negotiation, or has left the negotiation.
    Absent,
    /// Its request has host buffers, and may not have been posted.
    OnHost,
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
            Participation::Participating | Participation::Plain => Self::Negotiating,
            Participation::OnRoute(ticket) => Self::OnRoute(Ticket(ticket)),
            Participation::Initialized => Self::OnHost,
            Participation::Bypassed => Self::Absent,
            Participation::NotPosted => Self::Unaware,
            Participation::Gone => Self::Gone,
        }
    }
}

/// What makes a negotiation wait for a peer that shows no sign of the post.
#[derive(Clone, Copy, Default)]
pub(super) struct Patience {
    /// Every rank then negotiates or puts the call on the route, whatever its buffers.
    pub has_route: bool,
    /// Falling back would change the result's bits, or end a capture.
    pub is_endless: bool,
}

/// While it exists, peers that ask are told that this rank negotiates the call.
pub(super) struct Registration {
    team: Arc<TeamState>,
    /// The id of the call's record.
    call: u64,
}

impl Registration {
    pub fn new(team: &Arc<TeamState>, call: u64) -> Self {
        team.participations().insert(call, Participation::Participating);
        Self { team: team.clone(), call }
    }

    /// The team, and the id of the call's record.
    pub fn call(&self) -> (TeamKey, u64) {
        (self.team.key, self.call)
    }

    pub fn change(&self, participation: Participation) {
        self.team.participations().insert(self.call, participation);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.team.participations().remove(&self.call);
    }
}

pub(super) type Answer = (Rank, Participation);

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
        let mut answers: Vec<_> = self.participations().map(|(peer, answer)| (peer, answer.into())).collect();
        if answers.is_empty() && self.unanswered.is_empty() {
            return answers;
        }
        for (peer, _) in &answers {
            self.unanswered.remove(peer);
        }
        let overdue = self.unanswered.extract_if(|_, asked| asked.elapsed() > ANSWER_TIMEOUT);
        answers.extend(overdue.map(|(peer, _)| (peer, PeerStatus::Silent)));
        answers
    }

    /// The same in the peers' own words, and without those that are silent.
    pub fn participations(&self) -> impl Iterator<Item = Answer> {
        self.channel.iter().flat_map(|(_, receiver)| receiver.try_iter())
    }

    /// Whether to stop waiting for a peer that has not joined the negotiation.
    pub fn gives_up_on(&self, status: PeerStatus, patience: Patience) -> bool {
        match status {
            PeerStatus::Negotiating | PeerStatus::OnRoute(_) => false,
            PeerStatus::Absent | PeerStatus::Gone => true,
            PeerStatus::OnHost => !patience.has_route,
            PeerStatus::Unaware | PeerStatus::Silent if patience.has_route || patience.is_endless => false,
            PeerStatus::Unaware | PeerStatus::Silent => {
                self.started.is_some_and(|started| started.elapsed() > ARRIVAL_TIMEOUT)
            }
        }
    }

    pub fn ask_if_due(
        &mut self,
        control: &Control,
        (team, call): (TeamKey, u64),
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
        control.ask_participation(peers, team, call, sender.clone());
    }
}

/// After a failure, waits until no peer can still be running a kernel on this rank's buffers. A peer leaves its
/// negotiation only after its own kernel has ended.
pub(super) struct Departures {
    call: (TeamKey, u64),
    pending: Vec<Rank>,
    query: StatusQuery,
    started: Instant,
}

impl Departures {
    pub fn new(call: (TeamKey, u64), peers: Vec<Rank>) -> Self {
        Self { call, pending: peers, query: StatusQuery::default(), started: Instant::now() }
    }

    pub fn are_complete(&mut self, control: &Control) -> bool {
        for (peer, status) in self.query.answers() {
            self.pending.retain(|rank| *rank != peer || matches!(status, PeerStatus::Negotiating | PeerStatus::Silent));
        }
        self.query.ask_if_due(control, self.call, &self.pending, true);
        self.have_all_left() || self.started.elapsed() > DEPARTURE_TIMEOUT
    }

    pub fn have_all_left(&self) -> bool {
        self.pending.is_empty()
    }
}
