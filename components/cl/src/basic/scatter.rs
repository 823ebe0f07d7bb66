//! Scatter and scatterv: gather run backwards, at the same cost.

use super::gather::Bundle;
use super::tree::Tree;
use crate::Group;
use crate::planner::{Args, Planner};

pub fn linear(p: &mut Planner, group: Group, Args { root, src, dst, .. }: Args) {
    if group.me != root {
        return p.builder.recv(group.rank(root), dst.whole());
    }
    group.others().for_each(|owner| p.builder.send(src.at(owner), [group.rank(owner)]));
    p.builder.copy(src.at(root), dst.whole());
}

pub fn knomial(p: &mut Planner, group: Group, Args { root, src, dst, radix }: Args) {
    let (b, tree) = (&mut p.builder, Tree::knomial(group, root, radix));
    let bundle = Bundle::new(b, &tree, dst.whole().len);
    match tree.parent {
        Some(parent) => b.recv(parent, bundle.of(tree.subtree)),
        None => bundle.in_rank_order(group, src).into_iter().for_each(|(bundled, placed)| b.copy(placed, bundled)),
    }
    tree.children.into_iter().rev().for_each(|(child, subtree)| b.send(bundle.of(subtree), [child]));
    // In place, the root's own block stays in an input that may be read-only.
    b.copy(if group.me == root { src.at(root) } else { bundle.own() }, dst.whole());
}
