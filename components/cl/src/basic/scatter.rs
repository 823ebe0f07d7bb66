//! Scatter and scatterv: gather run backwards, at the same cost.

use super::gather::Bundle;
use super::tree::Tree;
use crate::Group;
use crate::blocks::Args;
use crate::planner::Planner;

pub fn linear(p: &mut Planner, group: Group, Args { root, src, dst, .. }: Args) {
    if group.me != root {
        return p.builder.recv(group.rank(root), dst.whole());
    }
    for owner in group.others() {
        p.builder.send(src.at(owner), [group.rank(owner)]);
    }
    p.builder.copy(src.at(root), dst.whole());
}

pub fn knomial(p: &mut Planner, group: Group, Args { root, src, dst, radix, .. }: Args) {
    let b = &mut p.builder;
    let tree = Tree::knomial(group, root, radix);
    let bundle = Bundle::new(b, &tree, dst.whole().len);
    match tree.parent {
        Some(parent) => b.recv(parent, bundle.of(tree.subtree)),
        None => {
            for (bundled, placed) in bundle.in_rank_order(group, src) {
                b.copy(placed, bundled);
            }
        }
    }
    for (child, subtree) in tree.children.into_iter().rev() {
        b.send(bundle.of(subtree), [child]);
    }
    // In place, the root's own block stays in an input that may be read-only.
    b.copy(if group.me == root { src.at(root) } else { bundle.own() }, dst.whole());
}
