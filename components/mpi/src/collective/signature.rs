//! The parameters of each collective function, by their places.
//!
//! A non-blocking form adds a request after the communicator, and a persistent one an info and a request.

use allhands_core::Collective::{self, *};

#[derive(Clone, Copy)]
pub struct Signature {
    pub collective: Collective,
    pub send: Side,
    pub receive: Side,
    /// These two mean nothing if the collective has none.
    pub op: usize,
    pub root: usize,
    pub communicator: usize,
}

/// The parameters that describe one buffer.
#[derive(Clone, Copy)]
pub struct Side {
    pub buffer: usize,
    pub count: usize,
    pub datatype: usize,
    pub blocks: Blocks,
}

/// How a buffer's blocks are given. Displacements follow the counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocks {
    /// One count, and the blocks lie back to back.
    Equal,
    /// One count, and the one block stands for all.
    Shared,
    /// An array of counts, and the blocks lie back to back.
    Counted,
    /// Arrays of counts and of displacements in elements.
    Displaced,
    /// Arrays of counts, of displacements in bytes and of datatypes.
    Typed,
}

use Blocks::*;

impl Blocks {
    #[inline]
    pub fn has_counts(self) -> bool {
        !matches!(self, Equal | Shared)
    }

    #[inline]
    pub const fn has_displacements(self) -> bool {
        matches!(self, Displaced | Typed)
    }
}

/// A buffer, a count or counts, any displacements, and a datatype or datatypes.
const fn side(buffer: usize, blocks: Blocks) -> Side {
    Side { buffer, count: buffer + 1, datatype: buffer + 2 + blocks.has_displacements() as usize, blocks }
}

/// The two sides, any root, and the communicator.
const fn moving(collective: Collective, send: Blocks, receive: Blocks) -> Signature {
    let send = side(0, send);
    let receive = side(send.datatype + 1, receive);
    let root = receive.datatype + 1;
    Signature { collective, send, receive, op: 0, root, communicator: root + collective.is_rooted() as usize }
}

/// Two buffers, a count or counts, a datatype, an op, any root, and the communicator.
const fn reducing(collective: Collective, blocks: Blocks) -> Signature {
    let send = Side { buffer: 0, count: 2, datatype: 3, blocks };
    Signature {
        collective,
        send,
        receive: Side { buffer: 1, ..send },
        op: 4,
        root: 5,
        communicator: 5 + collective.is_rooted() as usize,
    }
}

pub const BCAST: Signature =
    Signature { collective: Bcast, send: side(0, Equal), receive: side(0, Equal), op: 0, root: 3, communicator: 4 };
pub const BARRIER: Signature = Signature { collective: Barrier, communicator: 0, ..BCAST };

pub const ALLGATHER: Signature = moving(Allgather, Equal, Equal);
pub const ALLGATHERV: Signature = moving(Allgatherv, Equal, Displaced);
pub const ALLTOALL: Signature = moving(Alltoall, Equal, Equal);
pub const ALLTOALLV: Signature = moving(Alltoallv, Displaced, Displaced);
pub const ALLTOALLW: Signature = moving(Alltoallv, Typed, Typed);
pub const GATHER: Signature = moving(Gather, Equal, Equal);
pub const GATHERV: Signature = moving(Gatherv, Equal, Displaced);
pub const SCATTER: Signature = moving(Scatter, Equal, Equal);
pub const SCATTERV: Signature = moving(Scatterv, Displaced, Equal);

pub const NEIGHBOR_ALLGATHER: Signature = moving(NeighborAlltoallv, Shared, Equal);
pub const NEIGHBOR_ALLGATHERV: Signature = moving(NeighborAlltoallv, Shared, Displaced);
pub const NEIGHBOR_ALLTOALL: Signature = moving(NeighborAlltoallv, Equal, Equal);
pub const NEIGHBOR_ALLTOALLV: Signature = moving(NeighborAlltoallv, Displaced, Displaced);
pub const NEIGHBOR_ALLTOALLW: Signature = moving(NeighborAlltoallv, Typed, Typed);

pub const ALLREDUCE: Signature = reducing(Allreduce, Equal);
pub const EXSCAN: Signature = reducing(Exscan, Equal);
pub const REDUCE: Signature = reducing(Reduce, Equal);
pub const REDUCE_SCATTER: Signature = reducing(ReduceScatterv, Counted);
pub const REDUCE_SCATTER_BLOCK: Signature = reducing(ReduceScatter, Equal);
pub const SCAN: Signature = reducing(Scan, Equal);
