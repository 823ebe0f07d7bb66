//! The tree along which set-up is relayed, so that no rank needs a descriptor for every other.
//!
//! A subtree is a range of ranks whose first is its root, so its data is in rank order as it is gathered.

use std::ops::Range;

const MOST_CHILDREN: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Subtree(pub Range<usize>);

impl Subtree {
    pub fn of(rank: usize, size: usize) -> Self {
        let mut subtree = Self(0..size);
        while subtree.root() != rank {
            subtree = subtree.child_toward(rank);
        }
        subtree
    }

    pub fn root(&self) -> usize {
        self.0.start
    }

    pub fn is_leaf(&self) -> bool {
        self.0.len() == 1
    }

    /// The number of levels below the root. No child's subtree is larger than the first.
    pub fn height(&self) -> u32 {
        self.children().next().map_or(0, |child| 1 + child.height())
    }

    /// The ranks below the root.
    pub fn descendants(&self) -> Range<usize> {
        self.0.start + 1..self.0.end
    }

    pub fn children(&self) -> impl Iterator<Item = Self> {
        self.descendants().step_by(self.child_size()).map(|root| self.child_toward(root))
    }

    /// The child's subtree that holds one of the descendants.
    pub fn child_toward(&self, rank: usize) -> Self {
        let root = rank - (rank - self.descendants().start) % self.child_size();
        Self(root..self.0.end.min(root + self.child_size()))
    }

    /// Few ranks have children, since each of those needs a port.
    fn child_size(&self) -> usize {
        match self.descendants().len() {
            ..=MOST_CHILDREN => 1,
            descendants => descendants.div_ceil(MOST_CHILDREN).max(1 + MOST_CHILDREN),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the subtree's height.
    fn check(subtree: &Subtree, size: usize) -> usize {
        assert_eq!(Subtree::of(subtree.root(), size), *subtree);
        assert!(subtree.children().count() <= MOST_CHILDREN);
        assert!(subtree.children().flat_map(|child| child.0).eq(subtree.descendants()));
        subtree.children().map(|child| 1 + check(&child, size)).max().unwrap_or(0)
    }

    #[test]
    fn every_rank_has_one_place_in_a_low_tree() {
        for (size, height) in [(1, 0), (2, 1), (65, 1), (66, 2), (300, 2), (4161, 2), (4162, 3), (100_000, 3)] {
            assert_eq!(check(&Subtree(0..size), size), height, "{size} ranks");
            assert_eq!(Subtree(0..size).height() as usize, height, "{size} ranks");
        }
    }
}
