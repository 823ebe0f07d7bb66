//! The open control connections, and the queue of actions through which everything leaves the control plane.
//!
//! Two ranks may have several links, such as a probe beside a neighbour link that has gone quiet. Messages take the one
//! that was opened or heard from last, since the peer may have lost the others in an outage. A link that we close
//! always ends with a last message, because a bare end of file means that we have died.

use std::collections::VecDeque;

use allhands_schedule::Rank;

use crate::interface::{Action, LinkId, Purpose, Time};
use crate::message::{Body, Message};
use crate::overlay::Overlay;

/// Past this many probes of its own, a rank closes the oldest. Of its peers' it keeps at least as many, and enough for
/// all the neighbours of a stopped relay.
const MAX_PROBE_LINKS: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub id: LinkId,
    pub peer: Rank,
    pub purpose: Purpose,
    pub is_outbound: bool,
    pub opened_at: Time,
    /// When the latest message came. Before the first, the peer may still give the link up without a word.
    pub heard_at: Option<Time>,
}

pub(crate) struct Links {
    pub overlay: Overlay,
    /// Oldest first.
    open: Vec<Link>,
    pub actions: VecDeque<Action>,
}

impl Links {
    pub fn new(overlay: Overlay) -> Self {
        Self { overlay, open: Vec::new(), actions: VecDeque::new() }
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    /// Adds a link, in place of an older one of its kind to the same peer.
    pub fn add(&mut self, link: Link) {
        let is_same_kind = |other: &Link| other.purpose == link.purpose && other.is_outbound == link.is_outbound;
        self.close_where(|other| is_same_kind(other) && other.peer == link.peer, Body::Disconnect);
        if link.purpose == Purpose::Probe {
            let probes: Vec<_> = self.open.iter().filter(|other| is_same_kind(other)).map(|other| other.id).collect();
            let limit = if link.is_outbound { MAX_PROBE_LINKS } else { MAX_PROBE_LINKS.max(self.overlay.degree()) };
            if probes.len() >= limit {
                self.close_where(|other| other.id == probes[0], Body::Disconnect);
            }
        }
        self.open.push(link);
    }

    /// Forgets a link that has ended.
    pub fn remove(&mut self, id: LinkId) -> Option<Link> {
        let place = self.open.iter().position(|link| link.id == id)?;
        Some(self.open.remove(place))
    }

    pub fn close_where(&mut self, should_close: impl Fn(&Link) -> bool, last_message: Body) {
        for link in self.open.extract_if(.., |link| should_close(link)) {
            self.actions.push_back(Action::Send { link: link.id, message: Message(last_message.clone()) });
            self.actions.push_back(Action::Disconnect(link.id));
        }
    }

    /// Notes that a message has come, and gives its sender, unless we have closed the link.
    pub fn note_message(&mut self, id: LinkId, now: Time) -> Option<Rank> {
        let link = self.open.iter_mut().find(|link| link.id == id)?;
        link.heard_at = Some(now);
        Some(link.peer)
    }

    pub fn has_heard_since(&self, peer: Rank, since: Time) -> bool {
        self.open.iter().any(|link| link.peer == peer && link.heard_at >= Some(since))
    }

    pub fn has(&self, peer: Rank, purpose: Purpose) -> bool {
        self.open.iter().any(|link| link.peer == peer && link.purpose == purpose)
    }

    /// Sends to a peer that has a link. Without one, the message is lost.
    pub fn send(&mut self, peer: Rank, body: Body) {
        let to_peer = self.open.iter().filter(|link| link.peer == peer);
        if let Some(link) = to_peer.max_by_key(|link| link.heard_at.unwrap_or(link.opened_at)) {
            self.actions.push_back(Action::Send { link: link.id, message: Message(body) });
        }
    }

    /// Sends one hop towards any rank.
    pub fn route(&mut self, target: Rank, body: Body) {
        if let Some(hop) = self.overlay.next_hop(target, self.open.iter().map(|link| link.peer)) {
            self.send(hop, body);
        }
    }

    /// Sends to every linked peer but the one that the message came from.
    pub fn flood(&mut self, body: &Body, source: Option<Rank>) {
        for peer in self.peers().into_iter().filter(|peer| Some(*peer) != source) {
            self.send(peer, body.clone());
        }
    }

    pub fn peers(&self) -> Vec<Rank> {
        let mut peers: Vec<_> = self.open.iter().map(|link| link.peer).collect();
        peers.sort_unstable();
        peers.dedup();
        peers
    }
}
