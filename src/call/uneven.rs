//! The v-forms, in which each rank's block has its own size and place.

use allhands_core::Collective::*;

use super::{Blocks, Call, Parameters};
use crate::{BufferMut, Reduction, Source};

impl<'a, S: Source<D::Item>, D: BufferMut> Call<'a, S, D> {
    /// [`allgather`](Self::allgather) into these blocks of `dst`.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let counts = Vec::from_iter(1..=world.size());
    /// let mut all = vec![0; counts.iter().sum()];
    /// world.run(Call::allgatherv(&vec![7; world.rank() + 1], &mut all, &counts))?;
    /// assert!(all.iter().all(|number| *number == 7));
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn allgatherv(src: S, dst: D, blocks: impl Into<Blocks<'a>>) -> Self {
        Parameters { dst_blocks: blocks.into(), ..Parameters::of(Allgatherv) }.on(src, dst)
    }

    /// [`alltoall`](Self::alltoall) from these blocks of `src` into those of `dst`. In place, `src_blocks` is ignored.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let counts = Vec::from_iter(1..=world.size());
    /// let src = vec![7; counts.iter().sum()];
    /// let mine = vec![world.rank() + 1; world.size()];
    /// let mut dst = vec![0; mine.iter().sum()];
    /// world.run(Call::alltoallv(&src, &counts, &mut dst, &mine))?;
    /// assert!(dst.iter().all(|number| *number == 7));
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn alltoallv(src: S, src_blocks: impl Into<Blocks<'a>>, dst: D, dst_blocks: impl Into<Blocks<'a>>) -> Self {
        Parameters { src_blocks: src_blocks.into(), dst_blocks: dst_blocks.into(), ..Parameters::of(Alltoallv) }
            .on(src, dst)
    }

    /// [`gather`](Self::gather) into these blocks of `dst`, which only the root looks at.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let counts = Vec::from_iter(1..=world.size());
    /// let mut all = vec![0; counts.iter().sum()];
    /// world.run(Call::gatherv(&vec![7; world.rank() + 1], &mut all, &counts, 0))?;
    /// assert!(world.rank() != 0 || all.iter().all(|number| *number == 7));
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn gatherv(src: S, dst: D, blocks: impl Into<Blocks<'a>>, root: usize) -> Self {
        Parameters { root, dst_blocks: blocks.into(), ..Parameters::of(Gatherv) }.on(src, dst)
    }

    /// [`scatter`](Self::scatter) from these blocks of `src`, which only the root looks at.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let counts = Vec::from_iter(1..=world.size());
    /// let mut mine = vec![0; world.rank() + 1];
    /// world.run(Call::scatterv(&vec![7; counts.iter().sum()], &counts, &mut mine, 0))?;
    /// assert_eq!(mine[0], 7);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn scatterv(src: S, blocks: impl Into<Blocks<'a>>, dst: D, root: usize) -> Self {
        Parameters { root, src_blocks: blocks.into(), ..Parameters::of(Scatterv) }.on(src, dst)
    }

    /// [`reduce_scatter`](Self::reduce_scatter) of blocks with these counts, which lie back to back.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let counts = Vec::from_iter(1..=world.size());
    /// let mut mine = vec![0; world.rank() + 1];
    /// world.run(Call::reduce_scatterv(&vec![1; counts.iter().sum()], &counts, &mut mine, Op::Sum))?;
    /// assert_eq!(mine[0], world.size());
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn reduce_scatterv(src: S, counts: &'a [usize], dst: D, op: impl Reduction<'a, D::Item>) -> Self {
        Parameters { src_blocks: counts.into(), arithmetic: op.arithmetic(), ..Parameters::of(ReduceScatterv) }
            .on(src, dst)
    }
}
