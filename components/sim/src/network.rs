//! The chunks on their way, and the order in which things happen.
//!
//! The simulation asks for the `next_turn` until there is none. Endpoints `launch` chunks and `wake` the ranks for
//! which something has changed. Chunks of one stream arrive in order, and all other order comes from the seed.

use std::collections::VecDeque;

use allhands_schedule::{Rank, Region, Tag};
use fastrand::Rng;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::data::Runs;

/// Which of the freedoms of a transport the simulated one takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The chunks from one rank to another that are taken before the receiver asks for them.
    pub slots: usize,
    /// Whether data is left where it is if that is allowed, and read only when the receiver consumes it.
    pub zero_copy: bool,
    /// Whether a chunk that was copied counts as in flight until it has arrived, as over UCX.
    pub needs_calls: bool,
    /// Whether there are send buffers where a schedule can do without.
    pub offers_send_buffers: bool,
    /// Whether chunks take a random time, and some ranks are slow.
    pub delays: bool,
}

impl Delivery {
    /// Takes everything at once, and offers send buffers as shared memory does.
    pub const PROMPT: Self =
        Self { slots: usize::MAX, zero_copy: false, needs_calls: false, offers_send_buffers: true, delays: false };

    /// Unbuffered, bounded and eager; each with and without zero copy, send buffers and the need for calls.
    pub fn all() -> impl Iterator<Item = Self> {
        let with = |slots| {
            (0..8).map(move |bits| Self {
                slots,
                zero_copy: bits & 1 > 0,
                offers_send_buffers: bits & 2 > 0,
                needs_calls: bits & 4 > 0,
                delays: true,
            })
        };
        [0, 2, usize::MAX].into_iter().flat_map(with)
    }
}

pub(crate) struct Chunk {
    pub signature: u64,
    /// The receiver's copy.
    pub data: Region,
    /// The sender's memory, if that is still to be read.
    pub zero_copy_source: Option<Region>,
}

/// The chunks with one tag from one rank to another.
#[derive(Default)]
pub(crate) struct Stream {
    pub chunks: VecDeque<Chunk>,
    /// How many of them the receiver can see.
    pub arrived: usize,
    pub is_asked_for: bool,
    /// What a refused send held, and so must hold when it is tried again.
    pub refused: Option<Box<Runs>>,
}

/// All that one rank gets from another.
#[derive(Default)]
pub(crate) struct Connection {
    pub streams: FxHashMap<Tag, Stream>,
    pub slots_used: usize,
    /// The stream of the chunk that the receiver is looking at.
    pub handed_out: Option<Tag>,
}

pub(crate) enum Event {
    Turn(Rank),
    Arrival { from: Rank, to: Rank, tag: Tag },
}

/// A rank gets a turn only when something has changed for it, so an empty queue means that nothing ever will.
pub(crate) struct Network {
    pub delivery: Delivery,
    pub rng: Rng,
    /// The streams with a chunk that is in flight, until the sender has seen it complete: sender, receiver and tag.
    pub in_flight: FxHashSet<(Rank, Rank, Tag)>,
    /// By receiver, then by sender.
    connections: Vec<FxHashMap<Rank, Connection>>,
    events: VecDeque<Event>,
    is_awake: Vec<bool>,
    is_slow: Vec<bool>,
}

impl Network {
    pub fn new(ranks: usize, delivery: Delivery, mut rng: Rng) -> Self {
        Self {
            connections: (0..ranks).map(|_| FxHashMap::default()).collect(),
            events: (0..ranks as Rank).map(Event::Turn).collect(),
            is_awake: vec![true; ranks],
            is_slow: (0..ranks).map(|_| delivery.delays && rng.u8(..4) == 0).collect(),
            in_flight: FxHashSet::default(),
            delivery,
            rng,
        }
    }

    pub fn connection(&mut self, from: Rank, to: Rank) -> &mut Connection {
        self.connections[to as usize].entry(from).or_default()
    }

    pub fn wake(&mut self, rank: Rank) {
        if !std::mem::replace(&mut self.is_awake[rank as usize], true) {
            self.events.push_back(Event::Turn(rank));
        }
    }

    /// Sends the latest chunk of a stream on its way.
    pub fn launch(&mut self, from: Rank, to: Rank, tag: Tag) {
        match self.delivery.delays {
            true => self.events.push_back(Event::Arrival { from, to, tag }),
            false => self.arrive(from, to, tag),
        }
    }

    /// Lets time pass until some rank has its turn.
    pub fn next_turn(&mut self) -> Option<Rank> {
        while !self.events.is_empty() {
            let pick = if self.delivery.delays { self.rng.usize(..self.events.len()) } else { 0 };
            match self.events.swap_remove_front(pick)? {
                Event::Arrival { from, to, tag } => self.arrive(from, to, tag),
                Event::Turn(rank) if self.is_slow[rank as usize] && self.rng.u8(..8) > 0 => {
                    self.events.push_back(Event::Turn(rank));
                }
                Event::Turn(rank) => {
                    self.is_awake[rank as usize] = false;
                    return Some(rank);
                }
            }
        }
        None
    }

    /// The ends of a chunk that was sent and not consumed, if there is one.
    pub fn leftover(&self) -> Option<(Rank, Rank)> {
        (0..).zip(&self.connections).find_map(|(to, senders)| {
            senders.iter().find(|(_, connection)| connection.slots_used > 0).map(|(from, _)| (*from, to))
        })
    }

    fn arrive(&mut self, from: Rank, to: Rank, tag: Tag) {
        self.connection(from, to).streams.entry(tag).or_default().arrived += 1;
        self.wake(to);
        if self.delivery.needs_calls {
            self.wake(from);
        }
    }
}
