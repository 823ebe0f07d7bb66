//! One rank's place in a tree, and streaming along it.

use std::ops::Range;

use allhands_schedule::{Builder, Input, Rank, Span};

use crate::Group;
use crate::cost::{Load, Problem};

/// Positions count from the root, so that each subtree is a range of them.
pub struct Tree {
    pub parent: Option<Rank>,
    /// Each child with its subtree, nearest first.
    pub children: Vec<(Rank, Range<usize>)>,
    pub subtree: Range<usize>,
}

impl Tree {
    pub fn knomial(group: Group, root: usize, radix: usize) -> Self {
        let position = group.behind(root);
        let mut children = Vec::new();
        let mut reach = 1;
        while reach < group.size && position.is_multiple_of(reach * radix) {
            let firsts = (1..radix).map(|digit| position + digit * reach).take_while(|first| *first < group.size);
            children.extend(firsts.map(|first| (group.rank(root + first), first..group.size.min(first + reach))));
            reach *= radix;
        }
        let parent = (position > 0).then(|| group.rank(root + position - position % (reach * radix)));
        Self { parent, children, subtree: position..group.size.min(position + reach) }
    }

    pub fn chain(group: Group, root: usize) -> Self {
        let position = group.behind(root);
        let next = (position + 1 < group.size).then(|| (group.rank(group.ahead(1)), position + 1..group.size));
        let parent = (position > 0).then(|| group.rank(group.behind(1)));
        Self { parent, children: next.into_iter().collect(), subtree: position..group.size }
    }

    /// The farthest child comes first, as it has the most still to do.
    pub fn bcast(&self, b: &mut Builder, buffer: Span) {
        let source = self.parent.map_or(Input::Local(buffer), Input::Peer);
        b.fold([source], buffer, self.children.iter().rev().map(|(rank, _)| *rank));
    }

    pub fn reduce(&self, b: &mut Builder, src: Span, dst: Span) {
        let inputs = [Input::Local(src)].into_iter().chain(self.children.iter().map(|(rank, _)| Input::Peer(*rank)));
        match self.parent {
            Some(parent) => b.fold_to(src.len, inputs, parent),
            None => b.fold(inputs, dst, []),
        }
    }
}

/// The root's children in a k-nomial tree.
pub fn fan_out(p: &Problem) -> f64 {
    (p.depth(p.radix) * (p.radix - 1) as f64).min(p.n() - 1.0)
}

/// What a rank with children exchanges with its parent. In a flat tree only the root has children.
pub fn relayed_bytes(p: &Problem) -> f64 {
    if p.radix < p.ranks { p.size() } else { 0.0 }
}

/// What a k-nomial tree costs, apart from its bytes.
pub fn knomial_load(p: &Problem) -> Load {
    Load {
        rounds: p.depth(p.radix),
        relayed: p.size(),
        messages: fan_out(p),
        busy: 1.0 / fan_out(p).max(1.0),
        ..Load::NONE
    }
}

pub fn chain_cost(p: &Problem) -> f64 {
    p.time(Load {
        rounds: p.n() - 1.0,
        relayed: p.size(),
        messages: 2.0,
        sent: p.size(),
        received: p.size(),
        ..Load::NONE
    })
}
