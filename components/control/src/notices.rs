//! What this rank knows of lost peers and failed teams, and the flood that spreads it.
//!
//! A rank passes each notice on once, when it first hears it, so a notice crosses each link at most twice. The two ends
//! of a new link tell each other all that they know, which makes up for notices that an outage has swallowed. A rank's
//! own notices leave before the action that lets its application react, perhaps by exiting.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use allhands_schedule::Rank;

use crate::error::TeamError;
use crate::interface::{Action, PeerState, Time};
use crate::links::Links;
use crate::message::{Body, Notice};
use crate::team::TeamKey;

/// The errors that a new link is told of. A member that misses an older one gets it in the answer to a query.
const REPEATED_ERRORS: usize = 64;

#[derive(Default)]
pub(crate) struct Notices {
    /// The peers that are not simply alive, and since when that is known here.
    lost: BTreeMap<Rank, (PeerState, Time)>,
    failed_teams: BTreeSet<TeamKey>,
    latest_errors: VecDeque<Notice>,
}

impl Notices {
    pub fn state(&self, peer: Rank) -> PeerState {
        self.lost.get(&peer).map_or(PeerState::Alive, |(state, _)| *state)
    }

    pub fn has_gone(&self, peer: Rank) -> bool {
        matches!(self.state(peer), PeerState::Left | PeerState::Dead)
    }

    /// The peers in a state, and since when each is known to be in it.
    pub fn peers_in(&self, wanted: PeerState) -> impl Iterator<Item = (Rank, Time)> {
        self.lost.iter().filter(move |(_, (state, _))| *state == wanted).map(|(peer, (_, since))| (*peer, *since))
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

    /// Takes notices from a peer or from this rank, passes on those that are news, and gives them back.
    pub fn spread(&mut self, notices: Vec<Notice>, source: Option<Rank>, now: Time, links: &mut Links) -> Vec<Notice> {
        let news: Vec<_> = notices.into_iter().filter(|notice| self.is_news(notice)).collect();
        if !news.is_empty() {
            links.flood(&Body::Notices(news.clone()), source);
        }
        for notice in &news {
            match notice {
                Notice::Dead(peer) => self.set_state(*peer, PeerState::Dead, now, links),
                Notice::TeamFailed(team, error) => {
                    self.failed_teams.insert(*team);
                    self.latest_errors.truncate(REPEATED_ERRORS - 1);
                    self.latest_errors.push_front(notice.clone());
                    links.act(Action::FailTeam { team: *team, error: error.clone() });
                }
            }
        }
        news
    }

    pub fn fail_team(&mut self, team: TeamKey, error: TeamError, now: Time, links: &mut Links) {
        self.spread(vec![Notice::TeamFailed(team, error)], None, now, links);
    }

    /// The first message on a new link. Errors come before deaths, which they may have caused.
    pub fn all(&self) -> Body {
        let deaths = self.peers_in(PeerState::Dead).map(|(peer, _)| Notice::Dead(peer));
        Body::Notices(self.latest_errors.iter().rev().cloned().chain(deaths).collect())
    }

    fn is_news(&self, notice: &Notice) -> bool {
        match notice {
            Notice::Dead(peer) => self.state(*peer) != PeerState::Dead,
            Notice::TeamFailed(team, _) => !self.has_failed(*team),
        }
    }
}
