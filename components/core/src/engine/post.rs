//! Starts calls under the engine's lock, and runs them there for as long as that pays.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Activity, Engine, Parts};
use crate::error::Error;
use crate::lock::Guard;
use crate::operation::Operation;
use crate::point_to_point::{Receipt, Receive, Send};
use crate::request::{Attempt, FastPost, Repetition, RequestStatus, Stalled, Status, Turn};
use crate::team::TeamState;

/// How often in a row a post on a shared core may yield before it returns. An MPI's own wait loop would waste a time
/// slice at the end.
const YIELDS_IN_POST: u32 = 32;

impl Parts {
    /// Whether nothing runs or sleeps, so that a post need not think of other calls or threads.
    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.sleepers.is_empty()
    }
}

impl Engine {
    /// Starts a request. If its caller will only wait, and nothing else runs, this goes on for as long as that pays:
    /// for a moment if the caller `waits_here`, and otherwise longer, since other loops are slow.
    #[inline(never)]
    pub fn post(request: &RequestStatus<Self>, waits_here: bool) -> Result<(), Error> {
        let engine = &*request.owner;
        let mut guard = engine.parts.lock();
        let parts = guard.as_mut().ok_or_else(Error::closed)?;
        match engine.post_fast(parts, request.index) {
            FastPost::Done => Ok(()),
            so_far => engine.post_and_submit(guard, request.index, None, so_far, waits_here),
        }
    }

    /// The same as a new call, for a caller that waits here. Says whether it is known to be done.
    #[inline(never)]
    pub fn repeat(request: &RequestStatus<Self>, repetition: &Repetition) -> Result<bool, Error> {
        let engine = &*request.owner;
        let mut guard = engine.parts.lock();
        let parts = guard.as_mut().ok_or_else(Error::closed)?;
        let so_far = match parts.is_idle() {
            true => parts.requests.repeat_fast(request.index, repetition, &mut parts.teams, &engine.pacer),
            false => FastPost::Declined,
        };
        if so_far == FastPost::Done {
            return Ok(true);
        }
        engine.post_and_submit(guard, request.index, Some(repetition), so_far, true).map(|()| false)
    }

    /// Starts a collective for a caller that waits here. Unless it is done at once, `handle` takes its request, and must
    /// finalize it when it is dropped.
    #[inline(always)]
    pub fn start_to_wait<Handle>(
        self: &Arc<Self>,
        team: usize,
        operation: &Operation,
        handle: impl FnOnce(Arc<RequestStatus<Self>>) -> Handle,
    ) -> Result<Option<Handle>, Error> {
        let mut guard = self.parts.lock();
        let parts = guard.as_mut().ok_or_else(Error::closed)?;
        let attempt = match parts.is_idle() {
            true => {
                parts.requests.run_without_request(&mut parts.teams, &mut parts.plans, team, operation, &self.pacer)
            }
            false => Attempt::Declined,
        };
        match attempt {
            Attempt::Done => Ok(None),
            Attempt::Declined => self.start_with_request(guard, team, operation, None, handle),
            Attempt::Stalled(stalled) => self.start_with_request(guard, team, operation, Some(stalled), handle),
        }
    }

    #[inline(never)]
    fn start_with_request<Handle>(
        self: &Arc<Self>,
        mut guard: Guard<Option<Parts>>,
        team: usize,
        operation: &Operation,
        stalled: Option<Stalled>,
        handle: impl FnOnce(Arc<RequestStatus<Self>>) -> Handle,
    ) -> Result<Option<Handle>, Error> {
        let parts = guard.as_mut().ok_or_else(Error::closed)?;
        let (index, so_far) = match stalled {
            Some(stalled) => parts.requests.adopt(self, &mut parts.teams, team, operation, stalled)?,
            None => {
                let index = parts.requests.init(self, &mut parts.teams, &mut parts.plans, team, operation)?;
                (index, self.post_fast(parts, index))
            }
        };
        if so_far == FastPost::Done {
            parts.requests.finalize(index, &mut parts.teams);
            return Ok(None);
        }
        // After an error or a panic it is dropped later than the guard, which the next call takes.
        let request = handle(parts.requests.status(index).clone());
        self.post_and_submit(guard, index, None, so_far, true)?;
        Ok(Some(request))
    }

    /// Sends a message without a request if that can be done at once, and says whether it has.
    #[inline]
    pub fn try_send(&self, team: &TeamState, tag: u64, send: Send) -> bool {
        self.parts.lock().as_mut().is_some_and(|parts| parts.requests.try_send(&mut parts.teams, team, tag, send))
    }

    /// Receives a message without a request, if it comes soon. That is tried only while nothing else runs, so that no
    /// other call or thread is kept waiting.
    #[inline]
    pub fn try_receive(&self, team: &TeamState, tag: u64, receive: Receive) -> Option<Receipt> {
        let mut guard = self.parts.lock();
        let Parts { teams, requests, .. } = guard.as_mut().filter(|parts| parts.queue.is_empty())?;
        requests.try_receive(teams, team, tag, receive, |uses_network| self.pacer.patience(uses_network))
    }

    #[inline(always)]
    fn post_fast(&self, parts: &mut Parts, index: usize) -> FastPost {
        if parts.is_idle() {
            parts.requests.post_fast(index, &mut parts.teams, &self.pacer)
        } else {
            FastPost::Declined
        }
    }

    /// Does what the fast post has left undone.
    #[inline(never)]
    fn post_and_submit(
        &self,
        mut guard: Guard<Option<Parts>>,
        index: usize,
        repetition: Option<&Repetition>,
        so_far: FastPost,
        waits_here: bool,
    ) -> Result<(), Error> {
        let Parts { teams, requests, queue, sleepers, handover, .. } = guard.as_mut().ok_or_else(Error::closed)?;
        if so_far == FastPost::Declined {
            requests.start(index, teams, repetition)?;
        }
        let state = requests.state(index);
        let should_linger = state.will_wait && queue.is_empty();
        let patience = match so_far {
            FastPost::Started { patience } => patience,
            _ if should_linger => self.pacer.patience(state.uses_network()),
            _ => 0,
        };
        let turn = queue.submit(index, patience, requests);
        // The turn may have taken news for the sleepers' calls, and a new call needs someone to drive it.
        if sleepers.wake() {
            self.doorbell.ring();
        }
        if let Turn::Finished(callback) = turn {
            drop(guard);
            if let Some(callback) = callback {
                callback.run();
            }
            return Ok(());
        }
        self.is_busy.store(true, Relaxed);
        if !waits_here && handover.note_post() {
            self.unpark_progress_thread();
        }
        // Once the lock is released, the request's callback may run and drop the handle.
        let lingering = (should_linger && !waits_here).then(|| requests.status(index).clone());
        drop(guard);
        if let Some(request) = lingering {
            request.owner.linger(&request);
        }
        Ok(())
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
}
