//! The life of a request: init, post, completion and finalize.

use std::sync::Arc;

use allhands_settings::Level;

use super::progress::Due;
use super::{Engine, Run};
use crate::context::Shared;

use crate::request::{DONE, READY, RUNNING, Ticket};
use crate::{Error, ErrorKind, Hooks, Operation, trace};

/// Idle runs give their scratch back once they hold this much together.
const MAX_IDLE_SCRATCH: usize = 64 << 20;

impl Engine {
    #[inline(always)]
    pub fn init(&mut self, shared: &Arc<Shared>, team: usize, operation: &Operation) -> Result<Arc<Ticket>, Error> {
        let index = match self.load(shared, team, operation) {
            Ok(index) => index,
            Err(reason) => return Err(self.decline(team, operation, reason)),
        };
        let (run, state) = (&mut self.runs[index], &mut self.teams[team]);
        (run.team, run.identity) = (team, state.identify(operation, &run.prepared));
        run.ticket.set(READY);
        state.users += 1;
        if operation.may_be_on_device && allhands_cuda::is_loaded() {
            self.attach_device(index, operation)?;
        }
        let (run, state) = (&self.runs[index], &self.teams[team]);
        state.record_init(&run.identity, &run.prepared);
        if !state.is_internal {
            self.tally.served[operation.collective as usize] += 1;
            if self.job.log.traces(Level::Info) {
                trace::init(&state.case, operation, &run.prepared, &run.ticket, run.device.as_deref());
            }
        }
        Ok(run.ticket.clone())
    }

    /// Counts and traces a call that is not served.
    #[cold]
    pub fn decline(&mut self, team: usize, operation: &Operation, reason: Error) -> Error {
        self.tally.declined[operation.collective as usize] += 1;
        trace::declined(&self.teams[team].case, operation, &reason);
        if reason.kind() == ErrorKind::OutOfMemory {
            self.give_up(team, &reason);
        }
        reason
    }

    pub fn set_hooks(&mut self, index: usize, hooks: Box<dyn Hooks>) {
        self.runs[index].hooks = Some(hooks);
    }

    /// Starts a run, which only the caller moves until it [`enqueue`](Self::enqueue)s it.
    #[inline]
    pub fn start(&mut self, index: usize) -> Result<(), Error> {
        let run = &mut self.runs[index];
        if run.ticket.code() == RUNNING {
            return Err(Error::invalid("the request is still running"));
        }
        let team = run.team;
        self.check_team(team)?;
        let (run, state) = (&mut self.runs[index], &mut self.teams[team]);
        if let Some(Err(error)) = run.hooks.as_mut().map(|hooks| hooks.before_start()) {
            self.give_up(team, &error);
            return Err(error);
        }
        let (call, record) = state.name_post(&mut run.identity, &run.prepared);
        run.record = record;
        run.schedule.arm(&run.prepared.plan, run.buffers);
        run.schedule.start(&run.prepared.plan, call);
        if let Some(device) = &mut run.device {
            device.start(call, record);
        }
        state.record_post(record);
        run.ticket.set(RUNNING);
        if let Some(recorder) = self.recorder.as_mut().filter(|_| !state.is_internal) {
            recorder.post(index, run, state.case.log.key, call.name);
        }
        if self.job.log.traces(Level::Debug) && !state.is_internal {
            trace::step("post", &state.case, record, &run.ticket);
        }
        Ok(())
    }

    /// Ends a post whose schedule has finished.
    #[inline(always)]
    pub(super) fn complete(&mut self, index: usize) -> Option<Due> {
        let run = &mut self.runs[index];

        match run.hooks.as_mut().map(|hooks| hooks.after_finish()) {
            Some(Err(error)) => self.complete_with(index, error),
            _ => self.conclude(index, DONE),
        }
    }

