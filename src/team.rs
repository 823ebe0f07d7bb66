//! An ordered set of ranks, and the blocking calls on it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use allhands_core::{self as core, Rank, TeamOptions};

use crate::{BufferMut, Call, Error, InPlace, Op, Pod, Reduction, Result, Scalar, Source};

/// Ranks that make collective calls together. It keeps its context open, and a clone is the same team.
///
/// Any thread may use it, but its untagged calls must have the same order on all ranks. So give each thread a
/// [`duplicate`](Self::duplicate).
///
/// ```
/// let world = allhands::Context::from_env()?.world();
/// assert_eq!(world.members().nth(world.rank()), Some(world.rank()));
/// assert_eq!(world.members().len(), world.size());
/// # Ok::<(), allhands::Error>(())
/// ```
#[derive(Clone)]
pub struct Team(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    team: core::Team,
    pub options: TeamOptions,
    /// The teams that all members have derived from this one so far.
    pub children: AtomicU64,
    /// The team of all ranks, unless this is it.
    pub world: Option<Team>,
    pub context: Arc<core::Context>,
}

impl Team {
    pub(crate) fn new(
        context: &Arc<core::Context>,
        world: Option<Self>,
        members: Vec<Rank>,
        options: TeamOptions,
    ) -> Result<Self> {
        let team = context.team(members, options)?;
        Ok(Self(Arc::new(Shared { team, options, children: AtomicU64::new(0), world, context: context.clone() })))
    }

    /// For the other crates of Allhands. It may change in any release.
    #[doc(hidden)]
    #[inline]
    pub fn core(&self) -> &core::Team {
        &self.0.team
    }

    /// This process's place in the team, from zero.
    #[inline]
    pub fn rank(&self) -> usize {
        self.core().rank()
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.core().size()
    }

    /// Each member's rank in the context.
    pub fn members(&self) -> impl ExactSizeIterator<Item = usize> {
        self.core().members().iter().map(|rank| *rank as usize)
    }

    /// What reports, errors, traces and `allhands status` call the team from now on, instead of listing its members.
    ///
    /// The name is this rank's own, so all members should give the same. It is cut off after 128 characters.
    ///
    /// ```
    /// let gradients = allhands::Context::from_env()?.world().duplicate()?;
    /// gradients.set_name("gradients");
    /// assert_eq!(gradients.name().as_deref(), Some("gradients"));
    /// # Ok::<(), allhands::Error>(())
    /// ```
    pub fn set_name(&self, name: &str) {
        self.core().set_name(name);
    }

    /// The name from [`set_name`](Self::set_name), with its control characters escaped.
    pub fn name(&self) -> Option<String> {
        self.core().name()
    }

    /// Runs a call to its end.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let error = world.run(Call::allreduce(&[1, 2, 3], &mut [0; 2], Op::Sum)).unwrap_err();
    /// assert_eq!(error.to_string(), "allreduce: dst has 2 elements, but needs 3 (as many as src)");
    /// # Ok::<(), Error>(())
    /// ```
    #[inline(always)]
    pub fn run<S: Source<D::Item>, D: BufferMut>(
        &self,
        Call { src, mut dst, arguments }: Call<'_, S, D>,
    ) -> Result<()> {
        // SAFETY: the buffers are dropped only after it has returned.
        unsafe { arguments.run(self.core(), src.input(), dst.view_mut()) }.map(drop)
    }

    /// Waits until all members have called this.
    ///
    /// ```
    /// allhands::Context::from_env()?.world().barrier()?;
    /// # Ok::<(), allhands::Error>(())
    /// ```
    pub fn barrier(&self) -> Result<()> {
        self.run(Call::barrier())
    }

    /// Gives every member the root's `buffer`.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut name = if world.rank() == 0 { *b"run7" } else { [0; 4] };
    /// world.bcast(&mut name, 0)?;
    /// assert_eq!(&name, b"run7");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bcast<T: Pod>(&self, buffer: &mut [T], root: usize) -> Result<()> {
        self.run(Call::bcast(buffer, root))
    }

    /// The reduction of one value from each member.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// assert_eq!(world.allreduce_one(1, Op::Sum)?, world.size());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn allreduce_one<T: Scalar>(&self, value: T, op: Op) -> Result<T> {
        value.allreduce(self, op)
    }

    /// Like [`allreduce_one`](Self::allreduce_one), for an array or with a [`CustomOp`](crate::CustomOp).
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// assert_eq!(world.allreduce_one_with([0.5, 2.0], Op::Max)?, [0.5, 2.0]);
    /// let farthest = CustomOp::new(|a: i32, b| std::cmp::max_by_key(a, b, |value| (value.abs(), *value)));
    /// assert_eq!(world.allreduce_one_with(-3, &farthest)?, -3);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn allreduce_one_with<'a, T: Pod>(&self, mut value: T, op: impl Reduction<'a, T>) -> Result<T> {
        self.run(Call::allreduce(InPlace, std::slice::from_mut(&mut value), op))?;
        Ok(value)
    }

    /// One value from each member, in rank order.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// assert_eq!(world.allgather_one(0.5)?, vec![0.5; world.size()]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn allgather_one<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.size()];
        self.run(Call::allgather(InPlace, &mut all))?;
        Ok(all)
    }

    /// Fails the team's running and future calls, on every member. Any thread may call it.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// world.abort("the input is missing");
    /// assert_eq!(world.barrier().unwrap_err().kind(), ErrorKind::Aborted);
    /// assert!(world.failure().unwrap().to_string().ends_with("the input is missing"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn abort(&self, reason: &str) {
        self.core().abort(reason);
    }

    /// Why the team has failed, if it has. It then stays failed; see [`regroup`](Self::regroup).
    pub fn failure(&self) -> Option<Error> {
        self.core().failure()
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}
