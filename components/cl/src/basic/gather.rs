//! Gather and gatherv.

use std::ops::Range;

use allhands_schedule::{Builder, Span};

use super::tree::{self, Tree};
use crate::Group;
use crate::blocks::{Args, Blocks};
use crate::cost::{Load, Problem};
use crate::planner::Planner;

pub fn linear(p: &mut Planner, group: Group, Args { root, src, dst, .. }: Args) {
    if group.me != root {
        return p.builder.send(src.whole(), [group.rank(root)]);
    }
    p.builder.copy(src.whole(), dst.at(root));
    for owner in group.others() {
        p.builder.recv(group.rank(owner), dst.at(owner));
    }
}

pub fn linear_cost(p: &Problem) -> f64 {
    p.time(Load { rounds: 1.0, messages: p.n() - 1.0, received: p.foreign_bytes(), busy: 2.0 / p.n(), ..Load::NONE })
}

pub fn knomial(p: &mut Planner, group: Group, Args { root, src, dst, radix, .. }: Args) {
    let b = &mut p.builder;
    let tree = Tree::knomial(group, root, radix);
    let bundle = Bundle::new(b, &tree, src.whole().len);
    b.copy(src.whole(), bundle.own());
    for (child, subtree) in &tree.children {
        b.recv(*child, bundle.of(subtree.clone()));
    }
    match tree.parent {
        Some(parent) => b.send(bundle.of(tree.subtree), [parent]),
        None => {
            for (bundled, placed) in bundle.in_rank_order(group, dst) {
                b.copy(bundled, placed);
            }
        }
    }
}

pub fn knomial_cost(p: &Problem) -> f64 {
    let received = p.foreign_bytes() * p.depth(p.radix).min(2.0) + p.size();
    p.time(Load { relayed: 0.0, received, scratch: p.size(), ..tree::knomial_load(p) })
}

/// The blocks of a subtree, in the tree's order.
pub(super) struct Bundle {
    blocks: Blocks<'static>,
    first: usize,
}

impl Bundle {
    pub fn new(b: &mut Builder, tree: &Tree, block: usize) -> Self {
        Self { blocks: Blocks::Even { whole: b.scratch(tree.subtree.len() * block), block }, first: tree.subtree.start }
    }

    pub fn own(&self) -> Span {
        self.blocks.at(0)
    }

    pub fn of(&self, positions: Range<usize>) -> Span {
        self.blocks.range(positions.start - self.first..positions.end - self.first)
    }

    /// At the root: the two runs of the bundle, each with its place in the caller's buffer.
    pub fn in_rank_order(&self, group: Group, placed: Blocks) -> [(Span, Span); 2] {
        let root = group.me;
        let ranks = group.size;
        [(self.of(0..ranks - root), placed.range(root..ranks)), (self.of(ranks - root..ranks), placed.range(0..root))]
    }
}
