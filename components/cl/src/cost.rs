//! A latency and bandwidth model, to rank algorithms. Only its ratios matter, and it uses only facts that all ranks
//! share, so they all choose alike.

use std::ops::RangeInclusive;

use allhands_schedule::{Collective, MAX_MESSAGE_BYTES, MAX_NETWORK_MESSAGE_BYTES, Streaming};
use allhands_settings::TransportName;

use crate::link_costs::LinkCosts;

/// Above this much scratch, an algorithm runs only if a setting names it.
const SCRATCH_LIMIT: f64 = (8 << 20) as f64;
pub(crate) const MAX_DEFAULT_FRAGMENT_BYTES: usize = 4 << 20;

/// What carries bytes between two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// Memory that both map. One write serves any number of readers.
    Shared,
    /// A network.
    Network,
}

/// The way between the members of a group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    /// What carries the bytes.
    pub medium: Medium,
    /// Ranks for each core; at least one.
    pub oversubscription: f64,
}

impl Link {
    /// The microseconds that a rank that shares its core waits to be scheduled.
    fn scheduling_delay(self) -> f64 {
        if self.oversubscription > 1.0 { 2.5 * self.oversubscription } else { 0.0 }
    }

    /// Chunks in shared memory shrink as the group grows, so that one from each peer still fits in L2. Each costs a few
    /// cache misses, so they are larger in a call whose `bytes` are enough to keep both ends busy all the same.
    pub(crate) fn streaming(self, ranks: usize, bytes: usize) -> Streaming {
        match self.medium {
            // A sender that loses its core should leave its receivers enough to do.
            Medium::Shared if self.oversubscription > 1.0 && bytes >= 1 << 20 && ranks <= 16 => {
                Streaming { chunk: MAX_MESSAGE_BYTES, window: 4 }
            }
            Medium::Shared if self.oversubscription > 1.0 => Streaming { chunk: 64 << 10, window: 8 },
            Medium::Shared => {
                let largest = if bytes >= 1 << 20 { MAX_MESSAGE_BYTES } else { 64 << 10 };
                Streaming { chunk: ((1 << 20) / ranks.next_power_of_two()).clamp(8 << 10, largest), window: 4 }
            }
            Medium::Network => Streaming { chunk: MAX_MESSAGE_BYTES, window: 8 },
        }
    }
}

/// How a point-to-point message of `bytes` is cut up.
pub fn point_to_point_streaming(link: Link, network: Option<TransportName>, bytes: usize) -> Streaming {
    match link.medium {
        Medium::Network if network == Some(TransportName::Ucp) => RENDEZVOUS_STREAMING,
        // The receiver is idle during the first chunk and the sender during the last, so there should be several.
        // But each costs about as much as copying 8 KiB.
        Medium::Shared if link.oversubscription <= 1.0 => {
            Streaming { chunk: (bytes / 8).next_power_of_two().clamp(32 << 10, 128 << 10), window: 8 }
        }
        Medium::Network | Medium::Shared => link.streaming(2, bytes),
    }
}

/// For data that goes from node to node by rendezvous, and is not relayed.
pub(crate) const RENDEZVOUS_STREAMING: Streaming = Streaming { chunk: MAX_NETWORK_MESSAGE_BYTES, window: 4 };

/// Large enough that each part's share of a fragment is worth a message, and small enough to stay in cache.
pub(crate) fn default_fragment_bytes(parts: usize) -> usize {
    (parts * (128 << 10)).clamp(256 << 10, MAX_DEFAULT_FRAGMENT_BYTES)
}

/// The model takes the total of an allgatherv or a reduce-scatterv for the largest of its class, so that calls with
/// similar counts get one algorithm and can share a plan.
#[inline]
pub(crate) fn class_of_total(bytes: usize) -> RangeInclusive<usize> {
    /// Up to here latency decides alone.
    const SMALLEST: usize = 256;
    match bytes.checked_next_power_of_two() {
        Some(..=SMALLEST) => 0..=SMALLEST,
        Some(largest) => largest / 2 + 1..=largest,
        None => bytes..=bytes,
    }
}

/// A call on a group, as the model sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub collective: Collective,
    pub ranks: usize,
    /// The whole vector, or all blocks together.
    pub bytes: usize,
    pub link: Link,
    pub costs: LinkCosts,
    /// Whether the network carries more when several ranks of a node use it at once.
    pub has_parallel_rails: bool,
    pub radix: usize,
    pub parts: Option<Parts>,
    /// Gives the time of the best flat algorithm, by which a hierarchical one costs its stages.
    pub flat_micros: fn(&Problem) -> f64,
}

/// The next level down of a [`Problem`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parts {
    pub count: usize,
    pub smallest: usize,
    pub largest: usize,
    /// Whether each holds consecutive members.
    pub are_consecutive: bool,
    /// Those of the slowest link within any of them.
    pub costs: LinkCosts,
}

/// What an algorithm asks of its busiest rank.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    /// Messages that follow one another on the longest path.
    pub rounds: f64,
    /// The bytes that each of those rounds passes on without overlap, where data is streamed along a path.
    pub relayed: f64,
    /// Messages sent plus messages received.
    pub messages: f64,
    pub sent: f64,
    pub received: f64,
    /// Partial results that a rank stores and later reads again. A network is slow enough to hide them.
    pub kept: f64,
    /// The share of all ranks that are this busy.
    pub busy: f64,
    pub scratch: f64,
}

impl Load {
    pub const NONE: Self =
        Self { rounds: 0., relayed: 0., messages: 0., sent: 0., received: 0., kept: 0., busy: 1., scratch: 0. };
}

impl Problem {
    pub fn n(&self) -> f64 {
        self.ranks as f64
    }

    pub fn size(&self) -> f64 {
        self.bytes as f64
    }

    /// All blocks but one.
    pub fn foreign_bytes(&self) -> f64 {
        self.size() * (self.n() - 1.0) / self.n()
    }

    /// The height of a tree of this radix.
    pub fn depth(&self, radix: usize) -> f64 {
        std::iter::successors(Some(1), |reach| Some(reach * radix)).take_while(|reach| *reach < self.ranks).count()
            as f64
    }

    /// How many times the bytes are sent to reach this many peers.
    pub fn copies(&self, peers: f64) -> f64 {
        if self.link.medium == Medium::Shared { peers.min(1.0) } else { peers }
    }

    /// The same call where all ranks of a socket or cache read from the others at once, and share the links to them.
    pub fn crossing_together(&self) -> Self {
        let Some(parts) = self.parts.filter(|_| self.link.medium == Medium::Shared) else { return *self };
        let sharing = (parts.smallest as f64 / self.costs.parallel_ranks).max(1.0);
        Self { costs: LinkCosts { per_byte: self.costs.per_byte * sharing, ..self.costs }, ..*self }
    }

    /// Microseconds.
    pub fn time(&self, load: Load) -> f64 {
        if load.scratch > SCRATCH_LIMIT {
            return f64::INFINITY;
        }
        let link = self.link;
        let bytes = if link.medium == Medium::Shared {
            load.sent + load.received + load.kept
        } else {
            load.sent.max(load.received)
        };
        let LinkCosts { latency, overhead, per_byte, .. } = self.costs;
        let chunk = link.streaming(self.ranks, self.bytes).chunk as f64;
        let hop = link.scheduling_delay() + latency + load.relayed.min(chunk) * per_byte;
        let work = load.messages * overhead + bytes * per_byte;
        load.rounds * hop + work * (link.oversubscription * load.busy).max(1.0)
    }
}
