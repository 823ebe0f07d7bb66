//! The part of a request that deals with a GPU. It stands between the engine and the request's schedule.

use std::sync::Arc;

use allhands_cuda::{self as cuda, Context, Event, Fence, Gate};
use allhands_schedule::{CallId, Executor, Fault, Progress, Schedule, Slot};
use allhands_settings::Memory;

use super::Trouble;
use super::call::{DeviceCall, memory_of};
use super::fleet::{Fleet, SharedFleet};
use super::meeting::{Meeting, Outcome, Room};
use super::roll_call::Attendance;
use super::site::Site;
use super::staged::{Copies, StagedExecutor};
use crate::diagnosis::{Case, Record};
use crate::engine::Prepared;
use crate::{Error, Operation, trace};

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// Nothing reads or writes the buffers until the default stream has passed the fence.
    Posted {
        fence: Option<Arc<Fence>>,
        attendance: Option<Attendance>,
    },
    Meeting(Box<Meeting>),
    /// The plan is to run once the caller's stream has produced the input.
    AtGate,
    Staging,
    /// The last copies are on their way.
    Landing(Option<Event>),
    /// The team's verdict is on its way.
    Failed,
}

pub(crate) struct DeviceRun {
    fleet: SharedFleet,
    case: Case,
    call: DeviceCall,
    /// Set at init if the first post's name is known by then, so that peers wait for it.
    promise: Option<Attendance>,
    phase: Phase,
    name: u64,
    site: Option<Site>,
    copies: Copies,
    /// Holds the stream that the next or current post is on.
    pub gate: Option<Gate>,
}

impl DeviceRun {
    /// `None` if the buffers are the host's. `first_post` is the id of its record, if that is known.
    pub fn new(
        fleet: impl FnOnce() -> SharedFleet,
        case: &Case,
        prepared: &Prepared,
        operation: &Operation,
        first_post: Option<u64>,
    ) -> Result<Option<Box<Self>>, Error> {
        let Some(call) = DeviceCall::new(&case.job, prepared, operation)? else { return Ok(None) };
        let mut run = Self::on_host(fleet(), case);
        run.promise = first_post.filter(|_| call.has_fast_route()).map(|id| Attendance::new(case, id));
        run.call = call;
        Ok(Some(run))
    }

    /// For a call on host buffers that is posted on a stream.
    pub fn on_host(fleet: SharedFleet, case: &Case) -> Box<Self> {
        let (call, promise, phase, name, site, copies, gate) = Default::default();
        Box::new(Self { fleet, case: case.clone(), call, promise, phase, name, site, copies, gate })
    }

    /// What traces call the transport and the algorithm that are tried first, unless they are the host's.
    pub fn route(&self) -> Option<(&'static str, &'static str)> {
        self.call.verb.map(|_| ("TL_NCCL", "nccl")).or(self.call.kernel.map(|_| ("TL_CUDA", "fused")))
    }

    pub fn memory(&self, slot: Slot) -> Memory {
        memory_of(self.call.starts[slot as usize])
    }

    /// Does all that could wait for a held stream before there is one. Gives the buffers' context.
    pub fn prepare_for_gate(&self) -> Result<Option<Arc<Context>>, Error> {
        let mut fleet = self.fleet.lock();
        let Some(Site { home, .. }) = Site::survey(&mut fleet, &self.call.blocks, 0)? else { return Ok(None) };
        fleet.add_twin(home)?;
        Ok(Some(fleet.workers[home].context().clone()))
    }

    /// Moves a running post out of the caller's context, if that has got a twin since, and before a gate can block it.
    pub fn move_to_twin(&mut self) -> Result<(), Error> {
        let mut fleet = self.fleet.lock();
        let Some(site) = &mut self.site else { return Ok(()) };
        let Some(twin) = fleet.twin_of(site.home).filter(|twin| *twin != site.worker) else { return Ok(()) };
        let old = &mut fleet.workers[std::mem::replace(&mut site.worker, twin)];
        let outcome = old.write_back(self.name).and_then(|()| old.stream().synchronize());
        old.forget(self.name);
        if let Phase::Landing(end) = &mut self.phase {
            end.take().into_iter().for_each(|event| old.recycle(event));
        }
        if outcome.is_err() {
            self.phase = Phase::Failed;
        }
        Ok(outcome?)
    }

    /// Begins a post. This cannot wait for the first turn, when the default stream may hold later work too.
    #[inline(never)]
    pub fn start(&mut self, id: CallId, record: Record) {
        let shared = self.fleet.clone();
        let mut fleet = shared.lock();
        if let Err(error) = self.begin(&mut fleet, id, record) {
            self.fail(&mut fleet, error);
        }
    }

    /// Stands in for [`Schedule::advance`].
    #[inline(never)]
    pub fn advance(
        &mut self,
        schedule: &mut Schedule,
        prepared: &Prepared,
        record: Record,
        host: &mut impl Executor,
    ) -> Result<Progress, Fault> {
        let shared = self.fleet.clone();
        let mut fleet = shared.lock();
        match self.step(&mut fleet, schedule, prepared, record, host) {
            Ok(Progress::Finished) => {
                self.end(&mut fleet);
                Ok(Progress::Finished)
            }
            Ok(progress) => Ok(progress),
            Err(Trouble::Fault(fault)) => Err(fault),
            Err(Trouble::Device(error)) => {
                self.fail(&mut fleet, error);
                Ok(Progress::Blocked)
            }
        }
    }

