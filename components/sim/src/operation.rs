//! One collective call, as the whole team makes it.

use allhands_cl::{Aliasing, Precision};
use allhands_schedule::{Collective, Slot, Span};

/// How a v-form lays its blocks out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spacing {
    /// The unused elements before each block.
    pub gap: usize,
    /// Whether the last rank's block comes first.
    pub reversed: bool,
}

/// The arguments of every rank. Lists repeat as often as the team needs.
#[derive(Clone, Debug)]
pub struct Operation {
    /// The kind.
    pub collective: Collective,
    /// The root's index in the team.
    pub root: usize,
    /// The elements in the vector or in a block. Only v-forms look past the first.
    pub counts: Vec<usize>,
    /// The bytes in an element.
    pub element: usize,
    /// See [`Spacing`]. A reduce-scatter has none.
    pub spacing: Spacing,
    /// See [`Precision`].
    pub precision: Precision,
    /// Whether a reduction is an average.
    pub average: bool,
    /// What each rank asks for, wherever the collective allows it.
    pub aliasing: Vec<Aliasing>,
    /// In a neighbour exchange, how far ahead in the team the target of each block is. They wrap round.
    pub offsets: Vec<isize>,
}

impl Operation {
    /// Equal blocks in separate buffers, with root zero and exact arithmetic. The neighbours are those of a ring.
    pub fn new(collective: Collective, count: usize, element: usize) -> Self {
        Self {
            collective,
            root: 0,
            counts: vec![count],
            element,
            spacing: Spacing::default(),
            precision: Precision::Exact,
            average: false,
            aliasing: vec![Aliasing::Separate],
            offsets: vec![1, -1],
        }
    }

    /// The bytes that must stay together.
    pub(crate) fn grain(&self) -> usize {
        if self.collective.reduces() { self.element } else { 1 }
    }

    pub(crate) fn is_average(&self) -> bool {
        self.average && self.collective.reduces() && !self.collective.is_scan()
    }

    /// The size of the vector, or of a member's block.
    pub(crate) fn bytes(&self, member: usize) -> usize {
        match self.collective {
            kind if kind.is_dataless() => 1,
            kind if kind.is_uneven() => self.counts[member % self.counts.len()] * self.element,
            _ => self.counts[0] * self.element,
        }
    }

    /// The size of an alltoall's block. In place, a rank takes from each peer as much as it gives.
    pub(crate) fn bytes_between(&self, from: usize, to: usize) -> usize {
        let is_symmetric = self.aliasing.iter().any(|aliasing| *aliasing != Aliasing::Separate);
        self.bytes(if is_symmetric { from + to } else { 2 * from + to })
    }

    /// The members that a member's blocks go to, or with a `direction` of -1 come from.
    pub(crate) fn neighbors(&self, member: usize, direction: isize, ranks: usize) -> Vec<usize> {
        let at = |offset: &isize| (member as isize + direction * offset).rem_euclid(ranks as isize) as usize;
        self.offsets.iter().map(at).collect()
    }

    pub(crate) fn aliasing_of(&self, member: usize) -> Aliasing {
        use Collective::*;
        match (self.collective, self.aliasing[member % self.aliasing.len()]) {
            (ReduceScatter | ReduceScatterv, aliasing) => aliasing,
            (Bcast | Fanout | NeighborAlltoallv, _) | (_, Aliasing::Separate) => Aliasing::Separate,
            (kind, _) if kind.is_rooted() && member != self.root => Aliasing::Separate,
            _ => Aliasing::InPlace,
        }
    }

    /// A block for each of `ranks`, laid out in one buffer.
    pub(crate) fn blocks(&self, slot: Slot, ranks: usize, len_of: impl Fn(usize) -> usize) -> Vec<Span> {
        let is_free = self.collective.is_uneven() && !self.collective.reduces();
        let Spacing { gap, reversed } = if is_free { self.spacing } else { Spacing::default() };
        let mut blocks = vec![Span::EMPTY; ranks];
        let mut end = 0;
        for member in (0..ranks).map(|place| if reversed { ranks - 1 - place } else { place }) {
            blocks[member] = Span::new(slot, end + gap * self.element, len_of(member));
            end = blocks[member].end();
        }
        blocks
    }
}
