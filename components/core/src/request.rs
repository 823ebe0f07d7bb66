//! The handle of one collective call.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use crate::context::Shared;
use crate::engine::{Due, Engine, Turn};
use crate::pacer::POLLS_BEFORE_YIELD;
use crate::{Error, Hooks};

pub(crate) const DONE: i32 = 0;
pub(crate) const RUNNING: i32 = 1;
pub(crate) const READY: i32 = 2;

/// How often a post may give its core away before it returns. An MPI's own wait loop would waste a turn at the end.
const YIELDS_IN_POST: u32 = 32;
/// A wait that has seen nothing move for this long starts to sleep, for an eighth of the time so far.
const SLEEP_AFTER: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

/// What a request points at. C programs read the status at offset zero.
#[repr(C)]
pub(crate) struct Ticket {
    status: AtomicI32,
    index: usize,
    shared: Arc<Shared>,
}

impl Ticket {
    pub fn new(shared: Arc<Shared>, index: usize) -> Arc<Self> {
        Arc::new(Self { status: AtomicI32::new(READY), index, shared })
    }

    #[inline]
    pub fn code(&self) -> i32 {
        self.status.load(Acquire)
    }

    #[inline]
    pub fn set(&self, code: i32) {
        self.status.store(code, Release);
    }
}

/// Where a request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It has not been posted.
    Ready,
    /// It has been posted, and its buffers are in use.
    Running,
    /// Its latest post is complete.
    Done,
    /// Its latest post has failed, and its buffers are free.
    Failed,
}

/// A collective that can be posted any number of times. Dropping it while it runs aborts its team.
pub struct Request(pub(crate) Arc<Ticket>);

impl Request {
    /// Starts the collective. It never blocks, but a small one may finish, and its callback run, before this returns.
    #[inline]
    pub fn post(&self) -> Result<(), Error> {
        let (shared, index) = (&*self.0.shared, self.0.index);
        let mut guard = shared.engine.lock();
        guard.as_mut().ok_or_else(Error::closed)?.start(index)?;
        let mut yields = 0;
        loop {
            let Some(engine) = guard.as_mut() else {
                self.0.set(Error::closed().kind().status_code());
                return Ok(());
            };
            let (lingers, shares_core) = (engine.may_linger(index), shared.pacer.shares_core());
            let patience = if lingers && !shares_core { POLLS_BEFORE_YIELD } else { 0 };
            let turn = if engine.has_backlog() { Turn::Blocked } else { engine.drive(index, false, patience) };
            let is_idle = match turn {
                Turn::Finished(due) => {
                    drop(guard);
                    due.into_iter().for_each(Due::fire);
                    return Ok(());
                }
                Turn::Moved if lingers => false,
                Turn::Blocked if lingers && (yields == 0 || shares_core && yields < YIELDS_IN_POST) => true,
                Turn::Moved | Turn::Blocked => {
                    engine.enqueue(index);
                    shared.note_running(engine);
                    return Ok(());
                }
            };
            drop(guard);
            yields = if is_idle { yields + 1 } else { 0 };
            if is_idle {
                shared.pacer.give_way();
            }
            guard = shared.engine.lock();
        }
    }

    /// Where the request stands. This makes no progress.
    #[inline]
    pub fn status(&self) -> Status {
        match self.0.code() {
            DONE => Status::Done,
            RUNNING => Status::Running,
            READY => Status::Ready,
            _ => Status::Failed,
        }
    }

    /// Makes progress once, and says whether the request has stopped running.
    #[inline]
    pub fn test(&self) -> Result<bool, Error> {
        if self.status() == Status::Running {
            self.0.shared.progress();
        }
        self.outcome()
    }

    /// Makes progress until the request has stopped running. A long wait sleeps.
    #[inline]
    pub fn wait(&self) -> Result<(), Error> {
        let mut idle_since = None;
        while !self.outcome()? {
            if self.0.shared.progress() {
                idle_since = None;
                continue;
            }
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            if idle > SLEEP_AFTER {
                std::thread::sleep((idle / 8).min(LONGEST_SLEEP));
            }
        }
        Ok(())
    }

    /// Adds work to each post.
    pub fn set_hooks(&self, hooks: Box<dyn Hooks>) {
        if let Some(engine) = self.0.shared.engine.lock().as_mut() {
            engine.set_hooks(self.0.index, hooks);
        }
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

    pub(crate) fn with_engine<T>(&self, work: impl FnOnce(&mut Engine, usize) -> T) -> Result<T, Error> {
        self.0.shared.engine.lock().as_mut().map(|engine| work(engine, self.0.index)).ok_or_else(Error::closed)
    }

    #[inline]
    fn outcome(&self) -> Result<bool, Error> {
        match self.status() {
            Status::Running => Ok(false),
            Status::Ready | Status::Done => Ok(true),
            Status::Failed => Err(self
                .0
                .shared
                .engine
                .lock()
                .as_ref()
                .and_then(|engine| engine.error(self.0.index))
                .unwrap_or_else(Error::closed)),
        }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        let shared = &self.0.shared;
        if let Some(engine) = shared.engine.lock().as_mut() {
            engine.finalize(self.0.index);
            shared.note_running(engine);
        }
    }
}
