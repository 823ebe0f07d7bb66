//! Sees to it that two ranks get one connection for TCP data, whichever of them needs it.
//!
//! Only the lower rank dials. The higher one asks it to, through the overlay. That request may get lost, so it is
//! repeated for as long as a blocked call waits for the peer.

use std::collections::{BTreeMap, BTreeSet};

use allhands_schedule::Rank;

use crate::dialer::Dialer;
use crate::interface::{Purpose, Time, Wait};
use crate::links::Links;
use crate::message::Body;
use crate::timers::{FIRST_QUERY, LONGEST_QUERY_PAUSE};

pub(crate) struct DataLinks {
    rank: Rank,
    dialled: BTreeSet<Rank>,
    /// When each lower rank that has not called yet was last asked to.
    asked_at: BTreeMap<Rank, Time>,
}

impl DataLinks {
    pub fn new(rank: Rank) -> Self {
        Self { rank, dialled: BTreeSet::new(), asked_at: BTreeMap::new() }
    }

    pub fn want(&mut self, peer: Rank, now: Time, dialer: &mut Dialer, links: &mut Links) {
        if peer < self.rank {
            self.ask(peer, now, links);
        } else if peer > self.rank && self.dialled.insert(peer) {
            dialer.want(peer, Purpose::Data, now);
        }
    }

    pub fn note_connected(&mut self, peer: Rank) {
        self.asked_at.remove(&peer);
    }

    pub fn ask_again(&mut self, wait: &Wait, now: Time, links: &mut Links) {
        let pause = (wait.blocked_for / 2).clamp(FIRST_QUERY, LONGEST_QUERY_PAUSE);
        for peer in wait.awaited.iter().filter(|peer| !peer.is_connected) {
            if self.asked_at.get(&peer.rank).is_some_and(|at| now >= *at + pause) {
                self.ask(peer.rank, now, links);
            }
        }
    }

    fn ask(&mut self, peer: Rank, now: Time, links: &mut Links) {
        self.asked_at.insert(peer, now);
        links.route(peer, Body::DialRequest { from: self.rank, to: peer });
    }
}
