//! The collectives whose blocks are all of one size.

use allhands_core::Collective::*;

use super::{Call, Parameters};
use crate::{BufferMut, InPlace, Reduction, Source};

impl<'a, S: Source<D::Item>, D: BufferMut> Call<'a, S, D> {
    /// Every rank gets the reduction of all inputs.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut ranks = [0];
    /// world.run(Call::allreduce(&[1], &mut ranks, Op::Sum))?;
    /// assert_eq!(ranks, [world.size()]);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn allreduce(src: S, dst: D, op: impl Reduction<'a, D::Item>) -> Self {
        Parameters { arithmetic: op.arithmetic(), ..Parameters::of(Allreduce) }.on(src, dst)
    }

    /// The root gets the reduction of all inputs. In place, `dst` is the input on every rank.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut highest = [0];
    /// world.run(Call::reduce(&[world.rank() + 1], &mut highest, Op::Max, 0))?;
    /// assert!(world.rank() != 0 || highest == [world.size()]);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn reduce(src: S, dst: D, op: impl Reduction<'a, D::Item>, root: usize) -> Self {
        Parameters { root, arithmetic: op.arithmetic(), ..Parameters::of(Reduce) }.on(src, dst)
    }

    /// Each rank gets its block of the reduction. In place, that block ends up at the start of `dst`.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut mine = [0; 2];
    /// world.run(Call::reduce_scatter(&vec![1; 2 * world.size()], &mut mine, Op::Sum))?;
    /// assert_eq!(mine, [world.size(); 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn reduce_scatter(src: S, dst: D, op: impl Reduction<'a, D::Item>) -> Self {
        Parameters { arithmetic: op.arithmetic(), ..Parameters::of(ReduceScatter) }.on(src, dst)
    }

    /// Every rank gets the reduction of the inputs up to and with its own.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut so_far = [0];
    /// world.run(Call::scan(&[1], &mut so_far, Op::Sum))?;
    /// assert_eq!(so_far, [world.rank() + 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn scan(src: S, dst: D, op: impl Reduction<'a, D::Item>) -> Self {
        Parameters { arithmetic: op.arithmetic(), ..Parameters::of(Scan) }.on(src, dst)
    }

    /// Every rank gets the reduction of the inputs before its own. The first rank's `dst` stays as it is.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let (records, mut offset) = (100usize, 0);
    /// world.run(Call::exscan(&records, &mut offset, Op::Sum))?;
    /// assert_eq!(offset, 100 * world.rank());
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn exscan(src: S, dst: D, op: impl Reduction<'a, D::Item>) -> Self {
        Parameters { arithmetic: op.arithmetic(), ..Parameters::of(Exscan) }.on(src, dst)
    }

    /// Every rank gets all inputs, in rank order. In place, its own is at its place in `dst`.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut ranks = vec![0; world.size()];
    /// world.run(Call::allgather(&[world.rank()], &mut ranks))?;
    /// assert!(ranks.into_iter().eq(0..world.size()));
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn allgather(src: S, dst: D) -> Self {
        Parameters::of(Allgather).on(src, dst)
    }

    /// Block `j` of rank `i`'s input becomes block `i` of rank `j`'s output.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut senders = vec![0; world.size()];
    /// world.run(Call::alltoall(&vec![world.rank(); world.size()], &mut senders))?;
    /// assert!(senders.into_iter().eq(0..world.size()));
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn alltoall(src: S, dst: D) -> Self {
        Parameters::of(Alltoall).on(src, dst)
    }

    /// The root gets all inputs, in rank order. In place, the root's own is at its place in `dst`, and on the other
    /// ranks `dst` is the input.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut all = vec![0; if world.rank() == 0 { world.size() } else { 0 }];
    /// world.run(Call::gather(&[7], &mut all, 0))?;
    /// assert!(all.iter().all(|number| *number == 7));
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn gather(src: S, dst: D, root: usize) -> Self {
        Parameters { root, ..Parameters::of(Gather) }.on(src, dst)
    }

    /// Each rank gets its block of the root's input. In place, the root's `dst` holds all blocks and stays as it is.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut mine = [0];
    /// world.run(Call::scatter(&Vec::from_iter(0..world.size()), &mut mine, 0))?;
    /// assert_eq!(mine, [world.rank()]);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn scatter(src: S, dst: D, root: usize) -> Self {
        Parameters { root, ..Parameters::of(Scatter) }.on(src, dst)
    }
}

impl<D: BufferMut> Call<'_, InPlace, D> {
    /// Every rank gets the root's `buffer`.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut seed = [if world.rank() == 0 { 42 } else { 0 }];
    /// world.run(Call::bcast(&mut seed, 0))?;
    /// assert_eq!(seed, [42]);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn bcast(buffer: D, root: usize) -> Self {
        Parameters { root, ..Parameters::of(Bcast) }.on(InPlace, buffer)
    }
}

impl Call<'_, InPlace, &'static mut [u8]> {
    /// No rank finishes before all have started.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// world.run(Call::barrier())?;
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn barrier() -> Self {
        Parameters::of(Barrier).on(InPlace, &mut [])
    }

    /// The root finishes only when all have started.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// world.run(Call::fanin(0))?;
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn fanin(root: usize) -> Self {
        Parameters { root, ..Parameters::of(Fanin) }.on(InPlace, &mut [])
    }

    /// No rank finishes before the root has started.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// world.run(Call::fanout(0))?;
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn fanout(root: usize) -> Self {
        Parameters { root, ..Parameters::of(Fanout) }.on(InPlace, &mut [])
    }
}
