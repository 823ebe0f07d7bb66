//! Memory that holds every member's block, ordered so that each node's blocks form one bundle.

use allhands_schedule::{Builder, Span};

use crate::Group;
use crate::blocks::{Blocks, Pack};
use crate::group::Split;
use crate::planner::Planner;

pub(super) struct ByNode {
    bundles: Pack,
    /// By member of the whole group.
    blocks: Vec<Span>,
    /// The blocks of this rank's node.
    local: Vec<Span>,
}

impl ByNode {
    pub fn new(b: &mut Builder, split: Split, len_of: impl Fn(usize) -> usize) -> Self {
        let nodes = split.members_by_part();
        let whole = b.scratch(nodes.iter().flatten().map(|member| len_of(*member)).sum());
        Self::within(whole, split, &nodes, len_of)
    }

    /// The blocks where they lie, if they already form such bundles.
    pub fn in_place(split: Split, blocks: Blocks) -> Option<Self> {
        let is_bundled = split.has_consecutive_parts() && !matches!(blocks, Blocks::Listed(_));
        is_bundled
            .then(|| Self::within(blocks.whole(), split, &split.members_by_part(), |member| blocks.at(member).len))
    }

    fn within(whole: Span, split: Split, nodes: &[Vec<usize>], len_of: impl Fn(usize) -> usize) -> Self {
        let bundles =
            Pack::within(whole, nodes.iter().map(|members| members.iter().map(|member| len_of(*member)).sum()));
        let mut blocks = vec![Span::EMPTY; nodes.iter().map(Vec::len).sum()];
        let mut offset = 0;
        for member in nodes.iter().flatten() {
            blocks[*member] = whole.part(offset, len_of(*member));
            offset += len_of(*member);
        }
        let local = nodes[split.me.part].iter().map(|member| blocks[*member]).collect();
        Self { bundles, blocks, local }
    }

    pub fn copy_of(p: &mut Planner, group: Group, src: Blocks) -> Self {
        p.begin_stage("pack", group);
        let copy = Self::new(&mut p.builder, super::split(group), |member| src.at(member).len);
        for member in 0..group.size {
            p.builder.copy(src.at(member), copy.block(member));
        }
        copy
    }

    pub fn block(&self, member: usize) -> Span {
        self.blocks[member]
    }

    /// One block for each node.
    pub fn bundles(&self) -> Blocks<'_> {
        self.bundles.blocks()
    }

    /// One block for each rank of this node.
    pub fn local(&self) -> Blocks<'_> {
        Blocks::Listed(&self.local)
    }

    /// The same blocks back to back in `bundle`.
    pub fn local_in(&self, bundle: Span) -> Pack {
        Pack::within(bundle, self.local.iter().map(|block| block.len))
    }
}
