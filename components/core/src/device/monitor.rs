//! The watchdog of the work on routes. That work needs no progress, and a graph's has no request, so a thread looks
//! after it: it reports what waits to the control plane, and ends the kernels of a team that has failed.
//!
//! It calls no CUDA function, so nothing that the caller does can block it.

use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use allhands_control::{Awaited, Trouble, Wait};
use allhands_cuda::KernelFault;
use allhands_schedule::{Fault, Rank};
use allhands_tl::os::spawn_without_signals;
use crossbeam_channel::{RecvTimeoutError, Sender};

use super::route::{Labelled, Route};
use crate::control::Control;
use crate::error::{Error, ErrorKind};
use crate::job::Job;
use crate::log::report;

const TICK: Duration = Duration::from_millis(40);
/// A call that has not moved for this long is blocked.
const QUIET: Duration = Duration::from_millis(100);
const NETWORK_ERROR_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Monitor {
    /// The thread ends when this is dropped.
    new_routes: Option<Sender<Weak<Route>>>,
    thread: Option<JoinHandle<()>>,
}

struct Watched {
    route: Weak<Route>,
    /// The label of the call that was waiting at the last tick, and since when.
    waiting: Option<(u32, Instant)>,
    /// The id of the call that the control plane holds for blocked.
    reported: Option<u64>,
}

impl Monitor {
    pub fn start(job: &Arc<Job>, control: &Control) -> Result<Self, Error> {
        let (new_routes, receiver) = crossbeam_channel::unbounded();
        let job = job.clone();
        let control = control.clone();
        let run = move || {
            let mut all = Vec::new();
            loop {
                match receiver.recv_timeout(TICK) {
                    Ok(route) => all.push(Watched { route, waiting: None, reported: None }),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return all.iter().for_each(Watched::report_unseen_fault),
                }
                all.retain_mut(|watched| watched.tick(&job, &control));
            }
        };
        Ok(Self { new_routes: Some(new_routes), thread: Some(spawn_without_signals("allhands-gpu", run)?) })
    }

    pub fn watch(&self, route: &Arc<Route>) {
        let _ = self.new_routes.as_ref().map(|new_routes| new_routes.send(Arc::downgrade(route)));
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.new_routes = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Watched {
    /// Says whether the route still needs watching.
    fn tick(&mut self, job: &Job, control: &Control) -> bool {
        let Some(route) = self.route.upgrade() else { return false };
        if let Some(error) = route.team.error() {
            // A replay has no request that could fail, and the program is about to use its outputs.
            if route.has_captured_calls() {
                report(format_args!("the calls in this team's CUDA graphs give no results from now on: {error}"));
                route.team.announce_error(job, error);
            }
            route.abort();
            self.take_report_back(&route, control);
            return false;
        }
        match (route.status.fault(), route.check_network()) {
            (Some((KernelFault::Overlap, _)), _) => {
                control.abort(
                    &route.team,
                    ErrorKind::InvalidArgument,
                    "a CUDA graph ran beside another call of its team",
                );
            }
            (Some((KernelFault::Mismatch(member), label)), _) => {
                let peer = route.rank_of(member);
                let trouble = Trouble::Fault(Fault::Mismatch(peer));
                if let Some(call) = route.call_of(label) {
                    self.report(&route, control, call, QUIET, &[peer], Some(trouble));
                }
            }
            (None, network) => {
                let blocked_for = self.follow_wait(job, &route, control);
                // A dead rank breaks NCCL's connections too, and the control plane should have the time to name it.
                if let Err(error) = network
                    && blocked_for.is_none_or(|blocked_for| blocked_for > NETWORK_ERROR_GRACE)
                {
                    control.abort(&route.team, ErrorKind::Device, &error.to_string());
                }
            }
        }
        true
    }

    /// The context is closing, so there is no time left to find the cause.
    fn report_unseen_fault(&self) {
        if self.route.upgrade().is_some_and(|route| route.has_captured_calls() && route.status.fault().is_some()) {
            report(format_args!("a call in a CUDA graph has given no result: the ranks' calls did not match"));
        }
    }

    /// Gives the time for which the GPU has been waiting, if it is.
    fn follow_wait(&mut self, job: &Job, route: &Route, control: &Control) -> Option<Duration> {
        let has_moved = route.status.take_has_moved();
        let wait = route.current_wait();
        if has_moved || wait.as_ref().map(|(label, _)| *label) != self.waiting.map(|(label, _)| label) {
            self.take_report_back(route, control);
            self.waiting = wait.as_ref().map(|(label, _)| (*label, Instant::now()));
        }
        let ((label, since), (_, awaited)) = self.waiting.zip(wait)?;
        let call = route.call_of(label)?;
        let blocked_for = since.elapsed();
        let expired = call.timeout.or(job.settings.timeout).filter(|limit| blocked_for >= *limit);
        if blocked_for >= QUIET || expired.is_some() {
            self.report(route, control, call, blocked_for, &awaited, expired.map(Trouble::TimedOut));
        }
        Some(blocked_for)
    }

    fn report(
        &mut self,
        route: &Route,
        control: &Control,
        call: Labelled,
        blocked_for: Duration,
        awaited: &[Rank],
        trouble: Option<Trouble>,
    ) {
        if self.reported != Some(call.record.id) {
            self.take_report_back(route, control);
        }
        self.reported = Some(call.record.id);
        control.report_blocked(Wait {
            team: route.team.key,
            call: call.record,
            callers: route.layout.shared_members(),
            blocked_for,
            awaited: awaited.iter().map(|rank| Awaited { rank: *rank, is_connected: false }).collect(),
            trouble,
        });
    }

    fn take_report_back(&mut self, route: &Route, control: &Control) {
        if let Some(call) = self.reported.take() {
            control.report_unblocked(route.team.key, call);
        }
    }
}