    /// Ends a post that has failed. On return, this rank's GPU is done with the buffers.
    pub fn abandon(&mut self) {
        let shared = self.fleet.clone();
        self.stop(&mut shared.lock());
        self.end(&mut shared.lock());
    }

    fn step(
        &mut self,
        fleet: &mut Fleet,
        schedule: &mut Schedule,
        prepared: &Prepared,
        record: Record,
        host: &mut impl Executor,
    ) -> Result<Progress, Trouble> {
        let Self { case, call, gate, copies, .. } = self;
        self.phase = match (&mut self.phase, &self.site) {
            (Phase::Posted { fence: Some(fence), .. }, _) if !fence.has_passed()? => return Ok(Progress::Blocked),
            (Phase::Posted { attendance, .. }, Some(site)) => match attendance.take() {
                Some(attendance) => {
                    let mut room = Room { fleet, case, prepared, id: schedule.call(), call, site, gate: gate.as_ref() };
                    Phase::Meeting(Box::new(Meeting::open(&mut room, attendance)))
                }
                None => Phase::AtGate,
            },
            (Phase::Meeting(meeting), Some(site)) => {
                let mut room = Room { fleet, case, prepared, id: schedule.call(), call, site, gate: gate.as_ref() };
                match meeting.advance(&mut room, host.transport())? {
                    Outcome::Blocked => return Ok(Progress::Blocked),
                    Outcome::Moved => return Ok(Progress::Moved),
                    Outcome::Done => return Ok(Progress::Finished),
                    Outcome::FallBack(reason) => trace::fallback(case, prepared, record, &reason),
                }
                fleet.mailbox.close(self.name);
                Phase::AtGate
            }
            (Phase::AtGate, _) if gate.as_ref().map_or(Ok(true), Gate::is_reached)? => Phase::Staging,
            (Phase::Staging, None) => return Ok(schedule.advance(&prepared.plan, host)?),
            (Phase::Staging, Some(site)) => {
                let worker = &mut fleet.workers[site.worker];
                let mut executor = StagedExecutor { host, worker, view: site.view(), copies, error: None };
                let progress = schedule.advance(&prepared.plan, &mut executor);
                match (executor.error, progress) {
                    (Some(error), _) => return Err(error.into()),
                    (None, Ok(Progress::Finished)) => worker.write_back(self.name)?,
                    (None, progress) => return Ok(progress?),
                }
                Phase::Landing(Some(worker.mark()?))
            }
            (Phase::Landing(end), Some(site)) if end.as_ref().map_or(Ok(true), Event::has_passed)? => {
                end.take().into_iter().for_each(|event| fleet.workers[site.worker].recycle(event));
                fleet.usage.staged += 1;
                return Ok(Progress::Finished);
            }
            _ => return Ok(Progress::Blocked),
        };
        Ok(Progress::Moved)
    }

    fn begin(&mut self, fleet: &mut Fleet, id: CallId, record: Record) -> Result<(), cuda::Error> {
        let promise = self.promise.take();
        (self.name, self.phase) = (id.name, Phase::AtGate);
        self.site = Site::survey(fleet, &self.call.blocks, id.name)?;
        let Self { case, call, site: Some(site), gate, .. } = self else { return Ok(()) };
        // A memset or a copy between device buffers returns before it has run. A gate gives an order of its own.
        // Either query also reports a fault in the work that filled the buffers, which a mere lender would miss.
        let home = &fleet.workers[site.home];
        let fence = match gate {
            Some(_) => home.stream().is_idle().map(|_| None)?,
            None => Fence::new(&fleet.fence_events, home.context())?,
        };
        let attendance = call.has_fast_route().then(|| promise.unwrap_or_else(|| Attendance::new(case, record.id)));
        self.phase = Phase::Posted { fence, attendance };
        Ok(())
    }

    fn fail(&mut self, fleet: &mut Fleet, error: cuda::Error) {
        let error = Error::from(match &self.site {
            Some(site) => fleet.workers[site.worker].explain(error),
            None => error,
        });
        self.stop(fleet);
        self.phase = Phase::Failed;
        self.case.conclude(self.case.given_up(error.kind(), &error.to_string()));
    }

    fn stop(&mut self, fleet: &mut Fleet) {
        match (std::mem::take(&mut self.phase), &self.site) {
            (Phase::Meeting(meeting), _) => meeting.abandon(fleet),
            (Phase::Staging | Phase::Landing(_), Some(site)) => {
                fleet.workers[site.worker].forget(self.name);
                let _ = fleet.workers[site.worker].stream().synchronize();
            }
            _ => {}
        }
    }

    fn end(&mut self, fleet: &mut Fleet) {
        self.site.take().into_iter().for_each(|site| fleet.workers[site.worker].forget(self.name));
        fleet.mailbox.close(self.name);
        (self.phase, self.copies, self.gate) = Default::default();
    }
}
