//! The part of a request that deals with a GPU. It stands between the request and its schedule.
//!
//! For each post the request calls `start`, and then `advance` until that is finished, or `drain` until that is true.
//! Either way, no GPU touches the buffers any more, and the caller's stream is no longer held.
//!
//! A post on a stream only waits for what its thread has enqueued. A plain post waits for the default stream, negotiates
//! if a GPU could do the work, and otherwise is staged.

use std::sync::Arc;

use allhands_control::{Participation, Record};
use allhands_cuda::{self as cuda, Context, Fence, Ticket};
use allhands_schedule::{Executor, Fault, PointToPoint, Progress, Rank, Transport};

use super::ability::has_route_dependent_bits;
use super::call::{DeviceCall, memory_of};
use super::call_context::CallContext;
use super::enqueued::Enqueued;
use super::error::PostError;
use super::handoff::{Agreement, Handoff};
use super::negotiation::{Negotiation, Outcome};
use super::placement::BufferPlacement;
use super::plain_routes::PlainRoute;
use super::route::{Route, RouteCall, UndecidedPost, Way};
use super::staging::Staging;
use super::state::{DeviceState, SharedDeviceState};
use super::status_query::{Departures, Patience, Registration};
use super::stream_post::{Course, StreamPost};
use crate::error::Error;
use crate::plan::{Post, Prepared, Steps};
use crate::team::TeamState;
use crate::trace::coll_trace::{self, OnDevice};

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// Nothing reads or writes the buffers until the default stream has passed the fence.
    Posted(Option<Arc<Fence>>),
    Negotiation(Box<Negotiation>),
    /// The thread that has posted on a stream has yet to enqueue the work.
    AwaitingThread,
    /// The route's earlier calls have yet to be enqueued.
    Joining(Ticket),
    Enqueued(Box<Enqueued>),
    /// The buffers are the host's, and so is the plan.
    OnHost,
    Staging(Box<Staging>),
    /// The post has failed, and a peer may still be running a kernel on its buffers.
    Leaving(Box<Departures>),
}

/// What a run knows about the current post.
struct Current {
    post: Post,
    /// Set while peers are to wait for this rank.
    registration: Option<Registration>,
    patience: Patience,
    /// Set for a plain post with buffers on a GPU.
    placement: Option<BufferPlacement>,
    /// Whether it is a plain post for which a fast route was left.
    may_be_fast: bool,
    /// Set for a post on a stream.
    handoff: Option<Arc<Handoff>>,
    /// Set for a plain post that may have to join a route.
    route: Option<(Arc<Route>, Way, UndecidedPost)>,
    /// The team has been failed, and the request is about to learn of it.
    has_failed: bool,
    _counted: [Option<Arc<()>>; 2],
}

pub(crate) struct DeviceRun {
    state: SharedDeviceState,
    team: Arc<TeamState>,
    call: DeviceCall,
    /// For the next post, if its id is known, so that peers wait for it.
    early_registration: Option<Registration>,
    /// Set if the next post is on a stream.
    next_on_stream: Option<(Arc<Handoff>, Course)>,
    has_been_on_stream: bool,
    phase: Phase,
    current: Option<Current>,
}

impl DeviceRun {
    /// `next_post` is the id of that post's record, if it is known.
    pub fn new(state: SharedDeviceState, team: &Arc<TeamState>, call: DeviceCall, next_post: Option<u64>) -> Box<Self> {
        Box::new(Self {
            state,
            team: team.clone(),
            call,
            early_registration: next_post.map(|id| Registration::new(team, id)),
            next_on_stream: None,
            has_been_on_stream: false,
            phase: Phase::Idle,
            current: None,
        })
    }

    pub fn describe(&self, prepared: &Prepared) -> OnDevice {
        let algorithm_of = |route| match route {
            PlainRoute::Nccl => "nccl",
            PlainRoute::Kernels if prepared.uses_network => "split_rail",
            PlainRoute::Kernels => "fused",
        };
        let route = self.state.lock().verdicts.route_for(&prepared.layout, self.call.routes);
        OnDevice {
            memory: self.call.starts.map(memory_of),
            route: route.map(|route| (route.transport(), algorithm_of(route))),
        }
    }

