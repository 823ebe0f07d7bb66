//! One collective as a value: its buffers, and everything else about it.

mod blocks;
mod even;
mod lengths;
mod uneven;

use std::time::Duration;

use allhands_core::{Collective, Op};
pub use blocks::Blocks;

use crate::reduction::Arithmetic;

/// A collective that has not started. [`Team::run`](crate::Team::run), [`Team::start`](crate::Team::start),
/// [`Team::submit`](crate::Team::submit) or [`Team::persistent`](crate::Team::persistent) runs it.
///
/// All members of a team must make the same calls in the same order. A buffer that only the root uses may be empty on
/// the other ranks, and every input may be [`InPlace`](crate::InPlace).
#[must_use = "a call does nothing until a team runs it"]
pub struct Call<'a, S, D> {
    pub(crate) src: S,
    pub(crate) dst: D,
    pub(crate) parameters: Parameters<'a>,
}

/// The part of a call that does not depend on its buffers' types.
#[derive(Clone, Copy)]
pub(crate) struct Parameters<'a> {
    collective: Collective,
    root: usize,
    arithmetic: Arithmetic<'a>,
    src_blocks: Blocks<'a>,
    dst_blocks: Blocks<'a>,
    tag: Option<u16>,
    timeout: Option<Duration>,
}

impl<'a> Parameters<'a> {
    #[inline]
    fn of(collective: Collective) -> Self {
        let arithmetic = Arithmetic::Builtin(Op::Bor, None);
        let none = Blocks::new(&[]);
        Self { collective, root: 0, arithmetic, src_blocks: none, dst_blocks: none, tag: None, timeout: None }
    }

    #[inline]
    fn on<S, D>(self, src: S, dst: D) -> Call<'a, S, D> {
        Call { src, dst, parameters: self }
    }
}

impl<S, D> Call<'_, S, D> {
    /// Fails the call, and with it the team, if it runs longer than this. It replaces `ALLHANDS_TIMEOUT`.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// world.run(Call::barrier().timeout(std::time::Duration::from_secs(10)))?;
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.parameters.timeout = Some(limit);
        self
    }

    /// Matches the call by `tag` instead of by its place among the team's calls. Ranks may then make calls with
    /// different tags in different orders, or from different threads.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// std::thread::scope(|threads| {
    ///     threads.spawn(|| world.run(Call::barrier().tag(1)).unwrap());
    ///     world.run(Call::barrier().tag(2))
    /// })?;
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn tag(mut self, tag: u16) -> Self {
        self.parameters.tag = Some(tag);
        self
    }
}
