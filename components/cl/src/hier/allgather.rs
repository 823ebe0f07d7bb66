//! Hierarchical allgather and allgatherv. In both forms a block enters each node once.

use allhands_schedule::Collective::{Allgather, Bcast, Gatherv};
use allhands_schedule::Input;

use super::by_node::ByNode;
use super::split;
use crate::blocks::Args;
use crate::cost::{Load, Problem};
use crate::planner::Planner;
use crate::{Group, Medium};

pub fn gab(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let split = split(group);
    let all = ByNode::new(&mut p.builder, split, |member| dst.at(member).len);
    let node = split.inner();
    let bundles = all.bundles();
    p.run(Gatherv, node, 0, Args::new(0, src, all.local()));
    if let Some(leaders) = split.leaders(split.place(0)) {
        p.run(Allgather, leaders, bundles.bytes(), Args::new(0, bundles.at(leaders.me), bundles));
    }
    p.run(Bcast, node, bundles.bytes(), Args::new(0, bundles.whole(), bundles.whole()));
    for member in 0..group.size {
        p.builder.copy(all.block(member), dst.at(member));
    }
}

pub fn gab_cost(p: &Problem) -> f64 {
    let within = p.node().best(Gatherv, p.bytes / p.parts().count) + 2.0 * p.node().best(Bcast, p.bytes);
    within + p.leaders().best(Allgather, p.bytes) + p.scratch_penalty(p.bytes)
}

/// Streams without scratch, and spreads the work over all ranks of a node.
pub fn relay(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let split = split(group);
    let node = split.inner();
    p.begin_stage("allgather@relay", group);
    let other_nodes = (1..split.parts()).map(|steps| split.ranks_of((split.me.part + steps) % split.parts()));
    let relays = other_nodes.map(|ranks| ranks[split.me.index % ranks.len()]);
    p.builder.fold([Input::Local(src.whole())], dst.at(group.me), relays.chain(node.other_ranks()));
    // Own blocks come first, so that both ends number the streams between two ranks alike.
    let (near, far): (Vec<_>, Vec<_>) =
        (0..group.size).filter(|owner| *owner != group.me).partition(|owner| split.place(*owner).part == split.me.part);
    for owner in near {
        p.builder.recv(group.rank(owner), dst.at(owner));
    }
    for owner in far {
        match split.place(owner).index % node.size {
            relay if relay == node.me => {
                p.builder.fold([Input::Peer(group.rank(owner))], dst.at(owner), node.other_ranks())
            }
            relay => p.builder.recv(node.rank(relay), dst.at(owner)),
        }
    }
}

pub fn relay_cost(p: &Problem) -> f64 {
    let node = p.node();
    // All of a node's blocks pass through one network link, but in shared memory each rank moves its own share.
    let (link, ranks_on_link) = match p.link.medium {
        Medium::Network => (p.leaders(), node.n()),
        Medium::Shared => (Problem { bytes: p.bytes / p.parts().smallest, ..p.rail() }, 1.0),
    };
    let bytes = link.foreign_bytes();
    let messages = 2.0 * (link.n() - 1.0) * ranks_on_link;
    let across = link.time(Load { rounds: 1.0, messages, sent: bytes, received: bytes, ..Load::NONE });
    across + node.time(Load { rounds: 1.0, messages: 2.0 * p.n(), received: p.size(), ..Load::NONE })
}
