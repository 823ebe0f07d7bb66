//! The part of a request that deals with a GPU. It stands between the request and its schedule.
//!
//! For each post the request calls `start`, and then `advance` until that is finished, or `abandon`. A post waits for
//! the caller's earlier work, negotiates if a fast route may suit it, and otherwise runs the host's plan through pinned
//! memory. When it has ended in any way, this rank's GPU is done with the buffers, and the caller's stream is no longer
//! held.

use std::sync::Arc;

use allhands_control::Record;
use allhands_cuda::{self as cuda, Context, Copies, Event, Fence, Gate, StagedExecutor};
use allhands_schedule::{CallId, Executor, Fault, PointToPoint, Progress};

use super::call::{DeviceCall, memory_of};
use super::call_context::CallContext;
use super::error::PostError;
use super::negotiation::{Negotiation, Outcome};
use super::placement::BufferPlacement;
use super::state::{DeviceState, SharedDeviceState};
use super::status_query::Registration;
use crate::error::Error;
use crate::plan::Steps;
use crate::team::TeamState;
use crate::trace::coll_trace::{self, OnDevice};

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// Nothing reads or writes the buffers until the default stream has passed the fence.
    Posted {
        fence: Option<Arc<Fence>>,
        registration: Option<Registration>,
    },
    Negotiation(Box<Negotiation>),
    /// The plan is to run once the caller's stream has produced the input.
    AtGate,
    Staging,
    /// The last copies are on their way.
    WritingBack(Option<Event>),
    /// The team has been failed, and the request is about to learn of it.
    Failed,
}

pub(crate) struct DeviceRun {
    state: SharedDeviceState,
    team: Arc<TeamState>,
    call: DeviceCall,
    /// Set at init if the first post's name is known by then, so that peers wait for it.
    early_registration: Option<Registration>,
    phase: Phase,
    /// The name of the current post.
    name: u64,
    placement: Option<BufferPlacement>,
    copies: Copies,
    /// Holds the stream that the next or current post is on.
    pub gate: Option<Gate>,
}

impl DeviceRun {
    /// `first_post` is the id of its record, if that is known.
    pub fn new(
        state: SharedDeviceState,
        team: &Arc<TeamState>,
        call: DeviceCall,
        first_post: Option<u64>,
    ) -> Box<Self> {
        let mut run = Self::on_host(state, team);
        run.early_registration = first_post.filter(|_| call.has_fast_route()).map(|id| Registration::new(team, id));
        run.call = call;
        run
    }

    /// For a call on host buffers that is posted on a stream.
    pub fn on_host(state: SharedDeviceState, team: &Arc<TeamState>) -> Box<Self> {
        Box::new(Self {
            state,
            team: team.clone(),
            call: DeviceCall::default(),
            early_registration: None,
            phase: Phase::Idle,
            name: 0,
            placement: None,
            copies: Copies::default(),
            gate: None,
        })
    }

    pub fn describe(&self) -> OnDevice {
        let route = self.call.nccl.map(|_| ("TL_NCCL", "nccl")).or(self.call.kernel.map(|_| ("TL_CUDA", "fused")));
        OnDevice { memory: self.call.starts.map(memory_of), route }
    }

    /// Does all that could wait for a held stream before there is one. Gives the buffers' context.
    pub fn prepare_for_gate(&self) -> Result<Option<Arc<Context>>, Error> {
        let mut state = self.state.lock();
        let Some(BufferPlacement { caller_worker, .. }) = BufferPlacement::find(&mut state, &self.call.blocks, 0)?
        else {
            return Ok(None);
        };
        state.add_private_worker(caller_worker)?;
        Ok(Some(state.workers[caller_worker].context().clone()))
    }

    /// Moves a running post out of the caller's context, before a gate can block that, if the GPU now has a
    /// private one.
    pub fn move_to_private_context(&mut self) -> Result<(), Error> {
        let mut state = self.state.lock();
        let Some(placement) = &mut self.placement else { return Ok(()) };
        let Some(private) =
            state.private_worker(placement.caller_worker).filter(|private| *private != placement.worker)
        else {
            return Ok(());
        };
        let old = &mut state.workers[std::mem::replace(&mut placement.worker, private)];
        let outcome = old.write_back(self.name).and_then(|()| old.stream().synchronize());
        old.forget(self.name);
        if let Phase::WritingBack(end) = &mut self.phase
            && let Some(event) = end.take()
        {
            old.recycle(event);
        }
        if outcome.is_err() {
            self.phase = Phase::Failed;
        }
        Ok(outcome?)
    }

    /// Begins a post. This cannot wait for the first turn, when the default stream may hold later work too.
    #[inline(never)]
    pub fn start(&mut self, id: CallId, record: Record) {
        let shared = self.state.clone();
        let mut state = shared.lock();
        if let Err(error) = self.begin(&mut state, id, record) {
            self.fail(&mut state, error);
        }
    }

    /// Stands in for [`Steps::advance`].
    #[inline(never)]
    pub fn advance(
        &mut self,
        steps: Steps,
        record: Record,
        host: &mut impl Executor<Transport: PointToPoint>,
    ) -> Result<Progress, Fault> {
        let shared = self.state.clone();
        let mut state = shared.lock();
        match self.step(&mut state, steps, record, host) {
            Ok(Progress::Finished) => {
                self.end(&mut state);
                Ok(Progress::Finished)
            }
            Ok(progress) => Ok(progress),
            Err(PostError::Fault(fault)) => Err(fault),
            Err(PostError::Device(error)) => {
                self.fail(&mut state, error);
                Ok(Progress::Blocked)
            }
        }
    }

