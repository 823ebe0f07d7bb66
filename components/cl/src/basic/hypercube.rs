//! Recursive halving and doubling where the ranks number a power of two. Unlike on a circulant graph, the blocks of a
//! round never wrap round, so they are one message.

use allhands_schedule::{Builder, Input, Span};

use crate::Group;
use crate::blocks::Blocks;
use crate::cost::{Load, Problem};

/// Between the partners of each round, nearest first.
fn distances(group: Group) -> impl DoubleEndedIterator<Item = usize> {
    (0..group.size.ilog2()).map(|round| 1 << round)
}

/// The blocks of the aligned `count` members that include `member`.
fn around(blocks: Blocks, member: usize, count: usize) -> Span {
    let first = member - member % count;
    blocks.range(first..first + count)
}

/// Leaves this rank's block of the reduction in its block of `work`. There are at least two ranks.
pub fn reduce_scatter(b: &mut Builder, group: Group, src: Blocks, work: Blocks) {
    let mut partial = src;
    for distance in distances(group).rev() {
        let partner = group.me ^ distance;
        b.send(around(partial, partner, distance), [group.rank(partner)]);
        let inputs = [Input::Local(around(partial, group.me, distance)), Input::Peer(group.rank(partner))];
        b.fold(inputs, around(work, group.me, distance), []);
        partial = work;
    }
}

/// Fills `blocks`, starting from this rank's own.
pub fn allgather(b: &mut Builder, group: Group, blocks: Blocks) {
    for distance in distances(group) {
        let partner = group.me ^ distance;
        b.send(around(blocks, group.me, distance), [group.rank(partner)]);
        b.recv(group.rank(partner), around(blocks, partner, distance));
    }
}

pub fn fits(ranks: usize) -> bool {
    ranks > 1 && ranks.is_power_of_two()
}

pub fn load(p: &Problem) -> Load {
    let rounds = p.depth(2);
    let bytes = p.foreign_bytes();
    Load { rounds, messages: 2.0 * rounds, sent: bytes, received: bytes, ..Load::NONE }
}
