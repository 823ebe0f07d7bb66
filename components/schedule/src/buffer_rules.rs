//! Each collective's buffer rules: which ranks have an input and an output, how long each is, and what in place means.
//!
//! [`Collective::buffer_rules`] is the table. [`Collective::buffers`] reads it for one rank, and the C ABI, the Rust
//! API, the planner and the tools all take their buffers' roles and lengths from there.

use crate::Collective::{self, *};
use crate::Slot;

/// How long a buffer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// There is no such buffer.
    Absent,
    /// The whole vector of an allreduce, bcast, reduce or scan, and otherwise this rank's own block.
    One,
    /// One block for each rank, or in a neighbour exchange for each neighbour.
    PerRank,
}

/// Which ranks have an input, or an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeldBy {
    /// None.
    Nobody,
    /// Only the root.
    Root(Extent),
    /// Every rank.
    All(Extent),
}

/// Where the input and the output lie when they share a buffer. If only one of them has a block for each rank, the
/// other is this rank's own block of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// There is nothing to share.
    Never,
    /// A rank that has both may ask to work in place, in this buffer.
    OnRequest(Slot),
    /// There is only one buffer, [`Slot::Dst`].
    Always,
}

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferRules {
    /// What is read.
    pub input: HeldBy,
    /// What holds the result.
    pub output: HeldBy,
    /// What in place means.
    pub sharing: Sharing,
}

/// The rules as they apply to one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankBuffers {
    /// What this rank contributes.
    pub input: Extent,
    /// What this rank ends up with.
    pub output: Extent,
    /// The buffer that holds the input.
    pub input_slot: Slot,
    /// The source buffer that the caller passes.
    pub src: Extent,
    /// The destination buffer that the caller passes.
    pub dst: Extent,
    /// Whether this rank has asked to work in place, and can.
    pub is_in_place: bool,
}

impl Collective {
    /// The table. A v-form has the rules of its even form, with a count for each block.
    #[rustfmt::skip]
    #[inline(always)]
    pub const fn buffer_rules(self) -> BufferRules {
        use {Extent::*, HeldBy::*, Sharing::*, Slot::*};
        let (input, output, sharing) = match self {
            //                                 input          output         in place
            Allgather | Allgatherv         => (All(One),      All(PerRank),  OnRequest(Dst)),
            Allreduce | Scan | Exscan      => (All(One),      All(One),      OnRequest(Dst)),
            Alltoall | Alltoallv           => (All(PerRank),  All(PerRank),  OnRequest(Dst)),
            Barrier | Fanin | Fanout       => (Nobody,        Nobody,        Never),
            Bcast                          => (Root(One),     All(One),      Always),
            Gather | Gatherv               => (All(One),      Root(PerRank), OnRequest(Dst)),
            NeighborAlltoallv              => (All(PerRank),  All(PerRank),  Never),
            Reduce                         => (All(One),      Root(One),     OnRequest(Dst)),
            ReduceScatter | ReduceScatterv => (All(PerRank),  All(One),      OnRequest(Dst)),
            Scatter | Scatterv             => (Root(PerRank), All(One),      OnRequest(Src)),
        };
        BufferRules { input, output, sharing }
    }

    /// The buffers of one rank. Every call asks for them, so they are worked out at compile time.
    #[inline(always)]
    pub fn buffers(self, is_root: bool, asks_for_in_place: bool) -> RankBuffers {
        const RESOLVED: [[[RankBuffers; 2]; 2]; Collective::ALL.len()] = {
            let mut all = [Barrier.buffer_rules().on_every_rank(); Collective::ALL.len()];
            let mut index = 0;
            while index < all.len() {
                all[index] = Collective::ALL[index].buffer_rules().on_every_rank();
                index += 1;
            }
            all
        };
        RESOLVED[self as usize][usize::from(is_root)][usize::from(asks_for_in_place)]
    }
}

impl Extent {
    /// The blocks in a buffer of this extent.
    #[inline(always)]
    pub const fn blocks(self, ranks: usize) -> usize {
        match self {
            Self::Absent => 0,
            Self::One => 1,
            Self::PerRank => ranks,
        }
    }
}

impl HeldBy {
    /// The extent on one rank. The root has whatever any rank has.
    #[inline]
    pub const fn on_rank(self, is_root: bool) -> Extent {
        match self {
            Self::All(extent) => extent,
            Self::Root(extent) if is_root => extent,
            Self::Root(_) | Self::Nobody => Extent::Absent,
        }
    }

