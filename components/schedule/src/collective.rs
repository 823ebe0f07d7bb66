//! The kinds of collective operation.

use std::fmt;

/// A kind of collective. The first are those that [UCC has](crate::UccCollective), in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Collective {
    /// Every rank gets one equal block from every rank.
    Allgather,
    /// [`Allgather`](Self::Allgather) with blocks of any size and place.
    Allgatherv,
    /// Every rank gets the reduction of all inputs.
    Allreduce,
    /// Every rank sends its own equal block to every rank.
    Alltoall,
    /// [`Alltoall`](Self::Alltoall) with blocks of any size and place.
    Alltoallv,
    /// No rank leaves before all have arrived.
    Barrier,
    /// Every rank gets the root's buffer.
    Bcast,
    /// The root leaves only when all have arrived.
    Fanin,
    /// No rank leaves before the root has arrived.
    Fanout,
    /// The root gets one equal block from every rank.
    Gather,
    /// [`Gather`](Self::Gather) with blocks of any size and place.
    Gatherv,
    /// The root gets the reduction of all inputs.
    Reduce,
    /// Every rank gets one equal block of the reduction.
    ReduceScatter,
    /// [`ReduceScatter`](Self::ReduceScatter) with blocks of any size.
    ReduceScatterv,
    /// Every rank gets one equal block from the root.
    Scatter,
    /// [`Scatter`](Self::Scatter) with blocks of any size and place.
    Scatterv,
    /// Every rank gets the reduction of the inputs up to its own.
    Scan,
    /// Every rank but the first gets the reduction of the inputs before its own.
    Exscan,
    /// [`Alltoallv`](Self::Alltoallv) in which each rank has blocks only for its neighbours.
    NeighborAlltoallv,
}

use Collective::*;

impl Collective {
    /// Every kind, indexed by discriminant.
    #[rustfmt::skip]
    pub const ALL: [Self; 19] = [
        Allgather, Allgatherv, Allreduce, Alltoall, Alltoallv, Barrier, Bcast, Fanin,
        Fanout, Gather, Gatherv, Reduce, ReduceScatter, ReduceScatterv, Scatter, Scatterv,
        Scan, Exscan, NeighborAlltoallv,
    ];

    /// The name used in settings and on the command line.
    #[rustfmt::skip]
    pub const fn name(self) -> &'static str {
        [
            "allgather", "allgatherv", "allreduce", "alltoall", "alltoallv", "barrier", "bcast", "fanin",
            "fanout", "gather", "gatherv", "reduce", "reduce_scatter", "reduce_scatterv", "scatter", "scatterv",
            "scan", "exscan", "neighbor_alltoallv",
        ][self as usize]
    }

    /// Looks a kind up by name, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        // Python asks in every call, and an exact comparison is several times cheaper.
        let exact = Self::ALL.iter().find(|kind| kind.name() == name);
        exact.or_else(|| Self::ALL.iter().find(|kind| kind.name().eq_ignore_ascii_case(name))).copied()
    }

    /// Whether the call takes a reduction operation.
    #[inline]
    pub const fn reduces(self) -> bool {
        self.is_in(const { set_of(&[Allreduce, Reduce, ReduceScatter, ReduceScatterv, Scan, Exscan]) })
    }

    /// Whether the call takes a root.
    #[inline]
    pub const fn is_rooted(self) -> bool {
        self.is_in(const { set_of(&[Bcast, Fanin, Fanout, Gather, Gatherv, Reduce, Scatter, Scatterv]) })
    }

    /// Whether the call only synchronises.
    #[inline]
    pub const fn is_dataless(self) -> bool {
        self.is_in(const { set_of(&[Barrier, Fanin, Fanout]) })
    }

    /// Whether blocks have their own sizes: the v-forms.
    #[inline]
    pub const fn is_uneven(self) -> bool {
        self.is_in(const { set_of(&[Allgatherv, Alltoallv, Gatherv, ReduceScatterv, Scatterv, NeighborAlltoallv]) })
    }

    /// Whether it is one of the two scans.
    #[inline]
    pub const fn is_scan(self) -> bool {
        matches!(self, Scan | Exscan)
    }

    /// One shift, where a `match` would take several branches in every call.
    #[inline]
    const fn is_in(self, set: u32) -> bool {
        set >> self as u32 & 1 != 0
    }
}

const fn set_of(kinds: &[Collective]) -> u32 {
    match kinds {
        [] => 0,
        [first, rest @ ..] => 1 << *first as u32 | set_of(rest),
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
