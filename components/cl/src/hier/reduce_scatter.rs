//! Hierarchical reduce-scatter: the allgather forms run backwards. A node's share of a block leaves it once.

use allhands_schedule::Collective::{Reduce, ReduceScatter, Scatterv};
use allhands_schedule::Input;

use super::by_node::ByNode;
use super::split;
use crate::Group;
use crate::blocks::Args;
use crate::cost::Problem;
use crate::planner::Planner;

pub fn rrs(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let split = split(group);
    let all = ByNode::copy_of(p, group, src);
    let node = split.inner();
    let bundles = all.bundles();
    p.run(Reduce, node, bundles.bytes(), Args::new(0, bundles.whole(), bundles.whole()));
    if let Some(leaders) = split.leaders(split.place(0)) {
        p.run(ReduceScatter, leaders, bundles.bytes(), Args::new(0, bundles, bundles.at(leaders.me)));
    }
    p.run(Scatterv, node, 0, Args::new(0, all.local(), dst));
}

pub fn rrs_cost(p: &Problem) -> f64 {
    let within = 2.0 * p.node().best(Reduce, p.bytes) + p.node().best(Scatterv, p.bytes / p.parts().count);
    within + p.leaders().best(ReduceScatter, p.bytes) + p.scratch_penalty(p.bytes)
}

/// Streams without scratch, and spreads the work over all ranks of a node.
pub fn relay(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let split = split(group);
    let node = split.inner();
    p.begin_stage("reduce_scatter@relay", group);
    for owner in 0..group.size {
        let place = split.place(owner);
        let own = src.at(owner);
        if owner == group.me {
            let other_nodes = (0..split.parts()).filter(|part| *part != place.part).map(|part| split.ranks_of(part));
            let shares = other_nodes.map(|ranks| Input::Peer(ranks[place.index % ranks.len()]));
            p.builder.fold(node.inputs(own).chain(shares), dst.whole(), []);
        } else if place.index % node.size == node.me {
            p.builder.fold_to(own.len, node.inputs(own), group.rank(owner));
        } else {
            p.builder.send(own, [node.rank(place.index)]);
        }
    }
}
