//! Everything about a call that its plan depends on.

use std::borrow::Cow;

use allhands_schedule::Collective::{self, *};
use allhands_schedule::{BufferRules, Extent, HeldBy, RankBuffers, Sharing, Slot, Span};

use crate::Neighbors;
use crate::blocks::{Args, Blocks};

/// What is wrong with the blocks of a v-form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BlocksError {
    /// There is not one block for each rank.
    #[error("{blocks} blocks were given for {ranks} ranks")]
    Count {
        /// The length of the list.
        blocks: usize,
        /// The size of the team, or the number of neighbours.
        ranks: usize,
    },
    /// A neighbour is not in the team.
    #[error("neighbour {neighbor} is outside a team of {ranks}")]
    Outsider {
        /// Its number.
        neighbor: usize,
        /// The size of the team.
        ranks: usize,
    },
    /// The caller is its own neighbour more often in one direction than in the other.
    #[error("this rank is {sent} of its own targets, but {received} of its own sources")]
    OwnCount {
        /// The blocks that it sends to itself.
        sent: usize,
        /// Those that it expects from itself.
        received: usize,
    },
    /// The caller's own block has two sizes.
    #[error("this rank's own block is given as {own} bytes and as {listed}")]
    OwnSize {
        /// Its bytes in the other buffer.
        own: usize,
        /// Its bytes in the list.
        listed: usize,
    },
}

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
    /// The order changes the meaning, so the inputs are combined in rank order.
    NonCommutative,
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
    /// The whole vector of an allreduce, bcast, reduce or scan; one block otherwise, for a v-form this rank's own (none
    /// in alltoallv). A barrier, fanin or fanout moves a one-byte token.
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
        Self {
            collective,
            root: 0,
            bytes,
            element: 1,
            precision: Precision::Exact,
            average: false,
            aliasing: Aliasing::Separate,
        }
    }

    /// The collective whose buffers the plan has. One without data moves its token as its counterpart moves a vector.
    fn planned_as(&self) -> Collective {
        match self.collective {
            Barrier => Allreduce,
            Fanin => Reduce,
            Fanout => Bcast,
            with_data => with_data,
        }
    }

    fn buffers_on(&self, me: usize) -> RankBuffers {
        self.planned_as().buffers(me == self.root as usize, self.aliasing != Aliasing::Separate)
    }
}

/// A collective call on one rank, without its addresses. [`Collective::buffer_rules`] says which buffer holds what.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The fixed-size part.
    pub shape: Shape,
    /// Each rank's block of the input, where a v-form has them: in alltoallv, reduce_scatterv and at scatterv's root.
    pub src_blocks: Vec<Span>,
    /// Each rank's block of the output: in allgatherv, alltoallv and at gatherv's root.
    pub dst_blocks: Vec<Span>,
    /// In a neighbour exchange, the member for each of `src_blocks`.
    pub targets: Vec<usize>,
    /// The same for `dst_blocks`.
    pub sources: Vec<usize>,
}

/// The counts of a call: see [`Call`].
#[derive(Clone, Copy, Debug)]
pub struct Counts<'a> {
    /// This rank's own block, where it has one outside the lists.
    pub bytes: usize,
    /// Each rank's block of the input.
    pub src_blocks: &'a [Span],
    /// Each rank's block of the output.
    pub dst_blocks: &'a [Span],
    /// Whose those blocks are, if not each rank's.
    pub neighbors: Neighbors<'a>,
}

impl Counts<'_> {
    /// Checks what the planner relies on in a v-form: a block for each rank, and one size for rank `me`'s own block.
    #[inline]
    pub fn check(self, shape: Shape, me: usize, ranks: usize) -> Result<(), BlocksError> {
        if !shape.collective.is_uneven() {
            return Ok(());
        }
        if shape.collective == NeighborAlltoallv {
            return self.neighbors.check(self.src_blocks, self.dst_blocks, me, ranks);
        }
        let buffers = shape.buffers_on(me);
        let has_own_block = buffers.input == Extent::One || buffers.output == Extent::One;
        let mut own_bytes = has_own_block.then_some(self.bytes);
        let mut check_list = |list: &[Span]| {
            if list.len() != ranks {
                return Err(BlocksError::Count { blocks: list.len(), ranks });
            }
            let listed = list[me].len;
            let own = *own_bytes.get_or_insert(listed);
            if listed == own { Ok(()) } else { Err(BlocksError::OwnSize { own, listed }) }
        };
        if buffers.lists_output() {
            check_list(self.dst_blocks)?;
        }
        if buffers.lists_input() {
            check_list(self.src_blocks)?;
        }
        Ok(())
    }
}

