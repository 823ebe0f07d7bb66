//! Records each call, and the stages of its fragments, for `allhands trace`. `docs/tracing.md` gives the format.

use std::time::{Instant, SystemTime};

use allhands_schedule::{Plan, Progress, StageState};
use allhands_settings::printable;
use allhands_tl::Router;
use foldhash::{HashMap, HashSet};

use super::run::Run;
use super::trace_file::TraceFile;
use crate::bootstrap::Job;
use crate::digest::mix;
use crate::{BUILD, Stamp};

/// Goes up whenever a reader of the old format would misread the new one.
const VERSION: u32 = 1;

pub(super) struct Recorder {
    file: TraceFile,
    origin: Instant,
    /// The teams, and their active sets, whose members have been written.
    groups: HashSet<u64>,
    /// By the index of the run.
    running: HashMap<usize, Watch>,
}

/// What has been seen of one post.
struct Watch {
    name: u64,
    /// One for each place in the pipeline's window; none if the call is a single stage.
    window: Vec<Fragment>,
}

struct Fragment {
    index: usize,
    /// Each stage's state, and when it was first seen in that state.
    stages: Vec<(StageState, u128)>,
}

impl Recorder {
    /// `None` unless the settings ask for a trace and its file can be made.
    pub fn open(job: &Job) -> Option<Box<Self>> {
        let directory = job.settings.trace_dir.as_ref()?;
        let file = TraceFile::create(directory, &format!("{:016x}-{}.trace", job.id, job.rank));
        let name = printable(&directory.to_string_lossy());
        let mut file = file.inspect_err(|error| job.log.warn(format_args!("no trace: {name}: {error}"))).ok()?;
        let (origin, epoch) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
        let (id, rank, ranks, host) = (job.id, job.rank, job.size(), &job.hosts[job.rank as usize]);
        let Stamp { version, commit, target } = BUILD;
        let named = format!("pid={}\tversion={version}\tcommit={commit}\ttarget={target}", std::process::id());
        file.line(format_args!("allhands-trace\t{VERSION}\t{id:016x}\t{rank}\t{ranks}\t{epoch}\t{host}\t{named}"));
        Some(Box::new(Self { file, origin, groups: HashSet::default(), running: HashMap::default() }))
    }

    #[cold]
    pub fn post(&mut self, index: usize, run: &Run, team_key: u64, name: u64) {
        let (now, prepared) = (self.now(), &*run.prepared);
        let group = mix(team_key, prepared.layout.id);
        let members = prepared.layout.members();
        let plan = &prepared.plan;
        if self.groups.insert(group) {
            let members: Vec<_> = members.iter().map(u32::to_string).collect();
            self.file.line(format_args!("group\t{group:x}\t{}", members.join(",")));
        }
        let (collective, bytes) = (prepared.call.shape.collective, prepared.call.shared_bytes(members.len()));
        self.file.line(format_args!("post\t{name:x}\t{now}\t{group:x}\t{collective}\t{bytes}\t{}", prepared.choice));
        let has_parts = plan.fragments() > 1 || plan.graph(0).stages().len() > 1;
        let places = 0..if has_parts { plan.pipeline().depth } else { 0 };
        self.running.insert(index, Watch { name, window: places.map(|index| Fragment::new(plan, index)).collect() });
        self.observe(index, run, now, now);
    }

    /// Does what [`Run::advance`] does, and notes which stages began or ended.
    #[cold]
    pub fn advance(&mut self, index: usize, run: &mut Run, router: &mut Router) -> Progress {
        let before = self.now();
        let progress = run.advance(router, false);
        if progress != Progress::Blocked {
            self.observe(index, run, before, self.now());
        }
        progress
    }

    #[cold]
    pub fn complete(&mut self, index: usize, status: i32) {
        let Some(Watch { name, .. }) = self.running.remove(&index) else { return };
        self.file.line(format_args!("end\t{name:x}\t{}\t{status}", self.now()));
        // The process may be about to abort.
        if status != 0 {
            self.file.flush();
        }
    }

    /// A stage that began and ended between two looks is given all the time between them.
    fn observe(&mut self, index: usize, run: &Run, before: u128, now: u128) {
        let Some(Watch { name, window }) = self.running.get_mut(&index) else { return };
        let plan = &run.prepared.plan;
        for fragment in window {
            while fragment.index < plan.fragments() {
                let number = fragment.index;
                for (stage, (seen, since)) in fragment.stages.iter_mut().enumerate() {
                    let state = run.schedule.stage_state(plan, number, stage);
                    if state == StageState::Finished && *seen != state {
                        let start = if *seen == StageState::Running { *since } else { before };
                        let label = &plan.graph(number).stages()[stage].label;
                        self.file.line(format_args!("stage\t{name:x}\t{start}\t{now}\t{number}\t{stage}\t{label}"));
                    }
                    if *seen != state {
                        (*seen, *since) = (state, now);
                    }
                }
                if fragment.stages.iter().any(|(seen, _)| matches!(seen, StageState::Waiting | StageState::Running)) {
                    break;
                }
                *fragment = Fragment::new(plan, number + plan.pipeline().depth);
            }
        }
    }

    fn now(&self) -> u128 {
        self.origin.elapsed().as_nanos()
    }
}

impl Fragment {
    fn new(plan: &Plan, index: usize) -> Self {
        Self { index, stages: vec![(StageState::Waiting, 0); plan.graph(index).stages().len()] }
    }
}