    /// The context of its buffers, if they are on a GPU.
    pub fn home(&self) -> Option<Arc<Context>> {
        Context::of(&self.call.starts[0].or(self.call.starts[1])?).ok()
    }

    /// Makes the next post one on a stream, and gives what its thread must then do.
    pub fn prepare_for_stream(
        &mut self,
        prepared: Option<&Prepared>,
        channel: u64,
        is_captured: bool,
    ) -> Result<StreamPost, Error> {
        // What the init has found out is out of date only for a later post.
        if std::mem::replace(&mut self.has_been_on_stream, true) || !self.call.is_within_its_allocations() {
            BufferPlacement::check(self.call.blocks(prepared))?;
        }
        let state = self.state.lock();
        let course = Course::of(&state, &self.team, prepared, channel, is_captured);
        if is_captured {
            course.check_capture(prepared, self.call.starts)?;
        }
        let handoff = Handoff::new();
        self.next_on_stream = Some((handoff.clone(), course.clone()));
        Ok(StreamPost {
            devices: self.state.clone(),
            team: self.team.clone(),
            starts: self.call.starts,
            course,
            handoff,
        })
    }

    /// For a post on a stream that has not begun after all.
    pub fn forget_stream(&mut self) {
        self.next_on_stream = None;
    }

    /// Moves a running plain post out of the caller's context, before a held stream can block that.
    pub fn move_to_private_context(&mut self) -> Result<(), Error> {
        let Some(Current { placement: Some(placement), post, has_failed, .. }) = &mut self.current else {
            return Ok(());
        };
        if placement.needs_private_worker {
            return Ok(());
        }
        let mut state = self.state.lock();
        let private = state.worker_before_streams(placement.caller_worker)?;
        if private == placement.worker {
            return Ok(());
        }
        let old = &mut state.workers[std::mem::replace(&mut placement.worker, private)];
        let outcome = old.write_back(post.id.name).and_then(|()| old.stream().synchronize());
        old.forget(post.id.name);
        *has_failed |= outcome.is_err();
        Ok(outcome?)
    }

    /// Begins a post. This cannot wait for the first turn, when the default stream may hold later work too.
    #[inline(never)]
    pub fn start(&mut self, post: Post) {
        let shared = self.state.clone();
        let mut state = shared.lock();
        if let Err(error) = self.begin(&mut state, post) {
            self.fail(&mut state, error);
        }
    }

