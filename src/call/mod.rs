//! One call as a value: its buffers, and everything else about it.

mod blocks;
mod even;
mod lengths;
mod messages;
mod neighbors;
mod paired;
mod uneven;

use std::time::Duration;

use allhands_core::point_to_point::Receipt;
use allhands_core::{Callback, Collective, Op, Request, Team};
pub use blocks::Blocks;
use messages::Envelope;
pub use neighbors::Neighbors;
use paired::PairedEnd;

use crate::reduction::Arithmetic;
use crate::{Result, View};

/// A collective, a send or a receive that has not started. [`Team::run`](crate::Team::run),
/// [`Team::start`](crate::Team::start), [`Team::submit`](crate::Team::submit) or
/// [`Team::persistent`](crate::Team::persistent) runs it.
///
/// All members of a team must make the same collective calls in the same order. A buffer that only the root uses may be
/// empty on the other ranks, and most inputs may be [`InPlace`](crate::InPlace).
#[must_use = "a call does nothing until a team runs it"]
pub struct Call<'a, S, D> {
    pub(crate) src: S,
    pub(crate) dst: D,
    pub(crate) arguments: Arguments<'a>,
}

/// The part of a call that does not depend on its buffers' types.
#[derive(Clone, Copy)]
pub(crate) enum Arguments<'a> {
    Collective(Parameters<'a>),
    PointToPoint(Envelope),
    Paired(PairedEnd),
}

/// That of a collective.
#[derive(Clone, Copy)]
pub(crate) struct Parameters<'a> {
    collective: Collective,
    root: usize,
    arithmetic: Arithmetic<'a>,
    src_blocks: Blocks<'a>,
    dst_blocks: Blocks<'a>,
    neighbors: allhands_core::Neighbors<'a>,
    tag: Option<u16>,
    timeout: Option<Duration>,
}

/// How a request will be used.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub will_wait: bool,
    pub is_persistent: bool,
    pub callback: Option<Callback>,
}

impl Arguments<'_> {
    /// Makes the request. `src` is `None` in place.
    ///
    /// # Safety
    /// Whenever the request runs, the views must be valid, and `dst` exclusive.
    #[inline]
    pub unsafe fn init(&self, team: &Team, src: Option<View>, dst: View, usage: Usage) -> Result<Request> {
        match self {
            // SAFETY: the promise is the caller's.
            Self::Collective(parameters) => unsafe { parameters.submit(team, src, dst, usage, Team::init) },
            // SAFETY: as above.
            Self::PointToPoint(envelope) => team.init_point_to_point(&unsafe { envelope.with(src, dst, usage) }?),
            // SAFETY: as above.
            Self::Paired(end) => team.init(&unsafe { end.with(team, src, dst, usage) }?),
        }
    }

    /// Runs the call to its end. The receipt means nothing unless it receives.
    ///
    /// # Safety
    /// Until it returns, the views must be valid, and `dst` exclusive.
    #[inline(always)]
    pub unsafe fn run(&self, team: &Team, src: Option<View>, dst: View) -> Result<Receipt> {
        let usage = Usage { will_wait: true, ..Usage::default() };
        match self {
            Self::Collective(parameters) => {
                // SAFETY: the request is dropped here, which stops it.
                if let Some(request) = unsafe { parameters.submit(team, src, dst, usage, Team::start_to_wait) }? {
                    request.wait()?;
                }
                Ok(Receipt::default())
            }
            // SAFETY: the call has stopped when this returns.
            Self::PointToPoint(envelope) => team.run_point_to_point(unsafe { envelope.with(src, dst, usage) }?),
            Self::Paired(end) => {
                // SAFETY: the request is dropped here, which stops it.
                let request = team.init(&unsafe { end.with(team, src, dst, usage) }?)?;
                request.post().and_then(|()| request.wait()).map(|()| Receipt::default())
            }
        }
    }
}

impl<'a> Parameters<'a> {
    #[inline]
    fn of(collective: Collective) -> Self {
        Self {
            collective,
            root: 0,
            arithmetic: Arithmetic { op: Op::Bor, element: None },
            src_blocks: Blocks::new(&[]),
            dst_blocks: Blocks::new(&[]),
            neighbors: allhands_core::Neighbors::NONE,
            tag: None,
            timeout: None,
        }
    }

    #[inline]
    fn on<S, D>(self, src: S, dst: D) -> Call<'a, S, D> {
        Call { src, dst, arguments: Arguments::Collective(self) }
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
        match &mut self.arguments {
            Arguments::Collective(Parameters { timeout, .. })
            | Arguments::PointToPoint(Envelope { timeout, .. })
            | Arguments::Paired(PairedEnd { timeout, .. }) => {
                *timeout = Some(limit);
            }
        }
        self
    }

    /// Matches the call by `tag` instead of by its place among the team's calls. Ranks may then make calls with
    /// different tags in different orders, or from different threads. In a send or a receive it replaces the tag.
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
        match &mut self.arguments {
            Arguments::Collective(parameters) => parameters.tag = Some(tag),
            Arguments::PointToPoint(envelope) => envelope.tag = tag.into(),
            Arguments::Paired(end) => end.paired.tag = tag,
        }
        self
    }
}
