//! The cost of a hierarchical algorithm, from the costs of its stages.

use allhands_schedule::Collective;

use crate::cost::{Load, Parts, Problem, default_fragment_bytes};
use crate::{Link, Medium};

impl Problem {
    pub(crate) fn parts(&self) -> Parts {
        self.parts.expect("a hierarchical algorithm is costed only for a group with parts")
    }

    /// The fullest node.
    pub(super) fn node(&self) -> Self {
        let Parts { largest, costs, .. } = self.parts();
        Self { ranks: largest, link: Link { medium: Medium::Shared, ..self.link }, costs, parts: None, ..*self }
    }

    /// One rank from each node.
    pub(super) fn leaders(&self) -> Self {
        Self { ranks: self.parts().count, parts: None, ..*self }
    }

    /// One rank from each part of a node, while all other rails are as busy and share the links between the parts.
    pub(super) fn rail(&self) -> Self {
        self.crossing_together().leaders()
    }

    /// The time of the best flat algorithm for another call on the same ranks.
    pub(super) fn best(&self, collective: Collective, bytes: usize) -> f64 {
        (self.flat_micros)(&Self { collective, bytes, ..*self })
    }

    /// Zero, or infinity if this much scratch is over the limit.
    pub(super) fn scratch_penalty(&self, bytes: usize) -> f64 {
        self.time(Load { scratch: bytes as f64, ..Load::NONE })
    }

    /// The slowest stage sets the pace of a pipeline, and the others add to its first fragment. Without a network,
    /// every stage is work for the same cores, and nothing overlaps.
    pub(super) fn pipelined<const N: usize>(&self, stages: impl Fn(usize) -> [f64; N]) -> f64 {
        let fragments = self.bytes.div_ceil(default_fragment_bytes(self.parts().count)).max(1);
        let stages = stages(self.bytes / fragments);
        let first = stages.iter().sum::<f64>();
        let slowest = stages.into_iter().fold(0.0, f64::max);
        match self.link.medium {
            // Zero times an infinite cost would be no number.
            _ if fragments == 1 => first,
            Medium::Shared => fragments as f64 * first,
            Medium::Network => first + (fragments - 1) as f64 * slowest,
        }
    }

    /// Whether copying a block through a leader costs less than sending it over the network by itself.
    pub(super) fn bundling_pays(&self, block: usize) -> bool {
        let extra_copies = 4.0 * block as f64 * self.parts().costs.per_byte;
        self.link.medium == Medium::Network && extra_copies < self.costs.overhead
    }
}
