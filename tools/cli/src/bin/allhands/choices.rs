//! What `info` and `tune` ask the score map about.

use allhands_cl::{Call, Shape};
use allhands_core::{Collective, Slot, Span};

/// The root's call, with a vector or equal blocks of `bytes`.
pub fn call(collective: Collective, bytes: usize, ranks: usize) -> Call {
    let listed = 0..if collective.is_uneven() { ranks } else { 0 };
    let blocks = |slot| listed.clone().map(|rank| Span::new(slot, rank * bytes, bytes)).collect();
    let shape = Shape::new(collective, if collective.is_dataless() { 1 } else { bytes });
    Call { shape, src_blocks: blocks(Slot::Src), dst_blocks: blocks(Slot::Dst) }
}
