//! Calls that own their buffers, and run once.
//!
//! `Team::submit` posts a call whose callback leads to a [`Completion`]. Whoever is to learn of the end leaves word
//! there: a task its waker, or a request that is given up a closure that holds its buffers. So the buffers are freed
//! only after the call has stopped, and forgetting the request only leaks them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll, Waker};

use allhands_core::{self as core, Callback, Status};

use crate::call::Usage;
use crate::in_flight::InFlight;
use crate::{BufferMut, Call, Result, Source, Team};

/// A task polls this often before it gives way, since a small call then needs no other thread.
const TESTS_IN_POLL: u32 = 32;
/// A chain of callbacks whose calls end at once nests only this deep, and then goes on in a loop.
const DEEPEST_NESTING: u32 = 16;

thread_local! {
    static NESTING: Cell<u32> = const { Cell::new(0) };
    /// What is to run when the innermost callback has returned.
    static POSTPONED: RefCell<VecDeque<Waiter>> = const { RefCell::new(VecDeque::new()) };
}

/// A running call that owns its buffers, and gives its input and its output back. It is a [`Future`] on any executor.
///
/// Dropping it neither blocks nor stops the call, which the other ranks need. The buffers are dropped when it has ended.
/// But a dropped request no longer keeps the context open, and closing that fails the call.
///
/// ```
/// # use allhands::*; let world = Context::from_env()?.world();
/// async fn count(team: &Team) -> Result<usize> {
///     let (_, total) = team.submit(Call::allreduce(InPlace, vec![1], Op::Sum))?.await?;
///     Ok(total[0])
/// }
///
/// let runtime = tokio::runtime::Builder::new_current_thread().build()?;
/// assert_eq!(runtime.block_on(count(&world))?, world.size());
/// # Ok::<(), Error>(())
/// ```
#[must_use = "the call goes on, but its result is lost"]
pub struct Request<S: Send + 'static, D: Send + 'static> {
    /// Gone once the result has been given.
    running: Option<Running<S, D>>,
    completion: Arc<Completion>,
    /// Keeps the context open.
    team: Team,
}

struct Running<S, D> {
    request: core::Request,
    in_flight: InFlight<S, D>,
}

#[derive(Default)]
struct Completion(Mutex<Waiter>);

#[derive(Default)]
enum Waiter {
    #[default]
    Nobody,
    Task(Waker),
    Closure(Box<dyn FnOnce() + Send>),
    /// The call has ended.
    TooLate,
}

impl Team {
    /// Starts a call on buffers that it owns, and returns at once; see [`Request`]. It cannot borrow them:
    ///
    /// ```compile_fail,E0597
    /// # use allhands::*; let world = Context::from_env().unwrap().world();
    /// let mut seed = [42];
    /// world.submit(Call::bcast(&mut seed, 0));
    /// ```
    pub fn submit<S, D>(&self, call: Call<'_, S, D>) -> Result<Request<S, D>>
    where
        S: Source<D::Item> + Send + 'static,
        D: BufferMut + Send + 'static,
    {
        let completion = Arc::<Completion>::default();
        let for_callback = Arc::into_raw(completion.clone());
        let callback = Callback { function: complete, data: [for_callback.expose_provenance(), 0] };
        let mut in_flight = InFlight::new(call.src, call.dst);
        // SAFETY: nothing runs yet. The buffers borrow nothing, and are taken back only once the request has stopped.
        let request = unsafe {
            let views = in_flight.views();
            call.arguments.init(
                self.core(),
                views.src,
                views.dst,
                Usage { callback: Some(callback), ..Usage::default() },
            )
        };
        match request.and_then(|request| request.post().map(|()| request)) {
            Ok(request) => {
                Ok(Request { running: Some(Running { request, in_flight }), completion, team: self.clone() })
            }
            Err(error) => {
                // SAFETY: a call that was not posted uses no buffer, and gets no callback.
                drop(unsafe { (in_flight.take_back(), Arc::from_raw(for_callback)) });
                Err(error)
            }
        }
    }
}

impl<S: Send + 'static, D: Send + 'static> Request<S, D> {
    /// Makes progress once, and says whether the call has finished.
    pub fn test(&self) -> Result<bool> {
        self.running.as_ref().map_or(Ok(true), |running| running.request.test())
    }

