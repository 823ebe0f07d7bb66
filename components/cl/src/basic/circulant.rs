//! Recursive halving and doubling on a circulant graph, after Träff: ceil(log2 n) rounds that move exactly n - 1 blocks,
//! whether or not n is a power of two.

use allhands_schedule::{Builder, Input, Span};

use crate::Group;
use crate::blocks::Blocks;
use crate::cost::{Load, Problem};

/// In one round, `count` blocks pass between ranks that are `distance` apart.
struct Round {
    distance: usize,
    count: usize,
}

/// From the farthest distance to the nearest.
fn rounds(ranks: usize) -> Vec<Round> {
    let held = std::iter::successors(Some(ranks), |held| Some(held.div_ceil(2))).take_while(|held| *held > 1);
    held.map(|held| Round { distance: held.div_ceil(2), count: held / 2 }).collect()
}

/// `count` blocks from `first` on: two spans, as they may wrap round.
fn wrapped(group: Group, blocks: Blocks, first: usize, count: usize) -> [Span; 2] {
    let end = first + count;
    [blocks.range(first..end.min(group.size)), blocks.range(0..end.saturating_sub(group.size))]
}

/// Leaves this rank's block of the reduction in its block of `work`.
pub fn reduce_scatter(b: &mut Builder, group: Group, src: Blocks, work: Blocks) {
    if group.size % 2 == 1 {
        let unpaired = group.ahead(group.size / 2);
        b.copy(src.at(unpaired), work.at(unpaired));
    }
    let mut partial = src;
    for Round { distance, count } in rounds(group.size) {
        let to = group.ahead(distance);
        let from = group.behind(distance);
        for span in wrapped(group, partial, to, count) {
            b.send(span, [group.rank(to)]);
        }
        for (own, sum) in
            wrapped(group, partial, group.me, count).into_iter().zip(wrapped(group, work, group.me, count))
        {
            b.fold([Input::Local(own), Input::Peer(group.rank(from))], sum, []);
        }
        partial = work;
    }
}

/// Fills `blocks`, starting from this rank's own.
pub fn allgather(b: &mut Builder, group: Group, blocks: Blocks) {
    for Round { distance, count } in rounds(group.size).into_iter().rev() {
        let to = group.behind(distance);
        let from = group.ahead(distance);
        for span in wrapped(group, blocks, group.me, count) {
            b.send(span, [group.rank(to)]);
        }
        for span in wrapped(group, blocks, from, count) {
            b.recv(group.rank(from), span);
        }
    }
}

pub fn load(p: &Problem) -> Load {
    let rounds = p.depth(2);
    let bytes = p.foreign_bytes();
    Load { rounds, messages: 3.0 * rounds, sent: bytes, received: bytes, ..Load::NONE }
}
