//! Everything about a call that its plan depends on.

use std::borrow::Cow;

use allhands_schedule::Collective::{self, *};
use allhands_schedule::{Slot, Span};

use crate::blocks::Blocks;
use crate::planner::Args;

/// What the order and the number of roundings can do to a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    /// Nothing: integers, or no reduction at all.
    Exact,
    /// The order changes the bits.
    Full,
    /// Each rounding loses much, so a node folds all its ranks at once.
    Bfloat16,
    /// As above, and a sum can overflow where its average would not.
    Float16,
}

/// Whether this rank's input and output share a buffer. Ranks may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Aliasing {
    /// They do not.
    Separate,
    /// The input is in [`Slot::Dst`], each block at its own place. A scatter's root has no output.
    InPlace,
    /// The same, but a reduce-scatter leaves its block at the start of the buffer, as in MPI.
    InPlaceAtStart,
}

/// The fixed-size part of a [`Call`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The kind.
    pub collective: Collective,
    /// The root's index in the team, or zero.
    pub root: u32,
    /// The whole vector of an allreduce, bcast or reduce; one block otherwise, for a v-form this rank's own (none in
    /// alltoallv). A barrier, fanin or fanout moves a one-byte token.
    pub bytes: usize,
    /// The bytes that must stay together: an element of a reduction, and otherwise one.
    pub element: u32,
    /// See [`Precision`].
    pub precision: Precision,
    /// Whether the sum is divided by the team's size.
    pub average: bool,
    /// See [`Aliasing`].
    pub aliasing: Aliasing,
}

impl Shape {
    /// A call with root zero that moves bytes between separate buffers.
    pub const fn new(collective: Collective, bytes: usize) -> Self {
        let (precision, aliasing) = (Precision::Exact, Aliasing::Separate);
        Self { collective, root: 0, bytes, element: 1, precision, average: false, aliasing }
    }
}

/// A collective call on one rank, without its addresses. A bcast's buffer is [`Slot::Dst`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The fixed-size part.
    pub shape: Shape,
    /// Each rank's block of the input, where a v-form has them: in alltoallv, reduce_scatterv and at scatterv's root.
    pub src_blocks: Vec<Span>,
    /// Each rank's block of the output: in allgatherv, alltoallv and at gatherv's root.
    pub dst_blocks: Vec<Span>,
}

impl From<Shape> for Call {
    fn from(shape: Shape) -> Self {
        Self { shape, src_blocks: Vec::new(), dst_blocks: Vec::new() }
    }
}

impl Call {
    /// The size of the message, as far as every rank knows it.
    #[inline]
    pub fn shared_bytes(&self, ranks: usize) -> usize {
        let total = |blocks: &[Span]| blocks.iter().map(|block| block.len).sum();
        match self.shape.collective {
            Allreduce | Bcast | Reduce => self.shape.bytes,
            Allgather | Alltoall | Gather | ReduceScatter | Scatter => self.shape.bytes * ranks,
            Allgatherv => total(&self.dst_blocks),
            ReduceScatterv => total(&self.src_blocks),
            Alltoallv | Gatherv | Scatterv | Barrier | Fanin | Fanout => 0,
        }
    }

    /// How far into [`Slot::Src`] and [`Slot::Dst`] the call reaches on rank `me`.
    pub fn extents(&self, me: usize, ranks: usize) -> [usize; 2] {
        let Args { src, dst, .. } = self.args(me, ranks);
        let ends = |slot| [src, dst].map(|blocks| blocks.end_in(slot)).into_iter().max().unwrap_or(0);
        [ends(Slot::Src), ends(Slot::Dst)]
    }

    /// The blocks that rank `me` reads and those that it writes: one of each, or one for each rank. Some may be empty.
    pub fn blocks(&self, me: usize, ranks: usize) -> [Vec<Span>; 2] {
        let (Args { src, dst, .. }, kind) = (self.args(me, ranks), self.shape.collective);
        let splits_src = matches!(kind, Alltoall | Alltoallv | ReduceScatter | ReduceScatterv | Scatter | Scatterv);
        let splits_dst = matches!(kind, Alltoall | Alltoallv | Allgather | Allgatherv | Gather | Gatherv);
        [(src, splits_src), (dst, splits_dst)]
            .map(|(blocks, is_split)| (0..if is_split { ranks } else { 1 }).map(|index| blocks.at(index)).collect())
    }

    /// The call on the first `bytes` of the vector, or of each block of a reduce-scatter.
    pub(crate) fn fragment(&self, ranks: usize, bytes: usize) -> Cow<'_, Self> {
        let shape = Shape { bytes, ..self.shape };
        if shape == self.shape {
            return Cow::Borrowed(self);
        } else if shape.collective != ReduceScatter {
            return Cow::Owned(shape.into());
        }
        let blocks = self.args(0, ranks).src;
        let src_blocks = (0..ranks).map(|owner| blocks.at(owner).part(0, bytes)).collect();
        Cow::Owned(Self { src_blocks, ..Shape { collective: ReduceScatterv, ..shape }.into() })
    }

    /// The operands on rank `me`.
    pub(crate) fn args(&self, me: usize, ranks: usize) -> Args<'_> {
        let Shape { collective, root, bytes, aliasing, .. } = self.shape;
        let (root, in_place) = (root as usize, aliasing != Aliasing::Separate);
        let one = |slot| Blocks::from(Span::new(slot, 0, bytes));
        let each = |slot, listed| match collective.is_uneven() {
            true => Blocks::Listed(listed),
            false => Blocks::Even { whole: Span::new(slot, 0, bytes * ranks), block: bytes },
        };
        let input = if in_place { Slot::Dst } else { Slot::Src };
        let (src_blocks, dst_blocks) = (each(input, &self.src_blocks[..]), each(Slot::Dst, &self.dst_blocks[..]));
        let own_or = |blocks: Blocks, slot| if in_place { blocks.at(me).into() } else { one(slot) };
        let (src, dst) = match collective {
            Allreduce | Barrier => (one(input), one(Slot::Dst)),
            Bcast | Fanout => (one(Slot::Dst), one(Slot::Dst)),
            Reduce | Fanin if me == root => (one(input), one(Slot::Dst)),
            Reduce | Fanin => (one(Slot::Src), Blocks::NONE),
            Gather | Gatherv if me != root => (one(Slot::Src), Blocks::NONE),
            Allgather | Allgatherv | Gather | Gatherv => (own_or(dst_blocks, Slot::Src), dst_blocks),
            Scatter | Scatterv if me != root => (Blocks::NONE, one(Slot::Dst)),
            Scatter | Scatterv => {
                let blocks = each(Slot::Src, &self.src_blocks[..]);
                (blocks, own_or(blocks, Slot::Dst))
            }
            ReduceScatter | ReduceScatterv => (src_blocks, own_or(src_blocks, Slot::Dst)),
            Alltoall | Alltoallv => (if in_place { dst_blocks } else { src_blocks }, dst_blocks),
        };
        Args::new(root, src, dst)
    }
}
