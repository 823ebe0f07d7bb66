//! Puts the parts that change as a context works under one lock, and takes that lock for a post and for progress.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use allhands_tl::Router;

use crate::control::Control;
use crate::error::Error;
use crate::job::Job;
use crate::lock::Lock;
use crate::plan::PlanCache;
use crate::progress::{NETWORK_POLL_WEIGHT, POLLS_BEFORE_YIELD, Pacer, Pass, Queue};
use crate::request::{PendingCallback, RequestStatus, Requests, Status, Turn};
use crate::team::{Registry, TeamTable};

/// How often in a row a post on a shared core may yield before it returns. An MPI's own wait loop would waste a time
/// slice at the end.
const YIELDS_IN_POST: u32 = 32;

/// What a context shares with its teams and requests, which may outlive it.
pub(crate) struct Engine {
    pub control: Control,
    /// Whether any request is running. Without one, progress is a load and a branch.
    is_busy: AtomicBool,
    pacer: Pacer,
    /// What a fruitless pass costs, in looks at shared memory.
    poll_weight: u32,
    /// Gone once the context is closed.
    parts: Lock<Option<Parts>>,
}

pub(crate) struct Parts {
    pub teams: TeamTable,
    pub plans: PlanCache,
    pub requests: Requests<Engine>,
    pub queue: Queue,
}

/// What one call of progress came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Moved,
    Idle,
    /// Nothing moved, and the core was offered to others.
    Yielded,
}

impl Engine {
    /// # Safety
    /// Unless `is_threaded`, only one thread at a time may use the engine.
    pub unsafe fn new(
        job: &Arc<Job>,
        control: Control,
        registry: Arc<Registry>,
        router: Router,
        is_threaded: bool,
    ) -> Self {
        let parts = Parts {
            teams: TeamTable::new(job.clone(), registry.clone()),
            plans: PlanCache::default(),
            requests: Requests::new(job.clone(), control.clone(), router),
            queue: Queue::new(control.clone(), registry, job.settings.timeout),
        };
        Self {
            control,
            is_busy: AtomicBool::new(false),
            pacer: Pacer::new(job.oversubscription > 1.0),
            poll_weight: if job.network.is_some() { NETWORK_POLL_WEIGHT } else { 1 },
            // SAFETY: the caller's promise is the one that the lock needs.
            parts: unsafe { Lock::new(Some(parts), is_threaded) },
        }
    }

    /// Runs `work` under the lock, unless the context is closed.
    #[inline(always)]
    pub fn with<T>(&self, work: impl FnOnce(&mut Parts) -> T) -> Result<T, Error> {
        match &mut *self.parts.lock() {
            Some(parts) => Ok(work(parts)),
            None => Err(Error::closed()),
        }
    }

    /// Starts a request. If its caller will only wait, and nothing else runs, this goes on for as long as that pays.
    #[inline]
    pub fn post(request: &Arc<RequestStatus<Self>>) -> Result<(), Error> {
        let engine = &*request.owner;
        let mut guard = engine.parts.lock();
        let Parts { teams, requests, queue, .. } = guard.as_mut().ok_or_else(Error::closed)?;
        requests.start(request.index, teams)?;
        let state = requests.state(request.index);
        let should_linger = state.will_wait && queue.is_empty();
        let patience = match should_linger && !engine.pacer.shares_core() {
            true if state.prepared.uses_network => POLLS_BEFORE_YIELD / NETWORK_POLL_WEIGHT,
            true => POLLS_BEFORE_YIELD,
            false => 0,
        };
        if let Turn::Finished(callback) = queue.submit(request.index, patience, requests) {
            drop(guard);
            if let Some(callback) = callback {
                callback.run();
            }
            return Ok(());
        }
        engine.is_busy.store(true, Relaxed);
        // Once the lock is released, the request's callback may run and drop the handle.
        let lingering = should_linger.then(|| request.clone());
        drop(guard);
        if let Some(request) = lingering {
            request.owner.linger(&request);
        }
        Ok(())
    }

    /// Stops the request if it is running, and frees it. On return nothing uses its buffers.
    #[inline]
    pub fn finalize(&self, index: usize) {
        let mut guard = self.parts.lock();
        let Some(Parts { teams, requests, queue, .. }) = &mut *guard else { return };
        if !requests.is_running(index) {
            return requests.finalize(index, teams);
        }
        queue.remove(index);
        requests.withdraw(index);
        self.is_busy.store(!queue.is_empty(), Relaxed);
        drop(guard);
        self.finalize_when_drained(index);
    }

    #[inline]
    pub fn progress(&self) -> Activity {
        if self.is_busy.load(Relaxed) { self.progress_when_busy() } else { Activity::Idle }
    }

    /// Fails all requests and takes the parts away, so that every later call finds the context closed. Whoever finds
    /// that may free a request's buffers, so the lock is held until nothing uses them.
    pub fn close(&self, pass: &mut Pass) -> Option<Parts> {
        let mut guard = self.parts.lock();
        let mut parts = guard.take()?;
        self.is_busy.store(false, Relaxed);
        parts.queue.fail_all(&mut parts.requests, pass);
        Some(parts)
    }

    /// A network may take time to give the buffers back, and other threads go on meanwhile.
    #[cold]
    fn finalize_when_drained(&self, index: usize) {
        let attempt =
            |Parts { teams, requests, .. }: &mut Parts| requests.drain(index).then(|| requests.finalize(index, teams));
        while let Ok(None) = self.with(attempt) {
            std::thread::yield_now();
        }
    }

    #[inline(never)]
    fn linger(&self, request: &RequestStatus<Self>) {
        let mut yields = 0;
        while request.get() == Status::Running && yields < if self.pacer.shares_core() { YIELDS_IN_POST } else { 1 } {
            match self.progress_when_busy() {
                Activity::Moved => yields = 0,
                Activity::Idle => {}
                Activity::Yielded => yields += 1,
            }
        }
    }

    /// After a yield it looks again, since the caller's own loop may yield too before it asks.
    #[inline(never)]
    fn progress_when_busy(&self) -> Activity {
        if !self.pass() {
            if !self.pacer.note_idle(self.poll_weight) {
                return Activity::Idle;
            }
            if !self.pass() {
                return Activity::Yielded;
            }
        }
        self.pacer.note_progress();
        Activity::Moved
    }

    /// Says whether anything moved. It does nothing while another thread has the lock.
    fn pass(&self) -> bool {
        let mut pass = Pass::default();
        if let Some(Some(Parts { requests, queue, .. })) = self.parts.try_lock().as_deref_mut() {
            queue.pass(requests, &mut pass);
            self.is_busy.store(!queue.is_empty(), Relaxed);
        }
        pass.callbacks.drain(..).for_each(PendingCallback::run);
        pass.has_moved
    }
}
