//! Small calls within a node, as one exchange at each level.
//!
//! Every rank exchanges along its rail, with the ranks that have its index in the other parts. No result then has to be
//! broadcast back from a leader, which halves the rounds. But each rail carries the whole data, so this does not suit
//! large calls or a network.

use allhands_schedule::Collective::{Allgather, Allreduce, ReduceScatter};
use allhands_schedule::Span;

use super::by_node::ByNode;
use super::reduce_scatter::rrs;
use super::split;
use crate::blocks::Args;
use crate::cost::{Load, Parts, Problem};
use crate::group::Split;
use crate::planner::Planner;
use crate::{Group, Medium};

pub fn allreduce(p: &mut Planner, group: Group, args: Args) {
    let (src, dst) = args.vectors();
    let split = split(group);
    p.run(Allreduce, split.inner(), src.len, Args::new(0, src, dst));
    if let Some(rail) = split.rail() {
        p.run(Allreduce, rail, dst.len, Args::new(0, dst, dst));
    }
    pass_to_extra_ranks(p, split, dst);
}

pub fn allreduce_cost(p: &Problem) -> f64 {
    p.pipelined(|bytes| [cost(p, bytes, bytes)])
}

pub fn allgather(p: &mut Planner, group: Group, Args { src, dst, .. }: Args) {
    let split = split(group);
    let all = ByNode::in_place(split, dst);
    let all = all.unwrap_or_else(|| ByNode::new(&mut p.builder, split, |member| dst.at(member).len));
    let bundles = all.bundles();
    let bundle = bundles.at(split.me.part);
    p.run(Allgather, split.inner(), bundle.len, Args::new(0, src, all.local_in(bundle).blocks()));
    if let Some(rail) = split.rail() {
        p.run(Allgather, rail, bundles.bytes(), Args::new(0, bundle, bundles));
    }
    pass_to_extra_ranks(p, split, bundles.whole());
    for member in 0..group.size {
        p.builder.copy(all.block(member), dst.at(member));
    }
}

pub fn allgather_cost(p: &Problem) -> f64 {
    cost(p, p.bytes / p.parts().count, p.bytes) + p.scratch_penalty(p.bytes)
}

/// Every rank must be on a rail, so parts of different sizes run `rrs` instead.
pub fn reduce_scatter(p: &mut Planner, group: Group, args: Args) {
    let split = split(group);
    let Some(rail) = split.rail().filter(|_| split.smallest_part() == split.largest_part()) else {
        return rrs(p, group, args);
    };
    let all = ByNode::in_place(split, args.src).unwrap_or_else(|| ByNode::copy_of(p, group, args.src));
    let bundles = all.bundles();
    let bundle = p.builder.scratch(bundles.at(rail.me).len);
    p.run(ReduceScatter, rail, bundles.bytes(), Args::new(0, bundles, bundle));
    p.run(ReduceScatter, split.inner(), bundle.len, Args::new(0, all.local_in(bundle).blocks(), args.dst));
}

pub fn reduce_scatter_cost(p: &Problem) -> f64 {
    if p.parts().smallest == p.parts().largest { allgather_cost(p) } else { f64::INFINITY }
}

/// There are as many rails as the smallest part has ranks. In a fuller part, the rest get the result from those.
fn pass_to_extra_ranks(p: &mut Planner, split: Split, result: Span) {
    let node = split.inner();
    let rails = split.smallest_part();
    if node.size == rails {
        return;
    }
    p.begin_stage("extra ranks", node);
    if node.me < rails {
        p.builder.send(result, (node.me + rails..node.size).step_by(rails).map(|extra| node.rank(extra)));
    } else {
        p.builder.recv(node.rank(node.me % rails), result);
    }
}

/// One send, to all the extra ranks of a rail.
fn extra_ranks_cost(p: &Problem, bytes: f64) -> f64 {
    let Parts { smallest, largest, .. } = p.parts();
    if smallest == largest {
        return 0.0;
    }
    let extras = (largest.div_ceil(smallest) - 1) as f64;
    p.node().time(Load { rounds: 1.0, relayed: bytes, messages: extras, sent: bytes, busy: 1.0 / extras, ..Load::NONE })
}

/// Given the bytes of the call within a part, and of that along a rail.
fn cost(p: &Problem, within: usize, across: usize) -> f64 {
    if p.link.medium == Medium::Network {
        return f64::INFINITY;
    }
    p.node().best(p.collective, within) + p.rail().best(p.collective, across) + extra_ranks_cost(p, across as f64)
}
