//! Everything that changes as a context works. One lock guards it all.

mod devices;
mod executor;
mod generations;
mod plans;
mod progress;
mod recorder;
mod requests;
mod roster;
mod run;
mod trace_file;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use allhands_schedule::Rank;
use allhands_tl::Router;
use generations::Generations;
use plans::Plans;
pub(crate) use plans::Prepared;
pub use plans::precision;
pub(crate) use progress::{Due, Pass, Turn};
use recorder::Recorder;
use roster::TeamState;
use run::Run;
use slab::Slab;

use crate::bootstrap::Job;
use crate::device::SharedDeviceState;
use crate::diagnosis::Case;
use crate::digest::{digest_of, mix};
use crate::layout::Layouts;
use crate::{Error, Tally, TeamId, TeamOptions};

/// UCC shows a caller's team id with this added, and its own ids below it.
const CALLER_ID_BIT: u64 = 1 << 15;

/// Requests whose memory is taken at set-up, half a MiB. A page fault costs several times what a small call does.
const POOLED_RUNS: usize = 1024;

pub(crate) struct Engine {
    job: Arc<Job>,
    router: Router,
    layouts: Layouts,
    plans: Plans,
    teams: Slab<TeamState>,
    generations: Generations,
    runs: Vec<Run>,
    idle: Vec<usize>,
    idle_scratch_bytes: usize,
    /// The posted runs that progress moves, oldest first.
    running: VecDeque<usize>,
    /// Where in `running` the next look past the oldest ones starts.
    rotation: usize,
    urge: u32,
    next_vigil: Duration,
    recorder: Option<Box<Recorder>>,
    device_state: Option<SharedDeviceState>,
    pub tally: Tally,
}

impl Engine {
    pub fn new(job: Arc<Job>, router: Router) -> Self {
        let (layouts, plans, teams, generations, idle, running, tally) = Default::default();
        let mut runs = Vec::with_capacity(POOLED_RUNS);
        // The compiler would otherwise ask for zeroed pages, and leave them untouched.
        std::hint::black_box(runs.spare_capacity_mut()).fill_with(MaybeUninit::zeroed);
        let (idle_scratch_bytes, rotation, urge, next_vigil) = Default::default();
        Self {
            recorder: Recorder::open(&job),
            device_state: None,
            job,
            router,
            layouts,
            plans,
            teams,
            generations,
            runs,
            idle,
            idle_scratch_bytes,
            running,
            rotation,
            urge,
            next_vigil,
            tally,
        }
    }

    /// Needs no word from the other members: each works out the same key by itself.
    pub fn add_team(
        &mut self,
        members: Vec<Rank>,
        options: TeamOptions,
        is_internal: bool,
    ) -> Result<(usize, Case), Error> {
        let lineage = digest_of(&(&members, std::mem::discriminant(&options.id)));
        let team = self.layouts.of_team(&self.job, members, options.is_reproducible)?;
        let key = match options.id {
            TeamId::InOrder => mix(lineage, self.generations.next(lineage, 0)),
            TeamId::Given(id) => mix(mix(lineage, id), self.generations.next(lineage, id)),
            TeamId::Unique(id) => mix(lineage, id),
        };
        let label =
            if let TeamId::Given(id) = options.id { CALLER_ID_BIT.wrapping_add(id) } else { key % CALLER_ID_BIT };
        let case = Case { job: self.job.clone(), log: self.job.board.open(key, label), team };
        Ok((self.teams.insert(TeamState::new(case.clone(), is_internal)), case))
    }

    #[inline]
    pub fn leave_team(&mut self, team: usize) {
        self.teams[team].users -= 1;
        if self.teams[team].users == 0 {
            self.job.board.close(self.teams.remove(team).case.log.key);
        }
    }

    pub fn has_failed_team(&self) -> bool {
        self.teams.iter().any(|(_, team)| team.case.log.verdict.get().is_some())
    }

    #[inline]
    pub fn running(&self) -> usize {
        self.running.len()
    }
}
