//! Repeats each attempt to connect until it works, and decides when a peer is unreachable.
//!
//! The plane says which connections it wants, passes on what the driver reports of each attempt, and calls
//! [`Dialer::handle_timeout`]. A peer counts as unreachable only if every attempt has failed for the link timeout, and
//! one more that started after it. Even then the dialer goes on, and a link that comes back is a good link.
//!
//! A refusal from another host is a failure like any other, because a firewall may have sent it.

use std::collections::BTreeMap;
use std::time::Duration;

use allhands_schedule::Rank;

use crate::interface::{Action, Config, DialError, PeerState, Purpose, Time};
use crate::links::Links;
use crate::message::Body;
use crate::timers::{DIAL_ATTEMPT, FINAL_DIAL_ATTEMPT, FIRST_REDIAL, HOST_CONFIRMED, LONGEST_REDIAL, PROBE_LINGER};

/// Further probes wait for one of these to end. Those of neighbours are few, and do not count. A rank's own calls have
/// as many again, so that what it does for others never keeps them waiting.
const MAX_PROBE_DIALS: usize = 8;

#[derive(Clone, Copy)]
enum Attempt {
    Planned(Time),
    Started(Time),
    /// The peer's host has held the connection since then.
    Reached(Time),
}

/// A connection that is wanted and not open yet.
pub(crate) struct Dial {
    pub wanted_since: Time,
    attempt: Attempt,
    pause: Duration,
    /// The start of the present run of attempts that found nobody.
    failing_since: Option<Time>,
    /// Set once that run has outlasted the link timeout.
    pub unreachable: Option<Unreachable>,
    /// The start of the present run of attempts that lacked a descriptor.
    short_since: Option<Time>,
    /// Whether that run has outlasted the link timeout.
    pub lacks_descriptors: bool,
    /// Whether this is the first attempt after an idle link was reset. A refusal then shows that the process has ended.
    follows_reset: bool,
    /// Whether this is a probe that a call of this rank has asked for.
    is_for_call: bool,
}

pub(crate) struct Unreachable {
    pub first_tried: Time,
    pub last_tried: Time,
    pub cause: String,
    pub is_refused: bool,
}

impl Dial {
    /// When the peer's host will have held the connection for long enough to count as reached.
    pub fn confirmed_at(&self) -> Option<Time> {
        match self.attempt {
            Attempt::Reached(at) => Some(at + HOST_CONFIRMED),
            Attempt::Planned(_) | Attempt::Started(_) => None,
        }
    }
}

pub(crate) struct Dialer {
    config: Config,
    dials: BTreeMap<(Rank, Purpose), Dial>,
    /// When each probe ends, whether it is being dialled or open.
    probes: BTreeMap<Rank, Time>,
}

impl Dialer {
    pub fn new(config: Config) -> Self {
        Self { config, dials: BTreeMap::new(), probes: BTreeMap::new() }
    }

    pub fn get(&self, peer: Rank, purpose: Purpose) -> Option<&Dial> {
        self.dials.get(&(peer, purpose))
    }

    /// Dials from the time `at` on, unless that is going on already.
    pub fn want(&mut self, peer: Rank, purpose: Purpose, at: Time) {
        self.dials.entry((peer, purpose)).or_insert(Dial {
            wanted_since: at,
            attempt: Attempt::Planned(at),
            pause: FIRST_REDIAL,
            failing_since: None,
            unreachable: None,
            short_since: None,
            lacks_descriptors: false,
            follows_reset: false,
            is_for_call: false,
        });
    }

    pub fn note_reset(&mut self, peer: Rank) {
        if let Some(dial) = self.dials.get_mut(&(peer, Purpose::Neighbour)) {
            dial.follows_reset = true;
        }
    }

    /// Probes a peer for a call of this rank, unless it has been heard directly since `since`. Gives the proof if it is
    /// unreachable.
    pub fn probe(&mut self, peer: Rank, since: Time, now: Time, links: &Links) -> Option<&Unreachable> {
        let dial = self.want_probe(peer, since, true, now, links)?;
        dial.unreachable.as_ref().filter(|proof| proof.last_tried >= since)
    }

    /// The same for a relay. Says whether the peer's host has taken the connection, and the process does not answer.
    pub fn is_stopped(&mut self, peer: Rank, since: Time, now: Time, links: &Links) -> bool {
        self.want_probe(peer, since, false, now, links).is_some_and(|dial| matches!(dial.attempt, Attempt::Reached(_)))
    }

    /// Opens a link to a peer for a few seconds, because the overlay does not lead to it.
    pub fn link_briefly(&mut self, peer: Rank, now: Time, links: &Links) {
        self.want_probe(peer, now, false, now, links);
    }

