//! Reduce, and fanin as the reduction of a token.

use allhands_schedule::Collective;

pub use super::bcast::scatter_allgather_cost as scatter_reduce_gather_cost;
pub use super::tree::chain_cost;
use super::tree::{self, Tree};
use crate::blocks::Args;
use crate::cost::{Load, Problem};
use crate::planner::Planner;
use crate::{Group, Precision};

pub fn knomial(p: &mut Planner, group: Group, args: Args) {
    up_a_tree(p, group, args, |root| Tree::knomial(group, root, args.radix));
}

/// Only a tree from the first rank keeps rank order. Where that matters, that rank passes the result on to the root.
fn up_a_tree(p: &mut Planner, group: Group, args: Args, tree_from: impl Fn(usize) -> Tree) {
    let (src, dst) = args.vectors();
    if args.root == 0 || p.shape.precision != Precision::NonCommutative {
        return tree_from(args.root).reduce(&mut p.builder, src, dst);
    }
    let mut tree = tree_from(0);
    tree.parent.get_or_insert(group.rank(args.root));
    tree.reduce(&mut p.builder, src, dst);
    if group.me == args.root {
        p.builder.recv(group.rank(0), dst);
    }
}

pub fn knomial_cost(p: &Problem) -> f64 {
    p.time(Load { sent: tree::relayed_bytes(p), received: p.size() * tree::fan_out(p), ..tree::knomial_load(p) })
}

pub fn chain(p: &mut Planner, group: Group, args: Args) {
    up_a_tree(p, group, args, |root| Tree::chain(group, root));
}

/// The root reduces no block, as it must already take in the whole result.
pub fn scatter_reduce_gather(p: &mut Planner, group: Group, args: Args) {
    if group.size == 1 {
        return knomial(p, group, args);
    }
    let src = p.split(args.src.whole(), group.size - 1);
    let dst = p.split(args.dst.whole(), group.size - 1);
    for (block, owner) in (1..group.size).map(|steps| (steps - 1, (args.root + steps) % group.size)) {
        if group.me == owner {
            p.builder.fold_to(src.at(block).len, group.inputs(src.at(block)), group.rank(args.root));
        } else {
            p.builder.send(src.at(block), [group.rank(owner)]);
        }
        if group.me == args.root {
            p.builder.recv(group.rank(owner), dst.at(block));
        }
    }
}

pub fn by_allreduce(p: &mut Planner, group: Group, args: Args) {
    let (src, dst) = args.vectors();
    let dst = if group.me == args.root { dst } else { p.builder.scratch(src.len) };
    p.run(Collective::Allreduce, group, src.len, Args::new(0, src, dst));
}

/// Infinite, so that it runs only if a rule names it or results must be reproducible.
pub fn by_allreduce_cost(_: &Problem) -> f64 {
    f64::INFINITY
}
