//! The posting thread's part of a post on a stream. All the CUDA calls of such a post are made here.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allhands_cuda::{self as cuda, Allocation, Enqueuer, HeldStream, NoHeldStreams};
use allhands_settings::{Memory, TransportName};

use super::ability::{Ability, has_route_dependent_bits};
use super::caller::{Caller, beside_progress};
use super::enqueued::Enqueued;
use super::handoff::{Agreement, Handoff};
use super::image::extents_of;
use super::route::setup::Setup;
use super::route::{Route, RouteCall, Way, not_capturable};
use super::routes::{Decision, wait_after};
use super::state::{DeviceState, SharedDeviceState};
use crate::error::Error;
use crate::plan::{Post, Prepared};
use crate::team::TeamState;
use crate::trace::coll_trace;

const WAIT_IN_CAPTURE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) enum Course {
    Route(Arc<Route>, Way),
    /// With the reason why the team has no route, if that is the cause.
    Host(Option<Arc<str>>),
    /// The team has no route yet, so the run negotiates. The thread waits for that, at most this long.
    Negotiate(Option<Duration>),
}

impl Course {
    /// `prepared` is `None` for a send or a receive.
    pub fn of(
        state: &DeviceState,
        team: &TeamState,
        prepared: Option<&Prepared>,
        channel: u64,
        is_captured: bool,
    ) -> Self {
        let Some(prepared) = prepared else { return Self::Host(None) };
        let settings = &state.job.settings;
        match state.routes.decision(team.key, channel) {
            Decision::Route(route) => {
                route.way_for(prepared, channel).map_or(Self::Host(None), |way| Self::Route(route, way))
            }
            Decision::NoRoute(reason) => Self::Host(Some(reason)),
            Decision::Pending(_) if settings.cuda_window == 0 => Self::Host(None),
            Decision::Pending(_)
                if ![TransportName::Cuda, TransportName::Nccl].iter().any(|name| settings.transports.allows(*name)) =>
            {
                Self::Host(None)
            }
            Decision::Pending(_) if !Ability::of(prepared, channel, Memory::Cuda).is_any() => Self::Host(None),
            Decision::Pending(_) if has_route_dependent_bits(prepared) => Self::Negotiate(None),
            // Ranks may post tagged calls in different orders, and then each would wait for ever in its own.
            Decision::Pending(_) if is_captured => Self::Negotiate((channel != 0).then_some(WAIT_IN_CAPTURE)),
            Decision::Pending(vain_posts) => Self::Negotiate(Some(wait_after(vain_posts, state.job.rank))),
        }
    }

    /// Whether the stream may come to wait for this rank's progress.
    pub fn may_need_host(&self) -> bool {
        !matches!(self, Self::Route(_, Way::Windows(_) | Way::Nccl(_)))
    }

    /// Whether the call needs nothing more of the host than to be seen to have ended.
    pub fn is_on_windows(&self) -> bool {
        matches!(self, Self::Route(_, Way::Windows(_)))
    }

    /// Refuses what is known not to fit in a graph.
    pub fn check_capture(
        &self,
        prepared: Option<&Prepared>,
        starts: [Option<Allocation>; 2],
    ) -> Result<(), cuda::Error> {
        let has_host_buffer = prepared.is_some_and(|prepared| {
            extents_of(prepared).iter().zip(starts).any(|(len, start)| *len > 0 && start.is_none())
        });
        match self {
            _ if has_host_buffer => Err(not_capturable("a buffer is in host memory")),
            _ if prepared.is_none() => {
                Err(not_capturable("a send or a receive goes through the host, unless it is a paired one"))
            }
            Self::Host(Some(reason)) => Err(not_capturable(&format!("its team goes through the host: {reason}"))),
            Self::Host(None) | Self::Route(_, Way::Hierarchy(_)) => {
                Err(not_capturable("its data goes through the host"))
            }
            Self::Route(..) | Self::Negotiate(_) => Ok(()),
        }
    }
}

pub(crate) struct StreamPost {
    pub(super) devices: SharedDeviceState,
    pub(super) team: Arc<TeamState>,
    pub(super) starts: [Option<Allocation>; 2],
    pub(super) course: Course,
    pub(super) handoff: Arc<Handoff>,
}

impl StreamPost {
    /// Whether the host may have work to do that the stream waits for.
    pub fn may_need_host(&self) -> bool {
        self.course.may_need_host()
    }

    /// To be called once the request has been posted. An error fails the team, and with it the request.
    pub fn enqueue(&self, stream: &Enqueuer, caller: &impl Caller) {
        let Some(post) = self.handoff.post().take() else { return };
        let course = match self.course {
            Course::Negotiate(wait) => self.agree(&post, wait, stream, caller),
            Course::Host(_) => self.load_copy_kernel(stream, caller).map(|()| self.course.clone()),
            Course::Route(..) => Ok(self.course.clone()),
        };
        if let Ok(Course::Route(route, _)) = &course {
            route.await_plain_posts(post.record.id, &self.devices.control, caller);
        }
        self.handoff.enqueue(|| {
            let mut enqueued = Box::<Enqueued>::default();
            if let Err(error) = course.and_then(|course| Ok(self.enqueue_on(course, &post, stream, &mut enqueued)?)) {
                self.devices.control.abort(&self.team, error.kind(), &error.to_string());
            }
            enqueued
        });
        if stream.capture().is_some() {
            caller.progress_until(&|| self.handoff.is_closed());
        }
    }

