//! What this rank knows of lost peers and failed teams, and the flood that spreads it.
//!
//! A rank passes each notice on once, when it first hears it, so a notice crosses each link at most twice. Notices that
//! follow each other closely leave together, or the end of a thousand ranks would cost each rank a thousand messages.
//! They always leave in the order in which they came, and before the action that lets this rank's application react,
//! perhaps by exiting. The two ends of a new link tell each other all that they know, which makes up for notices that
//! an outage has swallowed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use allhands_schedule::Rank;

use crate::error::TeamError;
use crate::interface::{Action, PeerState, Time};
use crate::links::Links;
use crate::message::{Body, Notice};
use crate::team::TeamKey;
use crate::timers::NOTICE_BATCH;

/// The errors that a new link is told of. A member that misses an older one gets it in the answer to a query.
const REPEATED_ERRORS: usize = 64;

#[derive(Default)]
pub(crate) struct Notices {
    /// The peers that are not simply alive, and since when that is known here.
    lost: BTreeMap<Rank, (PeerState, Time)>,
    /// The dead ones again, in the order in which they became known.
    deaths: Vec<(Rank, Time)>,
    failed_teams: BTreeSet<TeamKey>,
    latest_errors: VecDeque<Notice>,
    /// News that is still to be passed on, each with the peer that it came from.
    batch: Vec<(Notice, Option<Rank>)>,
    next_batch: Time,
}

impl Notices {
    pub fn state(&self, peer: Rank) -> PeerState {
        self.lost.get(&peer).map_or(PeerState::Alive, |(state, _)| *state)
    }

    pub fn has_gone(&self, peer: Rank) -> bool {
        matches!(self.state(peer), PeerState::Left | PeerState::Dead)
    }

    pub fn left(&self) -> impl Iterator<Item = Rank> {
        self.lost.iter().filter(|(_, (state, _))| *state == PeerState::Left).map(|(peer, _)| *peer)
    }

    /// The ranks whose deaths were known by this time, the first one first.
    pub fn dead(&self, known_by: Time) -> impl Iterator<Item = Rank> {
        self.deaths.iter().take_while(move |(_, since)| *since <= known_by).map(|(peer, _)| *peer)
    }

    pub fn lost_since(&self, peer: Rank) -> Option<Time> {
        self.lost.get(&peer).map(|(_, since)| *since)
    }

    pub fn has_failed(&self, team: TeamKey) -> bool {
        self.failed_teams.contains(&team)
    }

    /// Records a peer's state on this rank alone. Only death follows leaving, and nothing follows death.
    pub fn set_state(&mut self, peer: Rank, state: PeerState, now: Time, links: &mut Links) {
        if state == self.state(peer) || self.has_gone(peer) && state != PeerState::Dead {
            return;
        }
        match state {
            PeerState::Alive => self.lost.remove(&peer),
            _ => self.lost.insert(peer, (state, now)),
        };
        links.act(Action::PeerChanged(peer, state));
    }

    /// Takes a death from a peer or from this rank. Says whether it is news.
    pub fn note_death(&mut self, peer: Rank, source: Option<Rank>, now: Time, links: &mut Links) -> bool {
        if self.state(peer) == PeerState::Dead {
            return false;
        }
        self.deaths.push((peer, now));
        self.batch.push((Notice::Dead(peer), source));
        if now >= self.next_batch {
            self.send_batch(now, links);
        }
        self.set_state(peer, PeerState::Dead, now, links);
        true
    }

    /// Takes an error that this rank has found.
    pub fn fail_team(&mut self, team: TeamKey, error: TeamError, now: Time, links: &mut Links) {
        self.note_error(team, error, None, true, now, links);
    }

    /// Takes a team's error, unless it has one. An urgent one does not wait for others to leave with.
    pub fn note_error(
        &mut self,
        team: TeamKey,
        error: TeamError,
        source: Option<Rank>,
        is_urgent: bool,
        now: Time,
        links: &mut Links,
    ) {
        if !self.failed_teams.insert(team) {
            return;
        }
        let notice = Notice::TeamFailed(team, error.clone());
        self.latest_errors.truncate(REPEATED_ERRORS - 1);
        self.latest_errors.push_front(notice.clone());
        self.batch.push((notice, source));
        if is_urgent || now >= self.next_batch {
            self.send_batch(now, links);
        }
        links.act(Action::FailTeam { team, error });
    }

    /// The first message on a new link. Errors come before deaths, which they may have caused.
    pub fn all(&self) -> Body {
        let deaths = self.dead(Time::MAX).map(Notice::Dead);
        Body::Notices(self.latest_errors.iter().rev().cloned().chain(deaths).collect())
    }

    pub fn next_timeout(&self) -> Option<Time> {
        (!self.batch.is_empty()).then_some(self.next_batch)
    }

    pub fn handle_timeout(&mut self, now: Time, links: &mut Links) {
        if self.next_timeout().is_some_and(|at| at <= now) {
            self.send_batch(now, links);
        }
    }

    pub fn send_batch(&mut self, now: Time, links: &mut Links) {
        self.next_batch = now + NOTICE_BATCH;
        let batch = std::mem::take(&mut self.batch);
        for peer in links.peers() {
            let from_others = batch.iter().filter(|(_, source)| *source != Some(peer));
            let notices: Vec<_> = from_others.map(|(notice, _)| notice.clone()).collect();
            if !notices.is_empty() {
                links.send(peer, Body::Notices(notices));
            }
        }
    }
}
