//! What an endpoint keeps for each rank that it has talked to, and which of them it is waiting for.

use std::collections::VecDeque;

use allhands_schedule::{Fault, OperationId, Rank, Tag};
use foldhash::{HashMap, HashSet};

use crate::flow::{Inflow, Outflow};
use crate::operations::Reference;
use crate::{Envelope, Link, Message, Share};

pub(crate) struct Peer {
    pub rank: Rank,
    pub share: Share,

    pub outflow: Outflow,
    /// What needs only room on the link, in order. A credit must not overtake a request, which would then be stale.
    pub outgoing: VecDeque<Outgoing>,
    /// The sends that need credit or a request.
    pub waiting: HashMap<Tag, OperationId>,
    /// Those of them for which credit would do, oldest first.
    pub awaiting_credit: VecDeque<Reference>,
    /// The peer's requests for sends that have not been posted.
    pub requests: HashSet<Tag>,

    pub inflow: Inflow,
    pub posted: HashMap<Tag, OperationId>,
    pub unexpected: HashMap<Tag, Message>,
    /// Why nothing more will come from it.
    pub fault: Option<Fault>,

    /// The point-to-point messages that it has been sent, and those from it that have been put in order.
    pub messages_sent: u64,
    pub messages_ordered: u64,
    /// Those that have come before an earlier one, by their numbers.
    pub overtakers: HashMap<u64, Message>,
    /// The receives in the mailbox that name it.
    pub unmatched_receives: usize,

    is_active: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Outgoing {
    Control(Envelope),
    Send(Reference),
}

impl Peer {
    /// Whether a message of this cost may go eagerly, and ahead of nothing. It must not be one that was requested.
    #[inline(always)]
    pub fn may_send_at_once(&self, cost: u64) -> bool {
        self.may_send_eagerly() && self.share.holds(cost)
    }

    /// The same for one that the share is known to hold.
    #[inline(always)]
    pub fn may_send_eagerly(&self) -> bool {
        self.outgoing.is_empty() && self.requests.is_empty() && self.outflow.has_credit()
    }

    /// Whether an eager message of this cost can only be on the link, and taking it gives flow control nothing to do.
    #[inline(always)]
    pub fn may_receive_at_once(&self, cost: u64) -> bool {
        self.unexpected.is_empty() && self.fault.is_none() && self.inflow.is_far_from_limit(cost, self.share)
    }

    /// Whether an operation waits for something that the peer will send.
    #[inline]
    pub fn is_awaited(&self) -> bool {
        !self.posted.is_empty() || !self.waiting.is_empty() || self.unmatched_receives > 0
    }
}

pub(crate) struct Peers {
    /// For each rank, one more than its place in `known`, or zero.
    places: Vec<u32>,
    known: Vec<Peer>,
    /// The places of the peers that may be awaited or have something outgoing. They take turns.
    active: VecDeque<u32>,
}

impl Peers {
    pub fn new(ranks: usize) -> Self {
        Self { places: vec![0; ranks], known: Vec::new(), active: VecDeque::new() }
    }

    #[inline(always)]
    pub fn get(&mut self, rank: Rank, link: &impl Link) -> &mut Peer {
        let place = self.place_of(rank, link);
        self.at(place)
    }

    /// A peer keeps its place for good.
    #[inline(always)]
    pub fn place_of(&mut self, rank: Rank, link: &impl Link) -> u32 {
        match self.places[rank as usize] {
            0 => self.add(rank, link.share(rank)),
            number => number - 1,
        }
    }

    #[inline(always)]
    pub fn at(&mut self, place: u32) -> &mut Peer {
        &mut self.known[place as usize]
    }

    /// `None` if it has never been talked to.
    #[inline(always)]
    pub fn known(&mut self, rank: Rank) -> Option<&mut Peer> {
        self.known.get_mut((*self.places.get(rank as usize)? as usize).wrapping_sub(1))
    }

    /// The same, to look at.
    pub fn peek(&self, rank: Rank) -> Option<&Peer> {
        self.known.get((*self.places.get(rank as usize)? as usize).wrapping_sub(1))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.known.iter()
    }

    /// Gives a known peer turns for as long as it needs them.
    pub fn activate(&mut self, rank: Rank) {
        let place = self.places[rank as usize] - 1;
        if !std::mem::replace(&mut self.known[place as usize].is_active, true) {
            self.active.push_back(place);
        }
    }

    #[inline]
    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    /// The peer whose turn it is. `None` if that one needs no more turns.
    pub fn next_turn(&mut self) -> Option<Rank> {
        let place = self.active.pop_front()?;
        let peer = &mut self.known[place as usize];
        peer.is_active = peer.is_awaited() || !peer.outgoing.is_empty();
        peer.is_active.then(|| {
            self.active.push_back(place);
            peer.rank
        })
    }

    #[cold]
    fn add(&mut self, rank: Rank, share: Share) -> u32 {
        self.known.push(Peer {
            rank,
            share,
            outflow: Outflow::new(share),
            outgoing: VecDeque::new(),
            waiting: HashMap::default(),
            awaiting_credit: VecDeque::new(),
            requests: HashSet::default(),
            inflow: Inflow::new(share),
            posted: HashMap::default(),
            unexpected: HashMap::default(),
            fault: None,
            messages_sent: 0,
            messages_ordered: 0,
            overtakers: HashMap::default(),
            unmatched_receives: 0,
            is_active: false,
        });
        self.places[rank as usize] = self.known.len() as u32;
        self.known.len() as u32 - 1
    }
}
