//! Follows each post and the stages of its fragments, for the trace file and for `tracing` spans.
//!
//! A request calls [`Observer::begin`] at its post, [`Observer::note_stages`] after each round in which it moved, and
//! [`Observer::end`]. Posts overlap on one thread, so their spans are opened and closed, but never entered.

use std::time::{Duration, Instant};

use allhands_control::Record;
use allhands_schedule::{Plan, Schedule, StageState};
use tracing::field::Empty;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Span};

use super::recorder::Recorder;
use crate::call_site::CallSite;
use crate::job::Job;
use crate::log::COLL;
use crate::plan::Prepared;
use crate::team::TeamState;

pub(crate) struct Observer {
    recorder: Option<Box<Recorder>>,
    origin: Instant,
}

/// What has been seen of one post.
pub(crate) struct Observation {
    /// The post's name.
    post: u64,
    span: Span,
    /// One for each place in the pipeline's window. It is empty if the call is a single stage, or nobody asks.
    window: Vec<Fragment>,
}

struct Fragment {
    number: usize,
    stages: Vec<Stage>,
}

struct Stage {
    state: StageState,
    /// When it was first seen running, and its span since then.
    running: Option<(Duration, Span)>,
}

impl Observation {
    pub fn follows_stages(&self) -> bool {
        !self.window.is_empty()
    }
}

impl Observer {
    pub fn new(job: &Job) -> Self {
        Self { recorder: Recorder::open(job).map(Box::new), origin: Instant::now() }
    }

    /// Whether anything in this process may want to hear of posts.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.recorder.is_some() || LevelFilter::current() >= LevelFilter::DEBUG
    }

    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    /// `None` if nothing wants to hear of this post, whose schedule has just been started.
    #[cold]
    pub fn begin(
        &mut self,
        team: &TeamState,
        prepared: &Prepared,
        record: Record,
        schedule: &Schedule,
        site: Option<CallSite>,
    ) -> Option<Box<Observation>> {
        let plan = &prepared.plan;
        let span = tracing::debug_span!(
            target: COLL,
            "collective",
            collective = prepared.call.shape.collective.name(),
            bytes = prepared.call.shared_bytes(prepared.layout.members().len()),
            algorithm = %prepared.choice,
            fragments = plan.fragments(),
            team_id = team.id,
            team_name = team.name(),
            team_rank = team.rank(),
            call = record.place(),
            status = Empty,
        );
        if span.is_disabled() && self.recorder.is_none() {
            return None;
        }
        // The first look at a site is slow, and is no part of the call.
        let site = site.filter(|_| self.recorder.is_some()).map(CallSite::label);
        let now = self.now();
        let post = schedule.call().name;
        if let Some(recorder) = &mut self.recorder {
            recorder.post(post, now, team, prepared, site.as_deref());
        }
        let has_stages = plan.fragments() > 1 || plan.graph(0).stages().len() > 1;
        let wants_stages = self.recorder.is_some() || tracing::span_enabled!(target: COLL, Level::TRACE);
        let depth = if has_stages && wants_stages { plan.pipeline().depth } else { 0 };
        let window = (0..depth).map(|number| Fragment::new(plan, number)).collect();
        let mut observation = Box::new(Observation { post, span, window });
        self.note_stages(&mut observation, plan, schedule, now);
        Some(observation)
    }

    /// A stage that began and ended since the time `before` is given all of that time.
    pub fn note_stages(&mut self, observation: &mut Observation, plan: &Plan, schedule: &Schedule, before: Duration) {
        let now = self.now();
        let Observation { post, span, window } = observation;
        for fragment in window {
            while fragment.number < plan.fragments() {
                let number = fragment.number;
                for (index, stage) in fragment.stages.iter_mut().enumerate() {
                    let state = schedule.stage_state(plan, number, index);
                    if std::mem::replace(&mut stage.state, state) == state {
                        continue;
                    }
                    let label = &plan.graph(number).stages()[index].label[..];
                    let open = || open_stage_span(span, number, index, label);
                    if state == StageState::Running {
                        stage.running = Some((now, open()));
                    } else if state == StageState::Finished {
                        let (start, _span) = stage.running.take().unwrap_or_else(|| (before, open()));
                        if let Some(recorder) = &mut self.recorder {
                            recorder.stage(*post, start..now, number, index, label);
                        }
                    }
                }
                if fragment.stages.iter().any(|stage| matches!(stage.state, StageState::Waiting | StageState::Running))
                {
                    break;
                }
                *fragment = Fragment::new(plan, number + plan.pipeline().depth);
            }
        }
    }

    #[cold]
    pub fn end(&mut self, observation: Observation, status: i32) {
        observation.span.record("status", status);
        let now = self.now();
        if let Some(recorder) = &mut self.recorder {
            recorder.end(observation.post, now, status);
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        let now = self.now();
        if let Some(recorder) = &mut self.recorder {
            recorder.close(now);
        }
    }
}

/// The thread that moves a call may have another subscriber than the one that knows the call's span.
fn open_stage_span(call: &Span, fragment: usize, index: usize, label: &str) -> Span {
    let open = || tracing::trace_span!(target: COLL, parent: call, "stage", fragment, index, label);
    call.with_subscriber(|(_, subscriber)| tracing::dispatcher::with_default(subscriber, open)).unwrap_or_else(open)
}

impl Fragment {
    fn new(plan: &Plan, number: usize) -> Self {
        let waiting = |_| Stage { state: StageState::Waiting, running: None };
        Self { number, stages: plan.graph(number).stages().iter().map(waiting).collect() }
    }
}