    fn enqueue_on(
        &self,
        course: Course,
        post: &Post,
        stream: &Enqueuer,
        enqueued: &mut Enqueued,
    ) -> Result<(), cuda::Error> {
        let is_captured = stream.capture().is_some();
        let prepared = post.prepared.as_deref();
        if is_captured {
            course.check_capture(prepared, self.starts)?;
        }
        match (course, prepared) {
            (Course::Route(route, way), Some(prepared)) => {
                coll_trace::on_route(&self.devices.job, &self.team, prepared, post.record, way.names(), is_captured);
                *enqueued = Enqueued::on_route(&route, way, (!is_captured).then(HeldStream::new).transpose()?);
                let call = RouteCall { post, way, starts: self.starts, pools: &self.devices.pools };
                // SAFETY: the request runs until the work is done or drained, and a graph is its maker's concern.
                unsafe { route.enqueue(&call, stream, &mut enqueued.remainder) }
            }
            (course, prepared) => {
                if let (Course::Host(Some(reason)), Some(prepared)) = (course, prepared) {
                    coll_trace::fallback(&self.devices.job, &self.team, prepared, post.record, &reason);
                }
                // SAFETY: as above.
                unsafe { enqueued.go_through_host(post, self.starts, stream, &self.devices.pools) }
            }
        }
    }

    /// Waits for the negotiation, and sets the route up if all ranks are here.
    fn agree(
        &self,
        post: &Post,
        wait: Option<Duration>,
        stream: &Enqueuer,
        caller: &impl Caller,
    ) -> Result<Course, Error> {
        let prepared = post.prepared.as_deref().expect("only collectives negotiate");
        self.make_ready_for_setup(prepared, stream, caller)?;
        let started = Instant::now();
        caller.progress_until(&|| {
            if wait.is_some_and(|wait| started.elapsed() > wait) {
                self.handoff.change_agreement(&[Agreement::Open], Agreement::Off);
            }
            matches!(self.handoff.agreement(), Agreement::Reached | Agreement::Off)
        });
        if self.handoff.agreement() == Agreement::Off {
            self.devices.lock().routes.note_vain_wait(self.team.key, post.channel);
            let reason = "its ranks have not agreed on a route; make the call a few times before the capture";
            return stream.capture().map_or(Ok(Course::Host(None)), |_| Err(not_capturable(reason).into()));
        }
        caller.register_unposted_requests(self.team.key);
        let refusal = self.devices.lock().routes.refusal(post.channel);
        let mut setup = Setup {
            job: &self.devices.job,
            team: &self.team,
            layout: &prepared.layout,
            context: stream.context(),
            pools: &self.devices.pools,
            caller,
            allgather: caller.allgather(&self.team, prepared.layout.members(), post.id.name)?,
            leftovers: Vec::new(),
        };
        let outcome = setup.run(refusal);
        let leftovers = std::mem::take(&mut setup.leftovers);
        // The allgather's team takes the engine's lock when it goes, which must come before the state's.
        drop(setup);
        let mut state = self.devices.lock();
        state.routes.leftovers.extend(leftovers);
        let decision = match outcome? {
            Ok(route) => Decision::Route(Arc::new(route)),
            // NCCL's own threads cannot start it while any thread captures in the global mode.
            Err(reason) if stream.capture().is_some() => {
                Decision::NoRoute(format!("{reason} (NCCL may need a call before the capture)").into())
            }
            Err(reason) => Decision::NoRoute(reason.into()),
        };
        state.routes.decide((self.team.key, post.channel), decision, &self.devices.job, &self.devices.control)?;
        Ok(Course::of(&state, &self.team, Some(prepared), post.channel, false))
    }

    /// For a program whose calls never set a route up. Loading waits for all of the GPU's work, so it is left to a post that
    /// finds its stream idle.
    fn load_copy_kernel(&self, stream: &Enqueuer, caller: &impl Caller) -> Result<(), Error> {
        let (pools, context) = (&self.devices.pools, stream.context());
        if pools.has_tried_copy_kernel(context) || stream.capture().is_some() || !stream.is_idle()? {
            return Ok(());
        }
        let Some(exclusion) = NoHeldStreams::new() else { return Ok(()) };
        let (pools, context) = (pools.clone(), context.clone());
        beside_progress(caller, move || {
            pools.make_spare_streams(&context, &exclusion);
            pools.load_copy_kernel(&context, &exclusion);
        })
    }

    /// Does what waits for all of the GPU's work, if no call holds a stream. Later on, one that does may need the set-up.
    fn make_ready_for_setup(&self, prepared: &Prepared, stream: &Enqueuer, caller: &impl Caller) -> Result<(), Error> {
        // The state is locked first, since its holder may wait for the exclusion to end.
        let mut state = self.devices.lock();
        let Some(exclusion) = NoHeldStreams::new().filter(|_| stream.capture().is_none()) else { return Ok(()) };
        let unused = state.routes.take_unused();
        drop(state);
        let may_use_windows = prepared.layout.topology.node_counts().most_on_a_node > 1 || !prepared.uses_network;
        let pools = self.devices.pools.clone();
        let context = stream.context().clone();
        beside_progress(caller, move || {
            drop(unused);
            pools.make_spare_streams(&context, &exclusion);
            pools.load_copy_kernel(&context, &exclusion);
            // The set-up meets an error again, and tells the peers.
            let _ = may_use_windows.then(|| pools.window_kernels(&context));
        })
    }
}
