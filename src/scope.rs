//! Calls that run in the background on borrowed buffers.
//!
//! `Team::start` posts a call and enters it in its scope's table. `Pending::wait` takes it out, and `scope` waits for
//! those that are left, also while it unwinds. So no call outlives the borrow of its buffers, whatever is forgotten.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;

use allhands_core::Request;
use slab::Slab;

use crate::call::{Arguments, Usage};
#[cfg(feature = "cuda")]
use crate::cuda::RawStream;
use crate::in_flight::InFlight;
use crate::{BufferMut, Call, Error, Result, Source, Team};

type Running = Slab<Started>;

struct Started {
    request: Request,
    /// It also keeps the context open.
    team: Team,
    is_point_to_point: bool,
}

thread_local! {
    /// An empty table from an earlier scope, so that the next one allocates nothing.
    static SPARE: Cell<Running> = const { Cell::new(Slab::new()) };
}

/// The calls that [`scope`] waits for before it ends.
pub struct Scope<'scope, 'env: 'scope> {
    running: RefCell<Running>,
    /// Invariant in both, or a borrow could end before the scope does.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Runs `body`, and then waits for every call that was [started](Team::start) in it, even if it fails or panics. The
/// error is the body's, or else that of a call which nobody waited for.
///
/// A body that fails or panics may have left out what a send or a receive waits for. So if one of those is still running
/// then, its team is aborted.
///
/// ```
/// # use allhands::*; let world = Context::from_env()?.world();
/// let mut total = [1];
/// let mut seed = [42];
/// allhands::scope(|scope| {
///     world.start(scope, Call::allreduce(InPlace, &mut total, Op::Sum))?;
///     world.start(scope, Call::bcast(&mut seed, 0))?;
///     Ok(())
/// })?;
/// assert_eq!((total, seed), ([world.size()], [42]));
/// # Ok::<(), Error>(())
/// ```
///
/// A buffer must outlive the scope:
///
/// ```compile_fail,E0597
/// # use allhands::*; let world = Context::from_env().unwrap().world();
/// allhands::scope(|scope| {
///     let mut seed = [42];
///     world.start(scope, Call::bcast(&mut seed, 0))?;
///     Ok(())
/// });
/// ```
///
/// Forgetting a call does not free its buffers:
///
/// ```compile_fail,E0506
/// # use allhands::*; let world = Context::from_env().unwrap().world();
/// let mut src = [1];
/// let mut dst = [0];
/// allhands::scope(|scope| {
///     std::mem::forget(world.start(scope, Call::allreduce(&src, &mut dst, Op::Sum))?);
///     dst[0] = 2;
///     Ok(())
/// });
/// ```
pub fn scope<'env, R>(body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>) -> Result<R> {
    try_scope(body)
}

/// Like [`scope`], for a body with an error type of its own.
///
/// ```
/// # use allhands::*; let world = Context::from_env()?.world();
/// let mut total = 1usize;
/// let steps = allhands::try_scope(|scope| -> Result<u32, Box<dyn std::error::Error>> {
///     world.start(scope, Call::allreduce(InPlace, &mut total, Op::Sum))?;
///     Ok("100".parse()?)
/// })?;
/// assert_eq!((steps, total), (100, world.size()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn try_scope<'env, R, E: From<Error>>(
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R, E>,
) -> Result<R, E> {
    let scope = Scope { running: RefCell::new(SPARE.try_with(Cell::take).unwrap_or_default()), lifetimes: PhantomData };
    let _on_failure = Drain(&scope.running);
    let value = body(&scope)?;
    drain(&scope.running)?;
    Ok(value)
}

/// Waits for every call, and gives the first error.
fn drain(running: &RefCell<Running>) -> Result<()> {
    running.borrow_mut().drain().map(|started| started.request.wait()).fold(Ok(()), Result::and)
}

struct Drain<'a>(&'a RefCell<Running>);

impl Drop for Drain<'_> {
    fn drop(&mut self) {
        for Started { request, team, is_point_to_point } in self.0.borrow().iter().map(|(_, started)| started) {
            if *is_point_to_point && request.test() == Ok(false) {
                team.abort("a scope failed while a send or a receive was running");
            }
        }
        let _ = drain(self.0);
        let _ = SPARE.try_with(|spare| spare.set(self.0.take()));
    }
}