    fn want_probe(
        &mut self,
        peer: Rank,
        since: Time,
        is_for_call: bool,
        now: Time,
        links: &Links,
    ) -> Option<&mut Dial> {
        if links.has_heard_since(peer, since) {
            return None;
        }
        let probed = self
            .dials
            .iter()
            .filter(|((_, purpose), dial)| *purpose == Purpose::Probe && dial.is_for_call == is_for_call);
        let others = probed.filter(|((other, _), _)| *other != peer && !links.overlay.is_neighbour(*other));
        if others.count() < MAX_PROBE_DIALS {
            self.want(peer, Purpose::Probe, now);
            self.probes.insert(peer, now + PROBE_LINGER);
        }
        let dial = self.dials.get_mut(&(peer, Purpose::Probe))?;
        dial.is_for_call |= is_for_call;
        Some(dial)
    }

    /// Keeps an open probe from ending, since it may be the only way to the peer.
    pub fn keep_probe(&mut self, peer: Rank, now: Time) {
        if self.get(peer, Purpose::Probe).is_none()
            && let Some(end) = self.probes.get_mut(&peer)
        {
            *end = now + PROBE_LINGER;
        }
    }

    pub fn cancel(&mut self, peer: Rank, purpose: Purpose, links: &mut Links) {
        if let Some(Dial { attempt: Attempt::Started(_) | Attempt::Reached(_), .. }) =
            self.dials.remove(&(peer, purpose))
        {
            links.act(Action::CancelDial { peer, purpose });
        }
    }

    pub fn note_connected(&mut self, peer: Rank, purpose: Purpose) {
        self.dials.remove(&(peer, purpose));
    }

    pub fn note_reached(&mut self, peer: Rank, purpose: Purpose, now: Time) {
        if let Some(dial) = self.dials.get_mut(&(peer, purpose)) {
            dial.attempt = Attempt::Reached(now);
            dial.short_since = None;
            dial.lacks_descriptors = false;
        }
    }

    /// Plans the next attempt. Gives the peer's new state, if this failure shows one.
    pub fn note_failure(&mut self, peer: Rank, purpose: Purpose, error: &DialError, now: Time) -> Option<PeerState> {
        let dial = self.dials.get_mut(&(peer, purpose))?;
        if dial.confirmed_at().is_some_and(|confirmed| confirmed <= now) || *error == DialError::NoDescriptors {
            dial.failing_since = None;
            dial.unreachable = None;
        }
        let tried = match dial.attempt {
            Attempt::Started(at) => at,
            Attempt::Planned(_) | Attempt::Reached(_) => now,
        };
        let next_attempt = now + dial.pause;
        dial.attempt = Attempt::Planned(next_attempt);
        dial.pause = LONGEST_REDIAL.min(2 * dial.pause);
        dial.short_since = (*error == DialError::NoDescriptors).then(|| dial.short_since.unwrap_or(now));
        dial.lacks_descriptors = dial.short_since.is_some_and(|since| now - since >= self.config.link_timeout);
        let follows_reset = std::mem::take(&mut dial.follows_reset);
        match error {
            DialError::NoDescriptors => None,
            DialError::Refused(_) if follows_reset => Some(PeerState::Dead),
            DialError::Refused(_) if !self.config.is_remote(peer) => Some(PeerState::Left),
            DialError::Refused(cause) | DialError::Unreachable(cause) => {
                let first_tried = *dial.failing_since.get_or_insert(tried);
                let deadline = first_tried.saturating_add(self.config.link_timeout);
                if tried < deadline {
                    dial.attempt = Attempt::Planned(next_attempt.min(deadline.max(now)));
                    return None;
                }
                let is_refused = matches!(error, DialError::Refused(_));
                dial.unreachable =
                    Some(Unreachable { first_tried, last_tried: tried, cause: cause.clone(), is_refused });
                dial.is_for_call.then_some(PeerState::Unreachable)
            }
        }
    }

    pub fn next_timeout(&self) -> Option<Time> {
        let attempts = self.dials.values().filter_map(|dial| match dial.attempt {
            Attempt::Planned(at) => Some(at),
            Attempt::Started(_) | Attempt::Reached(_) => None,
        });
        attempts.chain(self.probes.values().copied()).min()
    }

    pub fn handle_timeout(&mut self, now: Time, links: &mut Links) {
        let ended: Vec<_> = self.probes.iter().filter(|(_, end)| **end <= now).map(|(peer, _)| *peer).collect();
        for peer in ended {
            self.probes.remove(&peer);
            self.cancel(peer, Purpose::Probe, links);
            links.close_where(
                |link| link.peer == peer && link.purpose == Purpose::Probe && link.is_outbound,
                Body::Disconnect,
            );
        }
        for (&(peer, purpose), dial) in &mut self.dials {
            if matches!(dial.attempt, Attempt::Planned(at) if at <= now) {
                let deadline = dial.failing_since.unwrap_or(now).saturating_add(self.config.link_timeout);
                let limit = match dial.unreachable {
                    Some(_) => DIAL_ATTEMPT,
                    None if now >= deadline => FINAL_DIAL_ATTEMPT,
                    None => DIAL_ATTEMPT.min(deadline - now),
                };
                dial.attempt = Attempt::Started(now);
                links.act(Action::Dial { peer, purpose, limit });
            }
        }
    }
}