    /// Stands in for [`Steps::advance`].
    #[inline(never)]
    pub fn advance(
        &mut self,
        steps: Steps,
        host: &mut impl Executor<Transport: PointToPoint>,
    ) -> Result<Progress, Fault> {
        if matches!(&self.phase, Phase::Enqueued(enqueued) if enqueued.only_waits()) {
            return Ok(Progress::Blocked);
        }
        let shared = self.state.clone();
        let mut state = shared.lock();
        match self.step(&mut state, steps, host) {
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

    pub fn is_on_stream(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.handoff.is_some())
    }

    /// Whether the post is on a stream, and that has gone past it.
    pub fn has_left_stream(&mut self) -> bool {
        let Some(Current { handoff: Some(handoff), .. }) = &self.current else { return false };
        if matches!(self.phase, Phase::AwaitingThread)
            && let Some(enqueued) = handoff.take()
        {
            self.phase = Phase::Enqueued(enqueued);
        }
        matches!(&self.phase, Phase::Enqueued(enqueued) if enqueued.has_left_stream())
    }

    /// Whether the schedule may be running another plan than the call's.
    pub fn may_run_other_plan(&self) -> bool {
        match &self.phase {
            Phase::Enqueued(enqueued) => enqueued.on_route.is_some(),
            phase => matches!(phase, Phase::Negotiation(_)),
        }
    }

    /// The ranks that it waits for, unless the schedule knows that.
    pub fn awaited(&self) -> Option<Vec<Rank>> {
        let members = self.current.as_ref()?.post.prepared.as_ref()?.layout.members();
        match &self.phase {
            Phase::Negotiation(negotiation) => (!negotiation.is_exchanging()).then(|| negotiation.pending(members)),
            Phase::Enqueued(enqueued) if !enqueued.remainder.host.is_running() => Some(enqueued.awaited()),
            Phase::Enqueued(_) | Phase::OnHost | Phase::Staging(_) => None,
            Phase::Idle | Phase::Posted(_) | Phase::AwaitingThread | Phase::Joining(_) | Phase::Leaving(_) => {
                Some(Vec::new())
            }
        }
    }

    /// Ends a post that has failed, once the transport is done with it. Says whether its buffers are free.
    pub fn drain(&mut self, transport: &mut dyn Transport) -> bool {
        let shared = self.state.clone();
        let state = &mut shared.lock();
        let Some(current) = &mut self.current else { return true };
        if let Some(handoff) = &current.handoff {
            match handoff.close() {
                Some(Some(enqueued)) => self.phase = Phase::Enqueued(enqueued),
                Some(None) => {}
                None => return false,
            }
        }
        let may_be_copying = match &self.phase {
            Phase::Negotiation(negotiation) => negotiation.is_exchanging(),
            phase => matches!(phase, Phase::Staging(_)),
        };
        if let Some(placement) = current.placement.as_ref().filter(|_| may_be_copying) {
            state.workers[placement.worker].forget(current.post.id.name);
            let _ = state.workers[placement.worker].stream().synchronize();
        }
        self.phase = match (std::mem::take(&mut self.phase), &current.post.prepared) {
            (Phase::Negotiation(negotiation), Some(prepared)) => {
                let may_be_in_use =
                    current.may_be_fast && self.call.routes.kernel.is_some() && negotiation.has_offered();
                if !negotiation.has_said_ready() {
                    state.plain_windows.give_back(current.post.id.name);
                }
                negotiation.abandon(&mut current.call_context(state, &self.team, &self.call), transport);
                let may_use = |rank: &Rank| may_be_in_use && *rank != state.job.rank && !state.job.is_remote(*rank);
                let peers = prepared.layout.members().iter().copied().filter(may_use);
                Phase::Leaving(Box::new(Departures::new((self.team.key, current.post.record.id), peers.collect())))
            }
            (Phase::Staging(_), _) => Phase::Idle,
            (phase, _) => phase,
        };
        current.registration = None;
        let is_drained = match &mut self.phase {
            Phase::Enqueued(enqueued) => enqueued.drain(),
            Phase::Leaving(departures) => departures.are_complete(&state.control),
            _ => true,
        };
        if is_drained {
            if matches!(&self.phase, Phase::Leaving(departures) if !departures.have_all_left()) {
                state.plain_windows.retire(current.post.id.name);
            }
            self.end(state);
        }
        is_drained
    }

    fn step(
        &mut self,
        state: &mut DeviceState,
        mut steps: Steps,
        host: &mut impl Executor<Transport: PointToPoint>,
    ) -> Result<Progress, PostError> {
        let Self { team, call, current: Some(current @ Current { has_failed: false, .. }), .. } = self else {
            return Ok(Progress::Blocked);
        };
        if !current.placement.as_mut().map_or(Ok(true), |placement| placement.has_worker(state))? {
            return Ok(Progress::Blocked);
        }
        self.phase = match &mut self.phase {
            Phase::Posted(Some(fence)) if !fence.has_passed()? => return Ok(Progress::Blocked),
            Phase::Posted(_) if current.registration.is_none() => current.fall_back(state, call, &mut steps)?,
            Phase::Posted(_) => {
                let record = current.post.record.id;
                Phase::Negotiation(Box::new(Negotiation::open(&mut current.call_context(state, team, call), record)))
            }
            Phase::Negotiation(negotiation) => {
                let next = match negotiation.advance(&mut current.call_context(state, team, call), &mut steps, host)? {
                    Outcome::Blocked => return Ok(Progress::Blocked),
                    Outcome::Moved => return Ok(Progress::Moved),
                    Outcome::Done => return Ok(Progress::Finished),
                    Outcome::SetUpRoute => current.set_up_route(),
                    Outcome::Join(ticket) if current.route.is_some() => current.join(ticket),
                    Outcome::Join(_) => return Err(cuda::Error::Invalid(OUT_OF_ORDER.into()).into()),
                    Outcome::FallBack(reason) => {
                        if current.may_be_fast {
                            coll_trace::fallback(&state.job, team, current.prepared(), current.post.record, &reason);
                        }
                        current.fall_back(state, call, &mut steps)?
                    }
                };
                state.channel.close(current.post.id.name);
                state.plain_windows.give_back(current.post.id.name);
                next
            }
            Phase::AwaitingThread => match current.handoff.as_ref().and_then(|handoff| handoff.take()) {
                Some(enqueued) => Phase::Enqueued(enqueued),
                None => return Ok(Progress::Blocked),
            },
            Phase::Joining(ticket) => {
                let (route, way, _) = current.route.as_ref().expect("it joins its team's route");
                let route_call = RouteCall { post: &current.post, way: *way, starts: call.starts, pools: &state.pools };
                let mut enqueued = Box::new(Enqueued::on_route(route, *way, None));
                // SAFETY: the request runs until the work is done or drained.
                let outcome = unsafe { route.join(&route_call, *ticket, &mut enqueued.remainder) };
                if outcome == Ok(false) {
                    return Ok(Progress::Blocked);
                }
                current.route = None;
                self.phase = Phase::Enqueued(enqueued);
                return Ok(outcome.map(|_| Progress::Moved)?);
            }
            Phase::Enqueued(enqueued) => {
                let progress = enqueued.advance(steps, host)?;
                if progress == Progress::Finished {
                    state.usage.count(enqueued.on_route.as_ref().map(|(_, way)| *way), call.starts != [None; 2]);
                }
                return Ok(progress);
            }
            Phase::OnHost => return Ok(steps.advance(host)?),
            Phase::Staging(staging) => {
                let placement = current.placement.as_ref().expect("only buffers on a GPU are staged");
                let progress = staging.advance(state, placement, steps, host)?;
                state.usage.staged += u64::from(progress == Progress::Finished);
                return Ok(progress);
            }
            Phase::Idle | Phase::Leaving(_) => return Ok(Progress::Blocked),
        };
        Ok(Progress::Moved)
    }

    fn begin(&mut self, state: &mut DeviceState, post: Post) -> Result<(), cuda::Error> {
        let registration = post.prepared.is_some().then(|| self.register(post.record));
        let is_endless = post.prepared.as_deref().is_some_and(has_route_dependent_bits);
        let current = self.current.insert(Current {
            post,
            registration: None,
            patience: Patience { has_route: false, is_endless },
            placement: None,
            may_be_fast: false,
            handoff: None,
            route: None,
            has_failed: false,
            _counted: [None, None],
        });
        let post = &current.post;
        if let Some((handoff, course)) = self.next_on_stream.take() {
            *handoff.post() = Some(post.clone());
            current.handoff = Some(handoff);
            current._counted =
                [Some(state.stream_posts.add()), course.is_on_windows().then(|| self.state.windowed_posts.add())];
            current.registration = registration.filter(|_| !matches!(course, Course::Host(_)));
            current.patience.is_endless = matches!(course, Course::Negotiate(None));
            self.phase =
                if matches!(course, Course::Negotiate(_)) { Phase::Posted(None) } else { Phase::AwaitingThread };
            return Ok(());
        }

        let route =
            post.prepared.as_deref().and_then(|prepared| state.routes.way_for(&self.team, prepared, post.channel));
        // A kernel has given up, and the monitor is about to fail the team. No later call may seem to vouch for it.
        current.has_failed = route.as_ref().is_some_and(|(route, _)| route.status.has_failed());
        current.route = route.map(|(route, way)| (route.clone(), way, route.note_plain_post(post.record.id)));
        current.patience.has_route = current.route.is_some();
        current.placement = BufferPlacement::find(state, self.call.blocks(post.prepared.as_deref()), post.id.name)?;
        if let (Some(prepared), Some(_)) = (&post.prepared, &current.placement) {
            current.may_be_fast = state.verdicts.route_for(&prepared.layout, self.call.routes).is_some();
        }
        current.registration = registration.filter(|_| current.may_be_fast || current.route.is_some());
        if let (Some(registration), Some(_)) = (&current.registration, &current.route) {
            registration.change(Participation::Plain);
        }
        let mut fence = None;
        if let Some(placement) = &current.placement {
            current._counted[0] = Some(self.state.plain_posts.add());
            // A memset or a copy between device buffers returns before it has run. The query also reports a fault in
            // the work that filled the buffers, which a rank that launches nothing would otherwise miss.
            fence = Fence::new(&state.fence_events, state.workers[placement.caller_worker].context())?;
        }
        self.phase = Phase::Posted(fence);
        Ok(())
    }

    /// Gives the registration of a collective's post, and makes that of the next, since any request may be posted again.
    fn register(&mut self, record: Record) -> Registration {
        let next = record.next_post_id().map(|id| Registration::new(&self.team, id));
        let early = std::mem::replace(&mut self.early_registration, next).filter(|early| early.call().1 == record.id);
        early.unwrap_or_else(|| Registration::new(&self.team, record.id))
    }

    /// The request is drained once it has learnt of the team's failure.
    fn fail(&mut self, state: &mut DeviceState, error: cuda::Error) {
        let Some(current) = &mut self.current else { return };
        let error = Error::from(match &current.placement {
            Some(placement) => state.workers[placement.worker].explain(error),
            None => error,
        });
        current.has_failed = true;
        state.control.abort(&self.team, error.kind(), &error.to_string());
    }

    fn end(&mut self, state: &mut DeviceState) {
        self.phase = Phase::Idle;
        let Some(Current { post, placement, .. }) = self.current.take() else { return };
        if let Some(placement) = placement {
            state.workers[placement.worker].forget(post.id.name);
        }
        state.channel.close(post.id.name);
        state.plain_windows.give_back(post.id.name);
    }
}

const OUT_OF_ORDER: &str = "the ranks have posted their team's calls on streams in different orders";

impl Current {
    fn prepared(&self) -> &Prepared {
        self.post.prepared.as_deref().expect("only collectives negotiate")
    }