    pub fn holds_stream(&self) -> bool {
        self.gate.is_some()
    }

    /// Ends a post that has failed. On return, this rank's GPU is done with the buffers.
    pub fn abandon(&mut self) {
        let shared = self.state.clone();
        self.stop(&mut shared.lock());
        self.end(&mut shared.lock());
    }

    fn step(
        &mut self,
        state: &mut DeviceState,
        mut steps: Steps,
        record: Record,
        host: &mut impl Executor<Transport: PointToPoint>,
    ) -> Result<Progress, PostError> {
        let Self { team, call, gate, copies, .. } = self;
        self.phase = match (&mut self.phase, &self.placement) {
            (Phase::Posted { fence: Some(fence), .. }, _) if !fence.has_passed()? => return Ok(Progress::Blocked),
            (Phase::Posted { registration, .. }, Some(placement)) => match (registration.take(), steps) {
                (Some(registration), Steps::Collective(schedule, prepared)) => {
                    let mut cx = CallContext {
                        state,
                        team,
                        prepared,
                        id: schedule.call(),
                        call,
                        placement,
                        gate: gate.as_ref(),
                    };
                    Phase::Negotiation(Box::new(Negotiation::open(&mut cx, registration)))
                }
                _ => Phase::AtGate,
            },
            (Phase::Negotiation(negotiation), Some(placement)) => {
                let Steps::Collective(schedule, prepared) = steps else { unreachable!("only collectives negotiate") };
                let mut cx =
                    CallContext { state, team, prepared, id: schedule.call(), call, placement, gate: gate.as_ref() };
                match negotiation.advance(&mut cx, host.transport())? {
                    Outcome::Blocked => return Ok(Progress::Blocked),
                    Outcome::Moved => return Ok(Progress::Moved),
                    Outcome::Done => return Ok(Progress::Finished),
                    Outcome::FallBack(reason) => coll_trace::fallback(&state.job, team, prepared, record, &reason),
                }
                state.channel.close(self.name);
                Phase::AtGate
            }
            (Phase::AtGate, _) if gate.as_ref().map_or(Ok(true), Gate::is_reached)? => Phase::Staging,
            (Phase::Staging, None) => return Ok(steps.advance(host)?),
            (Phase::Staging, Some(placement)) => {
                let worker = &mut state.workers[placement.worker];
                // A reduction reads everything on the host anyway. Once streams are held, work in the caller's
                // context may be held up, and that is where a transport would do its own.
                let may_expose = !steps.reduces() && gate.is_none() && placement.worker == placement.caller_worker;
                let view = placement.view();
                let mut executor = StagedExecutor { host, worker, view, copies, may_expose, error: None };
                let progress = steps.advance(&mut executor);
                match (executor.error, progress) {
                    (Some(error), _) => return Err(error.into()),
                    (None, Ok(Progress::Finished)) => worker.write_back(self.name)?,
                    (None, progress) => return Ok(progress?),
                }
                Phase::WritingBack(Some(worker.mark()?))
            }
            (Phase::WritingBack(end), Some(placement)) if end.as_ref().map_or(Ok(true), Event::has_passed)? => {
                if let Some(event) = end.take() {
                    state.workers[placement.worker].recycle(event);
                }
                state.usage.staged += 1;
                return Ok(Progress::Finished);
            }
            _ => return Ok(Progress::Blocked),
        };
        Ok(Progress::Moved)
    }

    fn begin(&mut self, state: &mut DeviceState, id: CallId, record: Record) -> Result<(), cuda::Error> {
        let early_registration = self.early_registration.take();
        self.name = id.name;
        self.phase = Phase::AtGate;
        self.placement = BufferPlacement::find(state, &self.call.blocks, id.name)?;
        let Self { team, call, placement: Some(placement), gate, .. } = self else { return Ok(()) };
        // A memset or a copy between device buffers returns before it has run. A gate gives an order of its own.
        // Either query also reports a fault in the work that filled the buffers, which a rank that launches
        // nothing would otherwise miss.
        let caller_worker = &state.workers[placement.caller_worker];
        let fence = match gate {
            Some(_) => caller_worker.stream().is_idle().map(|_| None)?,
            None => Fence::new(&state.fence_events, caller_worker.context())?,
        };
        let registration =
            call.has_fast_route().then(|| early_registration.unwrap_or_else(|| Registration::new(team, record.id)));
        self.phase = Phase::Posted { fence, registration };
        Ok(())
    }

    fn fail(&mut self, state: &mut DeviceState, error: cuda::Error) {
        let error = Error::from(match &self.placement {
            Some(placement) => state.workers[placement.worker].explain(error),
            None => error,
        });
        self.stop(state);
        self.phase = Phase::Failed;
        state.control.abort(&self.team, error.kind(), &error.to_string());
    }

    fn stop(&mut self, state: &mut DeviceState) {
        match (std::mem::take(&mut self.phase), &self.placement) {
            (Phase::Negotiation(negotiation), _) => negotiation.abandon(state),
            (Phase::Staging | Phase::WritingBack(_), Some(placement)) => {
                state.workers[placement.worker].forget(self.name);
                let _ = state.workers[placement.worker].stream().synchronize();
            }
            _ => {}
        }
    }

    fn end(&mut self, state: &mut DeviceState) {
        if let Some(placement) = self.placement.take() {
            state.workers[placement.worker].forget(self.name);
        }
        state.channel.close(self.name);
        self.phase = Phase::Idle;
        self.copies = Copies::default();
        self.gate = None;
    }
}
