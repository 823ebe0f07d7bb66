//! Puts the parts that change as a context works under one lock, and takes that lock for a post and for progress.

mod post;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use allhands_settings::TransportName;
use allhands_tl::{Doorbell, Router};

use crate::control::Control;
use crate::error::{Error, ErrorKind};
use crate::job::Job;
use crate::lock::{Guard, Lock};
use crate::pacer::{NETWORK_POLL_WEIGHT, Pacer};
use crate::plan::PlanCache;
use crate::progress::{Handover, Pass, Queue, Sleepers};
use crate::request::{Driver, PendingCallback, RequestStatus, Requests, Status, Turn};
use crate::team::{Registry, TeamTable};

/// What a context shares with its teams and requests, which may outlive it.
pub(crate) struct Engine {
    pub control: Control,
    /// Whether any request is running. Without one, progress is a load and a branch.
    is_busy: AtomicBool,
    /// Counts the callers' passes. It is updated without an exchange, since only a change matters.
    caller_polls: AtomicU32,
    pub pacer: Pacer,
    pub doorbell: Arc<Doorbell>,
    /// Set at set-up, if there is one.
    pub progress_thread: OnceLock<Thread>,
    /// What a fruitless pass costs, in looks at shared memory.
    poll_weight: u32,
    /// Whether our own TCP connects the nodes, whose news ends a sleep.
    uses_tcp: bool,
    /// Gone once the context is closed.
    parts: Lock<Option<Parts>>,
}

pub(crate) struct Parts {
    pub teams: TeamTable,
    pub plans: PlanCache,
    pub requests: Requests<Engine>,
    pub queue: Queue,
    pub sleepers: Sleepers,
    pub handover: Handover,
}

/// What one call of progress came to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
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
        let doorbell = router.link().doorbell();
        let parts = Parts {
            teams: TeamTable::new(job.clone(), registry.clone()),
            plans: PlanCache::default(),
            requests: Requests::new(job.clone(), control.clone(), router),
            queue: Queue::new(control.clone(), registry, job.settings.timeout),
            sleepers: Sleepers::default(),
            handover: Handover::default(),
        };
        Self {
            control,
            is_busy: AtomicBool::new(false),
            caller_polls: AtomicU32::new(0),
            doorbell,
            progress_thread: OnceLock::new(),
            pacer: Pacer::new(job.oversubscription > 1.0),
            poll_weight: if job.network.is_some() { NETWORK_POLL_WEIGHT } else { 1 },
            uses_tcp: job.network == Some(TransportName::Tcp),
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

    #[cold]
    pub fn withdraw_receive(&self, index: usize) {
        let mut guard = self.parts.lock();
        let Some(Parts { requests, queue, .. }) = &mut *guard else { return };
        if !requests.only_awaits_match(index) {
            return;
        }
        let error = Error::new(ErrorKind::Aborted, "the receive was withdrawn");
        let Turn::Finished(callback) = requests.fail(index, error) else { return };
        queue.remove(index);
        self.is_busy.store(!queue.is_empty(), Relaxed);
        drop(guard);
        callback.into_iter().for_each(PendingCallback::run);
    }

    #[inline]
    pub fn progress(&self) {
        if self.is_busy() {
            self.progress_when_busy();
        }
    }

    /// Makes progress until the request has stopped running, and never sleeps. `when_idle` gets the count of the polls
    /// since anything moved.
    #[inline]
    pub fn poll_until_done(&self, request: &RequestStatus<Self>, mut when_idle: impl FnMut(u32)) {
        let mut idle_polls = 0u32;
        while request.get() == Status::Running {
            if self.progress_when_busy() == Activity::Moved {
                idle_polls = 0;
            } else {
                idle_polls = idle_polls.wrapping_add(1);
                when_idle(idle_polls);
            }
        }
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    /// It never waits for the lock, since a poll may come from a call that is made under it.
    pub fn lets_polls_sleep(&self) -> bool {
        let asks_for_it = |parts: &Parts| parts.queue.lets_polls_sleep(&parts.requests);
        self.uses_tcp && self.parts.try_lock().is_some_and(|guard| guard.as_ref().is_some_and(asks_for_it))
    }

    pub fn caller_polls(&self) -> u32 {
        self.caller_polls.load(Relaxed)
    }

    /// Keeps the progress thread from taking over.
    #[inline]
    pub fn count_poll(&self) {
        self.caller_polls.store(self.caller_polls().wrapping_add(1), Relaxed);
    }

    pub fn unpark_progress_thread(&self) {
        if let Some(thread) = self.progress_thread.get() {
            thread.unpark();
        }
    }

    /// Says whether anything moved. It does nothing while another thread has the lock.
    pub fn pass(&self, driver: Driver) -> bool {
        self.parts.try_lock().is_some_and(|guard| self.pass_under(guard, driver))
    }

    /// The same, but it waits for the lock if it `is_certain`, and leaves the callbacks in `pass`.
    pub fn pass_without_callbacks(&self, driver: Driver, is_certain: bool, pass: &mut Pass) {
        if let Some(guard) = if is_certain { Some(self.parts.lock()) } else { self.parts.try_lock() } {
            self.move_requests(guard, driver, pass);
        }
    }

    /// Fails all requests and takes the parts away, so that every later call finds the context closed. Whoever finds
    /// that may free a request's buffers, so the lock is held until nothing uses them.
    pub fn close(&self, pass: &mut Pass) -> Option<Parts> {
        let mut guard = self.parts.lock();
        let mut parts = guard.take()?;
        self.is_busy.store(false, Relaxed);
        parts.queue.fail_all(&mut parts.requests, pass);
        if parts.sleepers.wake() {
            self.doorbell.ring();
        }
        Some(parts)
    }

    /// A network may take time to give the buffers back, and other threads go on meanwhile.
    #[cold]
    fn finalize_when_drained(&self, index: usize) {
        let attempt =
            |Parts { teams, requests, .. }: &mut Parts| requests.drain(index).then(|| requests.finalize(index, teams));
        while let Ok(None) = self.with(attempt) {
            // An earlier call may be holding the CUDA stream that it is on.
            self.pass(Driver::Caller);
            std::thread::yield_now();
        }
    }

    /// After a yield it looks again, since the caller's own loop may yield too before it asks.
    #[inline(never)]
    fn progress_when_busy(&self) -> Activity {
        if !self.pass(Driver::Caller) {
            if !self.pacer.note_idle(self.poll_weight) {
                return Activity::Idle;
            }
            if !self.pass(Driver::Caller) {
                return Activity::Yielded;
            }
        }
        self.pacer.note_progress();
        Activity::Moved
    }

    #[inline(never)]
    fn pass_under(&self, guard: Guard<Option<Parts>>, driver: Driver) -> bool {
        let mut pass = Pass::default();
        self.move_requests(guard, driver, &mut pass);
        pass.callbacks.drain(..).for_each(PendingCallback::run);
        pass.has_moved
    }

    #[inline(always)]
    fn move_requests(&self, mut guard: Guard<Option<Parts>>, driver: Driver, pass: &mut Pass) {
        let Some(Parts { requests, queue, sleepers, .. }) = &mut *guard else { return };
        if driver == Driver::Caller {
            self.count_poll();
        }
        requests.driver = driver;
        queue.pass(requests, pass);
        requests.driver = Driver::Caller;
        self.is_busy.store(!queue.is_empty(), Relaxed);
        if (pass.has_moved || queue.is_empty()) && sleepers.wake() {
            self.doorbell.ring();
        }
    }
}