    /// Blocks until the call has finished.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let request = world.submit(Call::allreduce(vec![1], vec![0], Op::Sum))?;
    /// assert_eq!(request.wait()?, (vec![1], vec![world.size()]));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn wait(mut self) -> Result<(S, D)> {
        self.take_running().finish()
    }

    /// Gives the result to `callback`: at once if the call has ended, and otherwise on the thread that ends it. That is
    /// the progress thread, or any that tests or waits for a call of the context, so `callback` should not take long.
    /// Closing the context waits for a callback that the progress thread has begun. It may submit the next call,
    /// in a chain of any length. If it panics, the panic is printed and goes no further.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// world.submit(Call::bcast(vec![42], 0))?.on_completion(move |result| sender.send(result).unwrap());
    /// assert_eq!(receiver.recv().unwrap()?.1, [42]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn on_completion(mut self, callback: impl FnOnce(Result<(S, D)>) + Send + 'static) {
        let running = self.take_running();
        running.request.hand_over();
        let team = self.team.clone();
        self.completion.then(move || {
            let result = running.finish();
            // First, so that a program which ends at its callback has closed its context.
            drop(team);
            callback(result);
        });
    }

    fn take_running(&mut self) -> Running<S, D> {
        self.running.take().expect("a request gives its result only once")
    }
}

// The buffers may move while the call runs, as `Buffer` requires.
impl<S: Send + 'static, D: Send + 'static> Unpin for Request<S, D> {}

impl<S: Send + 'static, D: Send + 'static> Future for Request<S, D> {
    type Output = Result<(S, D)>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        if (0..TESTS_IN_POLL).all(|_| self.test() == Ok(false))
            && let Some(Running { request, .. }) = &self.running
            && self.completion.leave_word(Waiter::Task(task.waker().clone())).is_ok()
        {
            if !request.hand_over() {
                task.waker().wake_by_ref();
            }
            return Poll::Pending;
        }
        Poll::Ready(self.take_running().finish())
    }
}

impl<S: Send + 'static, D: Send + 'static> Drop for Request<S, D> {
    fn drop(&mut self) {
        match self.running.take() {
            Some(running) if running.request.status() == Status::Running => {
                self.completion.then(move || drop(running.finish()));
            }
            running => drop(running.map(Running::finish)),
        }
    }
}

impl<S, D> Running<S, D> {
    fn finish(self) -> Result<(S, D)> {
        let outcome = self.request.wait();
        // SAFETY: the call has stopped, with or without success.
        let buffers = unsafe { self.in_flight.take_back_after(&self.request) };
        outcome.map(|()| buffers)
    }
}

impl Completion {
    fn waiter(&self) -> MutexGuard<'_, Waiter> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the waiter back if the call has ended.
    fn leave_word(&self, waiter: Waiter) -> Result<(), Waiter> {
        let mut place = self.waiter();
        if matches!(*place, Waiter::TooLate) {
            return Err(waiter);
        }
        let earlier = std::mem::replace(&mut *place, waiter);
        // Dropping a waker runs the executor's code.
        drop(place);
        drop(earlier);
        Ok(())
    }

    fn then(&self, closure: impl FnOnce() + Send + 'static) {
        if let Err(waiter) = self.leave_word(Waiter::Closure(Box::new(closure))) {
            waiter.notify_without_recursion();
        }
    }
}

impl Waiter {
    fn notify(self) {
        // The thread has other calls' callbacks to run. The panic has been printed.
        let _ = catch_unwind(AssertUnwindSafe(|| match self {
            Self::Task(waker) => waker.wake(),
            Self::Closure(closure) => closure(),
            Self::Nobody | Self::TooLate => {}
        }));
    }

    fn notify_without_recursion(self) {
        let nesting = NESTING.get();
        if nesting == DEEPEST_NESTING {
            return POSTPONED.with_borrow_mut(|postponed| postponed.push_back(self));
        }
        NESTING.set(nesting + 1);
        self.notify();
        while let Ok(Some(next)) = POSTPONED.try_with(|postponed| postponed.borrow_mut().pop_front()) {
            next.notify();
        }
        NESTING.set(nesting);
    }
}

fn complete([address, _]: [usize; 2], _status: i32) {
    // SAFETY: `submit` has kept a reference for this callback, which runs once.
    let completion = unsafe { Arc::from_raw(std::ptr::with_exposed_provenance::<Completion>(address)) };
    let waiter = std::mem::replace(&mut *completion.waiter(), Waiter::TooLate);
    waiter.notify();
}
