//! A collective call, as a caller describes it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use allhands_cl::{Aliasing, Counts, Neighbors};
use allhands_kernels::{Datatype, LOCATED_BYTES, Op, Reducer};
use allhands_schedule::{Collective, Region, Span};

use crate::call_site::CallSite;
use crate::error::Error;

/// A datatype that the caller defines.
pub trait CustomType: Send + Sync {
    /// The bytes in an element; not zero.
    fn size(&self) -> usize;

    /// Whether it has a reduction.
    fn reduces(&self) -> bool;

    /// Whether the reduction may take its operands in any order. If not, `left` is always that of the lower ranks.
    fn commutes(&self) -> bool {
        true
    }

    /// Whether the progress thread may run the reduction.
    fn is_thread_safe(&self) -> bool {
        true
    }

    /// Combines two vectors of one length into `result`, which may be `left`, and says whether that worked. It runs
    /// inside progress, and must not call the library.
    fn reduce(&self, left: Region, right: Region, result: Region) -> bool;
}

/// What a buffer holds. Unless the call reduces or it is [`Bool`](Self::Bool), only traces look at it.
#[derive(Clone, Copy)]
pub enum Element<'a> {
    /// One of the predefined types.
    Builtin(Datatype),
    /// A byte that is 0 or 1. All ranks must say so, and then no call writes any other value.
    Bool,
    /// A value of this type with its location, as [`LOCATED_BYTES`] describes.
    Located(Datatype),
    /// The caller's own, which brings its operation along.
    Custom(&'a Arc<dyn CustomType>),
}

impl Element<'_> {
    /// The bytes in an element.
    #[inline(always)]
    pub fn size(self) -> usize {
        match self {
            Self::Builtin(datatype) => datatype.size(),
            Self::Bool => 1,
            Self::Located(_) => LOCATED_BYTES,
            Self::Custom(custom) => custom.size(),
        }
    }

    /// The kernel for a predefined operation, if that is defined on these elements.
    pub fn reducer(self, op: Op) -> Option<Reducer> {
        match self {
            Self::Builtin(datatype) => Reducer::new(datatype, op),
            Self::Bool => Reducer::of_bools(op),
            Self::Located(value) => Reducer::of_located(value, op),
            Self::Custom(_) => None,
        }
    }
}

impl fmt::Display for Element<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Builtin(datatype) => write!(f, "{datatype}"),
            Self::Bool => f.write_str("bool"),
            Self::Located(value) => write!(f, "{value}_located"),
            Self::Custom(_) => f.write_str("generic"),
        }
    }
}

/// Work that belongs to each run of a request, such as packing. It runs inside progress, and must not call the library.
pub trait Hooks: Send {
    /// Runs before any input is read.
    fn before_start(&mut self) -> Result<(), Error>;

    /// Runs after the last output is written, and before anyone can see that the request is complete.
    fn after_finish(&mut self) -> Result<(), Error>;
}

/// Called once for each post, after the status is set and with no lock held. It may drop the request.
#[derive(Clone, Copy, Debug)]
pub struct Callback {
    /// Gets `data` and the `ucc_status_t`.
    pub function: fn([usize; 2], i32),
    /// Whatever the function needs.
    pub data: [usize; 2],
}

/// The team ranks `start`, `start + stride` and so on. Only they make the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subset {
    /// The first.
    pub start: usize,
    /// The step, which may be negative.
    pub stride: isize,
    /// How many.
    pub size: usize,
}

/// The arguments of one collective on one rank. [`allhands_cl::Call`] says which buffer holds what.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    /// The kind.
    pub collective: Collective,
    /// The root's index in the team, or in the subset if there is one; zero if there is no root.
    pub root: usize,
    /// The whole vector of an allreduce, bcast, reduce or scan; one block otherwise, for a v-form this rank's own.
    pub bytes: usize,
    /// Whether the input is in `dst`.
    pub aliasing: Aliasing,
    /// What the buffers hold.
    pub element: Element<'a>,
    /// The reduction, if the call has one.
    pub op: Op,
    /// The input.
    pub src: Region,
    /// The output, and a bcast's one buffer.
    pub dst: Region,
    /// Each rank's block of the input, where a v-form has them.
    pub src_blocks: &'a [Span],
    /// Each rank's block of the output, where a v-form has them.
    pub dst_blocks: &'a [Span],
    /// Whose those blocks are in a neighbour exchange.
    pub neighbors: &'a Neighbors<'a>,
    /// Whether to look where the buffers are. Otherwise they are the host's.
    pub may_be_on_device: bool,
    /// Matches the call by this number instead of by its place among the team's calls.
    pub tag: Option<u16>,
    /// Restricts the call to some ranks. It is then matched like a tagged one.
    pub subset: Option<Subset>,
    /// Whether it may be posted long after its init, and many times.
    pub is_persistent: bool,
    /// Whether the caller will do nothing but wait, so that the post may poll for a moment.
    pub will_wait: bool,
    /// Whether the context's only thread has said that it polls until the call is done, so that a poll may sleep.
    pub blocks_caller: bool,
    /// Replaces `ALLHANDS_TIMEOUT`.
    pub timeout: Option<Duration>,
    /// See [`Callback`].
    pub callback: Option<Callback>,
    /// Where the program makes the call.
    pub site: Option<CallSite>,
}

impl Operation<'_> {
    /// A call with no data and no options.
    #[inline]
    pub fn new(collective: Collective) -> Self {
        Self {
            collective,
            root: 0,
            bytes: 0,
            aliasing: Aliasing::Separate,
            element: Element::Builtin(Datatype::Uint8),
            op: Op::Bor,
            src: Region::default(),
            dst: Region::default(),
            src_blocks: &[],
            dst_blocks: &[],
            neighbors: &Neighbors::NONE,
            may_be_on_device: false,
            tag: None,
            subset: None,
            is_persistent: false,
            will_wait: false,
            blocks_caller: false,
            timeout: None,
            callback: None,
            site: None,
        }
    }

    /// The bytes of the input or the output, whichever has more.
    #[inline]
    pub(crate) fn larger_side_bytes(&self) -> usize {
        data_bytes(self.src.len(), self.src_blocks).max(data_bytes(self.dst.len(), self.dst_blocks))
    }

    #[inline]
    pub(crate) fn counts(&self) -> Counts<'_> {
        Counts {
            bytes: self.bytes,
            src_blocks: self.src_blocks,
            dst_blocks: self.dst_blocks,
            neighbors: *self.neighbors,
        }
    }
}

/// The bytes of a buffer, without the gaps between its blocks if it lists any.
#[inline]
pub fn data_bytes(buffer_len: usize, blocks: &[Span]) -> usize {
    if blocks.is_empty() { buffer_len } else { blocks.iter().map(|block| block.len).sum() }
}
