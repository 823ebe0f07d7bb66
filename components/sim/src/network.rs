//! The order in which things happen.
//!
//! The simulation asks for the `next` happening until there is none. Links `delay` what takes time, and `wake` the
//! ranks for which something has changed. All order comes from the seed.

use std::collections::VecDeque;

use allhands_schedule::{OperationId, Rank};
use fastrand::Rng;

/// How the simulated link moves a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// It is copied at once, and the receiver reads the copy.
    Copy,
    /// Where that is allowed, the receiver reads the sender's memory, as with shared buffers.
    InPlace,
    /// It stays at the sender until the receiver fetches it, into the destination if there is one.
    Rendezvous,
}

/// Which of the freedoms of a transport the simulated one takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The bytes that all senders together may be ahead of a receiver.
    pub budget: usize,
    /// The messages from one rank to another that the link takes before the receiver looks at them. At least one.
    pub slots: usize,
    /// See [`Protocol`].
    pub protocol: Protocol,
    /// Whether there are send buffers where a schedule can do without.
    pub offers_send_buffers: bool,
    /// Whether messages take a random time and overtake each other, and some ranks are slow.
    pub delays: bool,
}

impl Delivery {
    /// Takes everything at once, and offers send buffers as shared memory does.
    pub const PROMPT: Self = Self {
        budget: usize::MAX,
        slots: usize::MAX,
        protocol: Protocol::Copy,
        offers_send_buffers: true,
        delays: false,
    };

    /// No budget, one of a few messages and a large one; with each protocol, and with and without send buffers and a
    /// limit on the link.
    pub fn all() -> impl Iterator<Item = Self> {
        let protocols = [Protocol::Copy, Protocol::InPlace, Protocol::Rendezvous];
        let kinds = [0, 8 << 10, usize::MAX].into_iter().flat_map(move |budget| protocols.map(|each| (budget, each)));
        kinds.flat_map(|(budget, protocol)| {
            (0..4).map(move |bits| Self {
                budget,
                slots: if bits & 1 > 0 { 2 } else { usize::MAX },
                protocol,
                offers_send_buffers: bits & 2 > 0,
                delays: true,
            })
        })
    }
}

pub(crate) enum Happening {
    Turn(Rank),
    /// The message with this payload reaches its receiver.
    Arrival(usize),
    /// The payload has been fetched for this receive.
    Fetched(usize, OperationId),
}

/// A rank gets a turn only when something has changed for it, so an empty queue means that nothing ever will.
pub(crate) struct Network {
    pub delivery: Delivery,
    pub rng: Rng,
    happenings: VecDeque<Happening>,
    is_awake: Vec<bool>,
    is_slow: Vec<bool>,
}

impl Network {
    pub fn new(ranks: usize, delivery: Delivery, mut rng: Rng) -> Self {
        Self {
            happenings: (0..ranks as Rank).map(Happening::Turn).collect(),
            is_awake: vec![true; ranks],
            is_slow: (0..ranks).map(|_| delivery.delays && rng.u8(..4) == 0).collect(),
            delivery,
            rng,
        }
    }

    pub fn wake(&mut self, rank: Rank) {
        if !std::mem::replace(&mut self.is_awake[rank as usize], true) {
            self.happenings.push_back(Happening::Turn(rank));
        }
    }

    /// Gives the happening back if it is to happen at once.
    pub fn delay(&mut self, happening: Happening) -> Option<Happening> {
        if !self.delivery.delays {
            return Some(happening);
        }
        self.happenings.push_back(happening);
        None
    }

    pub fn next(&mut self) -> Option<Happening> {
        while !self.happenings.is_empty() {
            let pick = if self.delivery.delays { self.rng.usize(..self.happenings.len()) } else { 0 };
            let happening = self.happenings.swap_remove_front(pick)?;
            if let Happening::Turn(rank) = happening {
                if self.is_slow[rank as usize] && self.rng.u8(..8) > 0 {
                    self.happenings.push_back(happening);
                    continue;
                }
                self.is_awake[rank as usize] = false;
            }
            return Some(happening);
        }
        None
    }
}