    /// Whether the ranks that have it have a block for each rank.
    #[inline]
    pub const fn is_per_rank(self) -> bool {
        matches!(self.on_rank(true), Extent::PerRank)
    }
}

impl BufferRules {
    /// Indexed by the arguments of [`Self::on_rank`].
    const fn on_every_rank(self) -> [[RankBuffers; 2]; 2] {
        let others = [self.on_rank(false, false), self.on_rank(false, true)];
        let root = [self.on_rank(true, false), self.on_rank(true, true)];
        [others, root]
    }

    const fn on_rank(self, is_root: bool, asks_for_in_place: bool) -> RankBuffers {
        use Extent::*;
        let input = self.input.on_rank(is_root);
        let output = self.output.on_rank(is_root);
        let separate =
            RankBuffers { input, output, input_slot: Slot::Src, src: input, dst: output, is_in_place: false };

        let has_both = !matches!(input, Absent) && !matches!(output, Absent);
        let is_in_place = asks_for_in_place && has_both;
        let longer = if matches!(input, PerRank) { input } else { output };
        match self.sharing {
            Sharing::Always => RankBuffers { input_slot: Slot::Dst, src: Absent, ..separate },
            Sharing::OnRequest(Slot::Src) if is_in_place => {
                RankBuffers { src: longer, dst: Absent, is_in_place, ..separate }
            }
            Sharing::OnRequest(_) if is_in_place => {
                RankBuffers { input_slot: Slot::Dst, src: Absent, dst: longer, is_in_place, ..separate }
            }
            Sharing::OnRequest(_) | Sharing::Never => separate,
        }
    }
}

impl RankBuffers {
    /// Whether a v-form comes with a list of the input's blocks. In place, an alltoallv's are those of its output.
    #[inline]
    pub fn lists_input(self) -> bool {
        self.input == Extent::PerRank && !(self.is_in_place && self.lists_output())
    }

    /// Whether a v-form comes with a list of the output's blocks.
    #[inline]
    pub fn lists_output(self) -> bool {
        self.output == Extent::PerRank
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The blocks in `src` and in `dst` on five ranks, as the MPI standard has them.
    #[test]
    fn callers_pass_the_buffers_that_mpi_asks_for() {
        #[rustfmt::skip]
        let expected = [
            //               root    in place  others  in place
            (Allgather,     [(1, 5), (0, 5),   (1, 5), (0, 5)]),
            (Allreduce,     [(1, 1), (0, 1),   (1, 1), (0, 1)]),
            (Alltoall,      [(5, 5), (0, 5),   (5, 5), (0, 5)]),
            (Barrier,       [(0, 0), (0, 0),   (0, 0), (0, 0)]),
            (Bcast,         [(0, 1), (0, 1),   (0, 1), (0, 1)]),
            (Gather,        [(1, 5), (0, 5),   (1, 0), (1, 0)]),
            (Reduce,        [(1, 1), (0, 1),   (1, 0), (1, 0)]),
            (ReduceScatter, [(5, 1), (0, 5),   (5, 1), (0, 5)]),
            (Scan,          [(1, 1), (0, 1),   (1, 1), (0, 1)]),
            (Scatter,       [(5, 1), (5, 0),   (0, 1), (0, 1)]),
        ];
        for (collective, blocks) in expected {
            let cases = [(true, false), (true, true), (false, false), (false, true)];
            let found = cases.map(|(is_root, in_place)| collective.buffers(is_root, in_place));
            assert_eq!(found.map(|buffers| (buffers.src.blocks(5), buffers.dst.blocks(5))), blocks, "{collective}");
        }
    }

    #[test]
    fn the_table_agrees_with_the_kinds_properties() {
        for collective in Collective::ALL {
            let BufferRules { input, output, .. } = collective.buffer_rules();
            let singles_out_root = matches!(input, HeldBy::Root(_)) || matches!(output, HeldBy::Root(_));
            assert_eq!(collective.is_dataless(), input == HeldBy::Nobody, "{collective}");
            assert_eq!(collective.is_rooted() && !collective.is_dataless(), singles_out_root, "{collective}");
            assert!(!collective.is_uneven() || input.is_per_rank() || output.is_per_rank(), "{collective}");
        }
    }
}
