//! One rank's call, and where its data lies. The v-forms have equal blocks, as in `ucc_perftest`, and the
//! neighbours are those in a ring.

use allhands_core::Collective::{self, *};
use allhands_core::{Extent, RankBuffers, Sharing, Slot, Span};

use crate::elements::Elements;

/// The arguments of a collective on one rank.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// The kind.
    pub collective: Collective,
    /// The elements in the vector of an allreduce, bcast, reduce or scan, and otherwise in one block.
    pub count: usize,
    /// Their type, and the reduction if the call has one.
    pub elements: Elements,
    /// Whether ranks work in place where they can: see [`is_in_place`](Self::is_in_place).
    pub in_place: bool,
    /// Whether the call is set up once and started many times.
    pub persistent: bool,
    /// The root, if the call has one.
    pub root: usize,
    /// This rank.
    pub rank: usize,
    /// The number of ranks.
    pub ranks: usize,
}

/// A block of the output, and where it comes from.
pub(super) struct Piece {
    /// Its place in the output buffer, in blocks.
    pub place: usize,
    pub from: Source,
    /// Its place in the input, in blocks.
    pub origin: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Source {
    /// The input of this rank.
    Rank(usize),
    /// The reduction of this many ranks' inputs, from the first on.
    First(usize),
}

impl Call {
    /// The bytes in the vector or in one block.
    pub fn bytes(&self) -> usize {
        self.count * self.elements.size()
    }

    /// The blocks in a buffer that has one for each rank or neighbour.
    pub fn blocks(&self) -> usize {
        if self.collective == NeighborAlltoallv { 2 } else { self.ranks }
    }

    /// The targets of a neighbour exchange, and its sources.
    pub fn neighbors(&self) -> [[usize; 2]; 2] {
        let [next, previous] = [1, self.ranks - 1].map(|distance| (self.rank + distance) % self.ranks);
        [[next, previous], [previous, next]]
    }

    /// The elements in the largest input of any rank, which is what `ucc_perftest` calls the count.
    pub(super) fn input_count(&self) -> usize {
        if self.collective.buffer_rules().input.is_per_rank() { self.count * self.blocks() } else { self.count }
    }

    /// Whether the collective has an in-place form.
    pub fn can_be_in_place(&self) -> bool {
        matches!(self.collective.buffer_rules().sharing, Sharing::OnRequest(_))
    }

    /// Whether this rank passes one buffer. A reduce-scatter's result is then at its start, as in MPI.
    pub fn is_in_place(&self) -> bool {
        self.buffers().is_in_place
    }

    /// The bytes that bus bandwidth counts, which makes it comparable with a link's speed.
    pub fn bus_bytes(&self) -> f64 {
        let ranks = self.ranks as f64;
        let bytes = self.bytes() as f64;
        match self.collective {
            Allreduce => bytes * 2.0 * (ranks - 1.0) / ranks,
            Bcast | Reduce | Scan | Exscan => bytes,
            NeighborAlltoallv => 2.0 * bytes,
            _ => bytes * (ranks - 1.0),
        }
    }

    /// Where this rank's input lies.
    pub(super) fn input(&self) -> Span {
        let RankBuffers { input, output, input_slot, is_in_place, .. } = self.buffers();
        let is_block_of_output = is_in_place && input == Extent::One && output == Extent::PerRank;
        let place = if is_block_of_output { self.rank } else { 0 };
        Span::new(input_slot, place * self.bytes(), input.blocks(self.blocks()) * self.bytes())
    }

    /// What this rank's output must consist of. This is the check's own reference, so it does not read the buffer rules.
    pub(super) fn output(&self) -> Vec<Piece> {
        let one = |from, origin| vec![Piece { place: 0, from, origin }];
        let from_each =
            |origin| (0..self.ranks).map(|rank| Piece { place: rank, from: Source::Rank(rank), origin }).collect();
        match self.collective {
            Barrier | Fanin | Fanout => Vec::new(),
            Gather | Gatherv | Reduce if !self.is_root() => Vec::new(),
            Scatter | Scatterv if self.is_in_place() => Vec::new(),
            Allreduce | Reduce => one(Source::First(self.ranks), 0),
            Exscan if self.rank == 0 => Vec::new(),
            Exscan => one(Source::First(self.rank), 0),
            Scan => one(Source::First(self.rank + 1), 0),
            ReduceScatter | ReduceScatterv => one(Source::First(self.ranks), self.rank),
            Bcast => one(Source::Rank(self.root), 0),
            Scatter | Scatterv => one(Source::Rank(self.root), self.rank),
            Allgather | Allgatherv | Gather | Gatherv => from_each(0),
            Alltoall | Alltoallv => from_each(self.rank),
            NeighborAlltoallv => {
                let [_, sources] = self.neighbors();
                Vec::from([0, 1].map(|place| Piece { place, from: Source::Rank(sources[place]), origin: place }))
            }
        }
    }

    /// The bytes that a buffer needs.
    pub(super) fn extent(&self, slot: Slot) -> usize {
        let extent = if slot == Slot::Src { self.buffers().src } else { self.buffers().dst };
        extent.blocks(self.blocks()) * self.bytes()
    }

    pub(super) fn buffers(&self) -> RankBuffers {
        self.collective.buffers(self.is_root(), self.in_place)
    }

    fn is_root(&self) -> bool {
        self.rank == self.root
    }
}
