//! The handle of one call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::engine::Engine;
use crate::error::Error;
use crate::operation::Hooks;
use crate::packing::Packing;
use crate::point_to_point::Receipt;
use crate::request::{Custody, Driver, Holder, RequestStatus, Requests, Status};
use crate::waiting::drive_until;

/// A call that can be posted any number of times. Dropping it while it runs aborts its team.
pub struct Request(pub(super) Arc<RequestStatus<Engine>>);

impl Request {
    /// Starts the call. It never blocks, but a small one may finish, and its callback run, before this returns.
    #[inline]
    pub fn post(&self) -> Result<(), Error> {
        self.catch_up();
        Engine::post(&self.0, false)
    }

    /// Starts the call and waits for it.
    #[inline]
    pub fn run(&self) -> Result<(), Error> {
        Engine::post(&self.0, true)?;
        self.wait()
    }

    /// Starts the call for a caller that goes on to wait for it at once.
    #[inline]
    pub fn post_to_wait(&self) -> Result<(), Error> {
        Engine::post(&self.0, true)
    }

    /// Where the request stands. This makes no progress.
    #[inline]
    pub fn status(&self) -> Status {
        self.0.get()
    }

    /// Whether it is still running. One whose stream has gone past it is completed first, since its caller may have
    /// waited only for that stream.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.catch_up();
        self.status() == Status::Running
    }

    #[inline(always)]
    pub(super) fn catch_up(&self) {
        #[cfg(feature = "cuda")]
        if self.status() == Status::Running {
            self.complete_if_off_stream();
        }
    }

    #[cfg(feature = "cuda")]
    #[inline(never)]
    fn complete_if_off_stream(&self) {
        if self.with_requests(Requests::has_left_stream) == Ok(true) {
            let _ = self.wait();
        }
    }

    /// What a receive that is done has got. It means nothing for any other request.
    #[inline]
    pub fn receipt(&self) -> Receipt {
        self.0.receipt()
    }

    /// Makes progress once, and says whether the request has stopped running.
    #[inline]
    pub fn test(&self) -> Result<bool, Error> {
        if self.status() == Status::Running {
            self.0.owner.progress();
        }
        self.outcome()
    }

    /// Makes progress until the request has stopped running. A long wait sleeps.
    #[inline]
    pub fn wait(&self) -> Result<(), Error> {
        if self.status() == Status::Running {
            drive_until(&self.0.owner, Driver::Caller, || self.status() != Status::Running);
        }
        self.outcome().map(drop)
    }

    /// The same, but it gives up after about `limit`. Says whether the request has stopped running.
    #[inline]
    pub fn wait_for(&self, limit: Duration) -> Result<bool, Error> {
        if !self.test()? {
            let started = Instant::now();
            drive_until(&self.0.owner, Driver::Caller, || {
                self.status() != Status::Running || started.elapsed() >= limit
            });
        }
        self.outcome()
    }

    /// The same as [`wait`](Self::wait) for a caller that has other work to keep going, and so never sleeps. After each poll in which nothing
    /// has moved, `when_idle` gets the count of such polls in a row.
    #[inline]
    pub fn wait_with(&self, when_idle: impl FnMut(u32)) -> Result<(), Error> {
        self.0.owner.poll_until_done(&self.0, when_idle);
        self.outcome().map(drop)
    }

    /// Why the latest post has failed. It is known while the status still waits for the buffers to come back.
    pub fn failure(&self) -> Option<Error> {
        self.with_requests(|requests, index| requests.error(index)).ok()?
    }

    /// For a caller that will wait for the callback: has the progress thread take over at once. Says whether there is one.
    pub fn hand_over(&self) -> bool {
        let engine = &self.0.owner;
        let _ = engine.with(|parts| {
            parts.requests.note_hand_over(self.0.index);
            parts.handover.ask();
        });
        engine.unpark_progress_thread();
        engine.progress_thread.get().is_some()
    }

    /// Fails the request if it only waits for a message to be matched. Its team goes on.
    #[inline]
    pub fn withdraw_receive(&self) {
        if self.status() == Status::Running {
            self.0.owner.withdraw_receive(self.0.index);
        }
    }

    /// Adds work to each post.
    pub fn set_hooks(&self, hooks: Box<dyn Hooks>) {
        let _ = self.with_requests(|requests, index| requests.set_hooks(index, hooks));
    }

    /// Says where the data of the input and of the output lies, if the operation had a [`stand_in`](crate::stand_in).
    pub fn set_packings(&self, packings: [Option<Box<dyn Packing>>; 2]) {
        let _ = self.with_requests(|requests, index| requests.set_packings(index, packings));
    }

    /// Gives the request up for a pointer to its 32-bit `ucc_status_t`.
    #[inline]
    pub fn into_raw(self) -> *const i32 {
        Arc::as_ptr(&std::mem::ManuallyDrop::new(self).0).cast()
    }

    /// Takes a request back.
    ///
    /// # Safety
    /// `raw` came from [`into_raw`](Self::into_raw), and at most one of the requests made from it is dropped.
    #[inline]
    pub unsafe fn from_raw(raw: *const i32) -> Self {
        // SAFETY: `into_raw` kept the reference that this takes over.
        Self(unsafe { Arc::from_raw(raw.cast()) })
    }

    pub(super) fn with_requests<T>(&self, work: impl FnOnce(&mut Requests<Engine>, usize) -> T) -> Result<T, Error> {
        self.0.owner.with(|parts| work(&mut parts.requests, self.0.index))
    }

    #[inline]
    fn outcome(&self) -> Result<bool, Error> {
        match self.status() {
            Status::Running => Ok(false),
            Status::Ready | Status::Done => Ok(true),
            Status::Failed => {
                Err(self.with_requests(|requests, index| requests.error(index))?.unwrap_or_else(Error::closed))
            }
        }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        self.catch_up();
        self.0.set_custody(Custody { holder: Holder::Caller, ..self.0.custody() });
        self.0.owner.finalize(self.0.index);
    }
}