impl Team {
    /// Starts a call on borrowed buffers, and returns at once. The call goes on while its caller computes or sleeps.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut total = [1];
    /// allhands::scope(|scope| {
    ///     let pending = world.start(scope, Call::allreduce(InPlace, &mut total, Op::Sum))?;
    ///     while !pending.test()? {
    ///         // Other work.
    ///     }
    ///     assert_eq!(pending.wait()?, &[world.size()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// A buffer that the call would own needs [`submit`](Self::submit) or [`persistent`](Self::persistent):
    ///
    /// ```compile_fail,E0080
    /// # use allhands::*; let world = Context::from_env().unwrap().world();
    /// allhands::scope(|scope| world.start(scope, Call::bcast(vec![42], 0)).map(drop));
    /// ```
    pub fn start<'scope, S, D>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        call: Call<'_, S, D>,
    ) -> Result<Pending<'scope, S, D>>
    where
        S: Source<D::Item> + 'scope,
        D: BufferMut + 'scope,
    {
        self.start_with(scope, call, Request::post)
    }

    /// Like [`start`](Self::start), but the call follows the work that is in a CUDA stream now, and the stream's later
    /// work waits for the call. While the stream is being captured, the call goes into the graph instead.
    ///
    /// All ranks must start a team's calls on streams in the same order, and the first of them wait for the other ranks.
    /// Where `ALLHANDS_PROGRESS_THREAD=n`, wait for a call that goes through the host before waiting for its stream.
    #[cfg(feature = "cuda")]
    pub fn start_on<'scope, S, D>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        stream: RawStream,
        call: Call<'_, S, D>,
    ) -> Result<Pending<'scope, S, D>>
    where
        S: Source<D::Item> + 'scope,
        D: BufferMut + 'scope,
    {
        self.start_with(scope, call, |request| request.post_on(stream))
    }

    #[inline]
    fn start_with<'scope, S: Source<D::Item> + 'scope, D: BufferMut + 'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        call: Call<'_, S, D>,
        post: impl FnOnce(&Request) -> Result<()>,
    ) -> Result<Pending<'scope, S, D>> {
        const { assert!(!std::mem::needs_drop::<(S, D)>(), "a scope only borrows buffers: pass references") };
        let mut in_flight = InFlight::new(call.src, call.dst);
        // SAFETY: nothing runs yet. The buffers are never dropped and last as long as the scope, which waits for the
        // request; only `Pending::wait` gives one back sooner, after waiting too.
        let request = unsafe {
            let views = in_flight.views();
            call.arguments.init(self.core(), views.src, views.dst, Usage::default())?
        };
        post(&request)?;
        let is_point_to_point = matches!(call.arguments, Arguments::PointToPoint(_) | Arguments::Paired(_));
        let key = scope.running.borrow_mut().insert(Started { request, team: self.clone(), is_point_to_point });
        Ok(Pending { running: &scope.running, key, in_flight })
    }
}

/// A call that [`Team::start`] has started. If this is dropped, the call goes on and its scope waits for it.
///
/// It is covariant, as a tuple of its buffers is:
///
/// ```
/// # use allhands::*;
/// fn shorten<'a, 'b: 'a>(call: Pending<'a, InPlace, &'b mut [f32]>) -> Pending<'a, InPlace, &'a mut [f32]> {
///     call
/// }
/// ```
pub struct Pending<'scope, S, D> {
    running: &'scope RefCell<Running>,
    key: usize,
    in_flight: InFlight<S, D>,
}

impl<S, D> Pending<'_, S, D> {
    /// Makes progress once, and says whether the call has finished.
    pub fn test(&self) -> Result<bool> {
        self.running.borrow()[self.key].request.test()
    }

    /// Waits for the call, and gives its output back.
    pub fn wait(self) -> Result<D> {
        let started = self.running.borrow_mut().remove(self.key);
        started.request.wait()?;
        // SAFETY: the call has finished.
        let (_src, dst) = unsafe { self.in_flight.take_back_after(&started.request) };
        Ok(dst)
    }
}
