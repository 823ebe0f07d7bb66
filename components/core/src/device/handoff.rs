//! What the thread that posts on a stream shares with the request's run.
//!
//! CUDA may make that thread wait for a stream which waits for progress, so it enqueues without the engine's lock, and
//! the run never waits for it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::enqueued::Enqueued;
use crate::plan::Post;

#[derive(Default)]
pub(super) struct Handoff {
    /// Left by the run when the post begins, unless that fails.
    post: Mutex<Option<Post>>,
    agreement: Mutex<Agreement>,
    /// The thread holds this lock for as long as it touches the buffers.
    work: Mutex<Work>,
}

/// How the negotiation for a route stands.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Agreement {
    #[default]
    Open,
    /// The run has promised the peers that the thread goes on waiting.
    Committed,
    /// All ranks are waiting, and are to set the route up.
    Reached,
    /// There will be none in this post.
    Off,
}

#[derive(Default)]
enum Work {
    #[default]
    NotYet,
    Enqueued(Box<Enqueued>),
    /// The run has taken it over, or has ended without it.
    Closed,
}

impl Handoff {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn post(&self) -> MutexGuard<'_, Option<Post>> {
        lock(&self.post)
    }

    pub fn agreement(&self) -> Agreement {
        *lock(&self.agreement)
    }

    /// Says whether it has, which it does only from one of these states.
    pub fn change_agreement(&self, from: &[Agreement], to: Agreement) -> bool {
        let mut agreement = lock(&self.agreement);
        let is_changed = from.contains(&agreement);
        if is_changed {
            *agreement = to;
        }
        is_changed
    }

    pub fn call_off(&self) {
        self.change_agreement(&[Agreement::Open, Agreement::Committed], Agreement::Off);
    }

    /// For the thread. Does nothing if the post has ended.
    pub fn enqueue(&self, enqueue: impl FnOnce() -> Box<Enqueued>) {
        let mut work = lock(&self.work);
        if matches!(*work, Work::NotYet) {
            *work = Work::Enqueued(enqueue());
        }
    }

    /// For the run: the work, once it is on the stream.
    pub fn take(&self) -> Option<Box<Enqueued>> {
        let mut work = self.work.try_lock().ok()?;
        matches!(*work, Work::Enqueued(_)).then(|| work.close())?
    }

    /// For a run that ends: keeps the thread from enqueuing, and gives what it has. `None` while it is at it.
    pub fn close(&self) -> Option<Option<Box<Enqueued>>> {
        self.call_off();
        Some(self.work.try_lock().ok()?.close())
    }

    pub fn is_closed(&self) -> bool {
        matches!(*lock(&self.work), Work::Closed)
    }
}

impl Work {
    fn close(&mut self) -> Option<Box<Enqueued>> {
        match std::mem::replace(self, Self::Closed) {
            Self::Enqueued(enqueued) => Some(enqueued),
            Self::NotYet | Self::Closed => None,
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