    #[cold]
    pub(super) fn complete_with(&mut self, index: usize, error: Error) -> Option<Due> {
        self.announce_failure(self.runs[index].team, &error);
        let code = error.kind().status_code();
        self.runs[index].error = Some(error);
        self.conclude(index, code)
    }

    /// The status comes last, as another thread may act on it at once.
    #[inline(always)]
    fn conclude(&mut self, index: usize, code: i32) -> Option<Due> {
        if let Some(recorder) = &mut self.recorder {
            recorder.complete(index, code);
        }
        let run = &self.runs[index];
        run.ticket.set(code);
        run.callback.map(|callback| Due { callback, code })
    }

    #[inline(always)]
    fn check_team(&mut self, team: usize) -> Result<(), Error> {
        let Some(verdict) = self.teams[team].case.log.verdict.get() else { return Ok(()) };
        let verdict = verdict.clone();
        self.announce_failure(team, &verdict);
        Err(verdict)
    }

    pub fn error(&self, index: usize) -> Option<Error> {
        self.runs[index].error.clone()
    }

    #[inline]
    pub fn finalize(&mut self, index: usize) {
        if self.runs[index].ticket.code() == RUNNING {
            self.withdraw(index);
        }
        let run = &mut self.runs[index];
        if self.job.log.traces(Level::Debug) && !self.teams[run.team].is_internal {
            trace::step("finalize", &self.teams[run.team].case, run.record, &run.ticket);
        }
        run.unload();
        let team = run.team;
        self.shelve(index);
        self.leave_team(team);
    }

    #[inline(always)]
    fn load(&mut self, shared: &Arc<Shared>, team: usize, operation: &Operation) -> Result<usize, Error> {
        let (of_team, of_subset);
        of_team = &self.teams[team].case.team;
        let layout = match operation.subset {
            None => of_team,
            Some(subset) => {
                of_subset = self.layouts.of_subset(&self.job, of_team, subset)?;
                &of_subset
            }
        };
        let prepared = self.plans.prepare(&self.job, layout, operation)?;
        let index = self.idle.pop().unwrap_or_else(|| {
            self.runs.push(Run::new(Ticket::new(shared.clone(), self.runs.len()), prepared.clone()));
            self.runs.len() - 1
        });
        self.idle_scratch_bytes -= self.runs[index].scratch.len();
        if let Err(error) = self.runs[index].load(prepared, operation) {
            self.shelve(index);
            return Err(error);
        }
        Ok(index)
    }

    #[inline]
    fn shelve(&mut self, index: usize) {
        let scratch = &mut self.runs[index].scratch;
        if self.idle_scratch_bytes + scratch.len() > MAX_IDLE_SCRATCH {
            *scratch = Vec::new();
        }
        self.idle_scratch_bytes += scratch.len();
        self.idle.push(index);
    }

    /// Stops a run whose request is dropped too early. The other ranks would wait for it for ever.
    #[cold]
    fn withdraw(&mut self, index: usize) {
        self.running.retain(|running| *running != index);
        self.runs[index].abandon(&mut self.router);
        if let Some(recorder) = &mut self.recorder {
            recorder.complete(index, ErrorKind::Aborted.status_code());
        }
        self.give_up(
            self.runs[index].team,
            &Error::new(ErrorKind::Aborted, "it dropped a request that was still running"),
        );
    }

    #[cold]
    fn give_up(&mut self, team: usize, cause: &Error) {
        let state = &self.teams[team];
        if !state.is_internal {
            state.case.conclude(state.case.given_up(cause.kind(), &cause.to_string()));
        }
    }

    #[cold]
    pub(super) fn announce_failure(&mut self, team: usize, error: &Error) {
        let state = &mut self.teams[team];
        if !std::mem::replace(&mut state.has_announced_failure, true)
            && !state.is_internal
            && error.kind() != ErrorKind::Closed
        {
            self.job.on_failure.into_iter().for_each(|announce| announce(error, &self.job.settings));
        }
    }
}