    fn call_context<'a>(
        &'a self,
        state: &'a mut DeviceState,
        team: &'a TeamState,
        call: &'a DeviceCall,
    ) -> CallContext<'a> {
        let Self { post, patience, .. } = self;
        let placement = self.placement.as_ref();
        let handoff = self.handoff.as_deref();
        CallContext {
            state,
            team,
            prepared: self.prepared(),
            id: post.id,
            is_tagged: post.channel != 0,
            call,
            placement,
            handoff,
            patience: *patience,
        }
    }

    fn set_up_route(&self) -> Phase {
        if let Some(handoff) = &self.handoff {
            handoff.change_agreement(&[Agreement::Committed], Agreement::Reached);
        }
        Phase::AwaitingThread
    }

    fn join(&self, ticket: Ticket) -> Phase {
        if let Some(registration) = &self.registration {
            registration.change(Participation::OnRoute(ticket.0));
        }
        Phase::Joining(ticket)
    }

    /// Turns to the host's plan.
    fn fall_back(
        &mut self,
        state: &mut DeviceState,
        call: &DeviceCall,
        steps: &mut Steps,
    ) -> Result<Phase, cuda::Error> {
        self.registration = None;
        self.route = None;
        if let Some(handoff) = &self.handoff {
            handoff.call_off();
            return Ok(Phase::AwaitingThread);
        }
        let Some(placement) = &self.placement else { return Ok(Phase::OnHost) };
        Ok(Phase::Staging(Box::new(Staging::start(state, placement, &self.post, call.starts, steps)?)))
    }
}
