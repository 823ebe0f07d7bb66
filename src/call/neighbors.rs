//! Exchanges in which a rank has blocks only for some others. Their cost follows those, and not the team.

use allhands_core::Collective::NeighborAlltoallv;

use super::{Blocks, Call, Parameters};
use crate::{Buffer, BufferMut};

/// The members that a rank sends to and receives from. A reference to a list converts into the same ones for both.
///
/// A member may be listed several times, and a rank may list itself. The n-th block that a rank has for a member is the
/// n-th that the member gets from it.
#[derive(Clone, Copy, Debug)]
pub struct Neighbors<'a>(allhands_core::Neighbors<'a>);

impl<'a, L: AsRef<[usize]> + ?Sized> From<&'a L> for Neighbors<'a> {
    fn from(members: &'a L) -> Self {
        Self::new(members.as_ref(), members.as_ref())
    }
}

impl<'a> Neighbors<'a> {
    /// Each block of the input goes to its one of `targets`, and each of the output comes from its one of `sources`.
    #[inline]
    pub fn new(targets: &'a [usize], sources: &'a [usize]) -> Self {
        Self(allhands_core::Neighbors { targets, sources })
    }
}

impl<'a, S: Buffer<Item = D::Item>, D: BufferMut> Call<'a, S, D> {
    /// Exchanges equal blocks with the neighbours. All members make the call, also those that have none.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let (right, left) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let (rightwards, leftwards) = ([world.rank(), 1], [world.rank(), 2]);
    /// let mut halos = [[0; 2]; 2];
    /// // In this order it is also right on a ring of one or two ranks.
    /// let (targets, sources) = ([right, left], [left, right]);
    /// world.run(Call::neighbor_alltoall(&[rightwards, leftwards], &mut halos, Neighbors::new(&targets, &sources)))?;
    /// assert_eq!(halos, [[left, 1], [right, 2]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn neighbor_alltoall(src: S, dst: D, neighbors: impl Into<Neighbors<'a>>) -> Self {
        Self::neighbor_alltoallv(src, Blocks::EQUAL, dst, Blocks::EQUAL, neighbors)
    }

    /// [`neighbor_alltoall`](Self::neighbor_alltoall) from these blocks of `src` into those of `dst`.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let partner = [world.size() - 1 - world.rank()];
    /// let (src, mut dst) = (vec![7; world.rank() + 1], vec![0; partner[0] + 1]);
    /// let (sent, received) = ([src.len()], [dst.len()]);
    /// world.run(Call::neighbor_alltoallv(&src, &sent, &mut dst, &received, &partner))?;
    /// assert!(dst.iter().all(|number| *number == 7));
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn neighbor_alltoallv(
        src: S,
        src_blocks: impl Into<Blocks<'a>>,
        dst: D,
        dst_blocks: impl Into<Blocks<'a>>,
        neighbors: impl Into<Neighbors<'a>>,
    ) -> Self {
        Parameters {
            src_blocks: src_blocks.into(),
            dst_blocks: dst_blocks.into(),
            neighbors: neighbors.into().0,
            ..Parameters::of(NeighborAlltoallv)
        }
        .on(src, dst)
    }
}