impl From<Shape> for Call {
    fn from(shape: Shape) -> Self {
        Self { shape, src_blocks: Vec::new(), dst_blocks: Vec::new(), targets: Vec::new(), sources: Vec::new() }
    }
}

impl Call {
    /// The size of the message, as far as every rank knows it.
    #[inline]
    pub fn shared_bytes(&self, ranks: usize) -> usize {
        let BufferRules { input, output, .. } = self.shape.collective.buffer_rules();
        if self.shape.collective.is_uneven() {
            self.shared_blocks().iter().map(|block| block.len).sum()
        } else if input.is_per_rank() || output.is_per_rank() {
            self.shape.bytes * ranks
        } else if input == HeldBy::Nobody {
            0
        } else {
            self.shape.bytes
        }
    }

    /// The blocks of a v-form, if every rank is given the same counts.
    #[inline]
    pub fn shared_blocks(&self) -> &[Span] {
        let BufferRules { input, output, .. } = self.shape.collective.buffer_rules();
        match (input, output) {
            (HeldBy::All(Extent::PerRank), HeldBy::All(Extent::One)) => &self.src_blocks,
            (HeldBy::All(Extent::One), HeldBy::All(Extent::PerRank)) => &self.dst_blocks,
            _ => &[],
        }
    }

    /// Its counts.
    pub fn counts(&self) -> Counts<'_> {
        let neighbors = self.neighbors();
        Counts { bytes: self.shape.bytes, src_blocks: &self.src_blocks, dst_blocks: &self.dst_blocks, neighbors }
    }

    /// Its neighbours.
    #[inline]
    pub fn neighbors(&self) -> Neighbors<'_> {
        Neighbors { targets: &self.targets, sources: &self.sources }
    }

    /// How far into [`Slot::Src`] and [`Slot::Dst`] the call reaches on rank `me`.
    pub fn extents(&self, me: usize, ranks: usize) -> [usize; 2] {
        let Args { src, dst, .. } = self.args(me, ranks);
        [Slot::Src, Slot::Dst].map(|slot| src.end_in(slot).max(dst.end_in(slot)))
    }

    /// The blocks that rank `me` reads and those that it writes: one of each, or one for each rank. Some may be empty.
    pub fn blocks(&self, me: usize, ranks: usize) -> [Vec<Span>; 2] {
        if self.shape.collective == NeighborAlltoallv {
            return [self.src_blocks.clone(), self.dst_blocks.clone()];
        }
        let Args { src, dst, .. } = self.args(me, ranks);
        let BufferRules { input, output, .. } = self.shape.collective.buffer_rules();
        let list = |blocks: Blocks, held_by: HeldBy| {
            let count = if held_by.is_per_rank() { ranks } else { 1 };
            (0..count).map(|index| blocks.at(index)).collect()
        };
        [list(src, input), list(dst, output)]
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
        let root = self.shape.root as usize;
        let buffers = self.shape.buffers_on(me);
        let input = self.lay_out(buffers.input, buffers.input_slot, &self.src_blocks, ranks);
        let output = self.lay_out(buffers.output, Slot::Dst, &self.dst_blocks, ranks);
        let is_shared = buffers.is_in_place || self.shape.planned_as().buffer_rules().sharing == Sharing::Always;
        match (buffers.input, buffers.output) {
            _ if !is_shared => Args { neighbors: self.neighbors(), ..Args::new(root, input, output) },
            (Extent::One, Extent::PerRank) => Args::new(root, output.at(me), output),
            (Extent::PerRank, Extent::One) => Args::new(root, input, input.at(me)),
            _ => Args::new(root, output, output),
        }
    }

    /// An input or output that starts its buffer, or has the `listed` blocks in a v-form.
    fn lay_out<'a>(&self, extent: Extent, slot: Slot, listed: &'a [Span], ranks: usize) -> Blocks<'a> {
        let bytes = self.shape.bytes;
        match extent {
            Extent::Absent => Blocks::NONE,
            Extent::One => Span::new(slot, 0, bytes).into(),
            Extent::PerRank if self.shape.collective.is_uneven() => Blocks::Listed(listed),
            Extent::PerRank => Blocks::Even { whole: Span::new(slot, 0, bytes * ranks), block: bytes },
        }
    }
}
