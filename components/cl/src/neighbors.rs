//! The ranks with which one rank exchanges blocks in a neighbour collective.

use allhands_schedule::Span;

use crate::BlocksError;

/// Members of a team. One may be listed several times: the n-th block for a rank is that rank's n-th block from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Neighbors<'a> {
    /// The member that gets each block of the input.
    pub targets: &'a [usize],
    /// The member that sends each block of the output.
    pub sources: &'a [usize],
}

impl Neighbors<'_> {
    /// Those of any other collective.
    pub const NONE: Self = Self { targets: &[], sources: &[] };

    /// The blocks of the input that member `me` sends to itself, each with its block of the output.
    pub(crate) fn own_blocks(self, me: usize) -> impl Iterator<Item = (usize, usize)> {
        places_of(me, self.targets).zip(places_of(me, self.sources))
    }

    pub(crate) fn check(self, src: &[Span], dst: &[Span], me: usize, ranks: usize) -> Result<(), BlocksError> {
        for (members, blocks) in [(self.targets, src), (self.sources, dst)] {
            if members.len() != blocks.len() {
                return Err(BlocksError::Count { blocks: blocks.len(), ranks: members.len() });
            }
            if let Some(&neighbor) = members.iter().find(|member| **member >= ranks) {
                return Err(BlocksError::Outsider { neighbor, ranks });
            }
        }
        let [sent, received] = [self.targets, self.sources].map(|members| places_of(me, members).count());
        if sent != received {
            return Err(BlocksError::OwnCount { sent, received });
        }
        match self.own_blocks(me).find(|(from, to)| src[*from].len != dst[*to].len) {
            Some((from, to)) => Err(BlocksError::OwnSize { own: src[from].len, listed: dst[to].len }),
            None => Ok(()),
        }
    }
}

fn places_of(member: usize, members: &[usize]) -> impl Iterator<Item = usize> {
    (0..members.len()).filter(move |place| members[*place] == member)
}
