//! What `info` and `tune` ask the score map about.

use allhands_cl::{Call, Shape};
use allhands_core::{Collective, Slot, Span};

/// The root's call, with a vector or equal blocks of `bytes`. Its neighbours are those in a ring.
pub fn call(collective: Collective, bytes: usize, ranks: usize) -> Call {
    let neighbors = if collective == Collective::NeighborAlltoallv { vec![1 % ranks, ranks - 1] } else { Vec::new() };
    let listed = match collective {
        Collective::NeighborAlltoallv => neighbors.len(),
        _ if collective.is_uneven() => ranks,
        _ => 0,
    };
    let blocks = |slot| (0..listed).map(|block| Span::new(slot, block * bytes, bytes)).collect();
    Call {
        shape: Shape::new(collective, if collective.is_dataless() { 1 } else { bytes }),
        src_blocks: blocks(Slot::Src),
        dst_blocks: blocks(Slot::Dst),
        targets: neighbors.clone(),
        sources: neighbors,
    }
}
