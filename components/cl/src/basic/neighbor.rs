//! The exchange with neighbours. Nothing here looks at the rest of the team.

use crate::Group;
use crate::blocks::Args;
use crate::cost::{Load, Problem};
use crate::planner::Planner;

pub fn linear(p: &mut Planner, group: Group, Args { src, dst, neighbors, .. }: Args) {
    let is_other = |(_, member): &(usize, &usize)| **member != group.me;
    for (block, target) in neighbors.targets.iter().enumerate().filter(is_other) {
        p.with_member(group, *target, |b| b.send(src.at(block), [group.rank(*target)]));
    }
    for (from, to) in neighbors.own_blocks(group.me) {
        p.builder.copy(src.at(from), dst.at(to));
    }
    for (block, source) in neighbors.sources.iter().enumerate().filter(is_other) {
        p.with_member(group, *source, |b| b.recv(group.rank(*source), dst.at(block)));
    }
}

/// Ranks share no knowledge of the blocks, so this is only the one round.
pub fn linear_cost(p: &Problem) -> f64 {
    p.time(Load { rounds: 1.0, ..Load::NONE })
}
