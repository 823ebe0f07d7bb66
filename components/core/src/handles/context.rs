//! One process's membership of a job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allhands_cl::{Call, Planned};
use allhands_control::PeerState;
use allhands_schedule::{Collective, Rank};
use allhands_settings::{Config, Settings};
use allhands_tl::shm::SharedMemory;

use super::team::Team;
use crate::bootstrap::{self, Joined, Oob};
use crate::control::ReactorThread;
use crate::engine::{Engine, Parts};
use crate::error::{Error, ErrorKind};
use crate::job::{Job, Options};
use crate::operation::Operation;
use crate::progress::Pass;
use crate::progress_thread::ProgressThread;
use crate::request::{Driver, PendingCallback};
use crate::tally::Tally;
use crate::team::{TeamId, TeamOptions};
use crate::trace::coll_trace;
use crate::waiting;

/// The longest that a closing context stays to answer peers that are not done yet.
const CLOSING_BARRIER_TIMEOUT: Duration = Duration::from_millis(500);

/// After a failure the network itself may be down, and the job should end.
const DELIVERY_TIMEOUT_AFTER_FAILURE: Duration = Duration::from_secs(1);
const DELIVERY_PAUSE: Duration = Duration::from_micros(500);

/// A context. Dropping it fails the requests that still run, and makes its teams refuse new ones.
pub struct Context {
    job: Arc<Job>,
    pub(super) engine: Arc<Engine>,
    /// These are taken when the context closes.
    reactor: Option<ReactorThread>,
    progress_thread: Option<ProgressThread>,
}

impl Context {
    /// Joins the job that `oob` connects, which is not used afterwards. All its ranks must call this, even with an
    /// error for a configuration, and all get the same outcome.
    pub fn new(oob: &mut dyn Oob, config: Result<Config, Error>, options: Options) -> Result<Self, Error> {
        // SAFETY: it is threaded.
        unsafe { Self::with_threading(oob, config, options, true) }
    }

    /// Like [`new`](Self::new), but a little faster if not `is_threaded`.
    ///
    /// # Safety
    /// Unless `is_threaded`, only one thread at a time may use the context, its teams and their requests.
    pub unsafe fn with_threading(
        oob: &mut dyn Oob,
        config: Result<Config, Error>,
        options: Options,
        is_threaded: bool,
    ) -> Result<Self, Error> {
        let Joined { job, control, reactor, registry, router } = bootstrap::join(oob, config, options)?;
        let job = Arc::new(job);
        coll_trace::context(&job);
        // The first look is slow, and pins the library that was loaded last: best while the program is starting.
        #[cfg(feature = "cuda")]
        allhands_cuda::is_loaded();
        let has_progress_thread = job.settings.progress_thread.unwrap_or(options.has_progress_thread)
            && router.link().allows_progress_thread();
        // SAFETY: the caller's promise is the one that the engine needs, where we add no thread of our own.
        let engine = unsafe { Engine::new(&job, control, registry, router, is_threaded || has_progress_thread) };
        let mut context = Self { job, engine: Arc::new(engine), reactor: Some(reactor), progress_thread: None };
        if has_progress_thread {
            let driver = if is_threaded { Driver::Thread } else { Driver::ThreadOfSerialClient };
            // The other ranks have already succeeded, and this one can do without.
            context.progress_thread = ProgressThread::start(&context.engine, driver)
                .inspect_err(|error| context.job.log.warn(format_args!("there is no progress thread: {error}")))
                .ok();
        }
        Ok(context)
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.job.rank as usize
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.job.size()
    }

    /// A number that is equal on all ranks of this context, and on those of no other.
    pub fn job_id(&self) -> u64 {
        self.job.id
    }

    /// The lowest rank that shares memory with `rank`.
    pub fn node_of(&self, rank: usize) -> Option<usize> {
        self.job.locations.get(rank).map(|location| location[0] as usize)
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.job.settings
    }

    /// The algorithm and the plan that a call on host memory gets on one of this context's teams. It only asks: nothing
    /// is counted, traced or sent.
    pub fn plan(&self, team: &Team, call: &Call) -> Result<Planned, Error> {
        let layout = team.layout();
        layout.policy(&self.job).plan(layout.group(), call).map_err(|refusal| Error::unsupported(refusal.0))
    }

    /// Makes the team of these ranks, in this order. Each of them must do the same, but none waits for the others.
    pub fn team(&self, members: Vec<Rank>, options: TeamOptions) -> Result<Team, Error> {
        Team::new(&self.engine, members, options, false)
    }

    /// Moves the posted requests along, and runs the callbacks of those that finish. It never waits, but may sleep
    /// for a moment during a call that [`blocks_caller`](crate::Operation::blocks_caller).
    #[inline]
    pub fn progress(&self) {
        waiting::poll(&self.engine);
    }

    /// Whether any request is running.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.engine.is_busy()
    }

    /// Whether a thread moves the requests along while no caller does.
    pub fn has_progress_thread(&self) -> bool {
        self.progress_thread.is_some()
    }

    /// For callers that compute on every core, and sleep when they wait. On one node the progress thread only copies, so
    /// interrupting them for each chunk gains nothing.
    pub fn let_callers_go_first(&self) {
        if let (Some(thread), None) = (&self.progress_thread, self.job.network) {
            thread.schedule_as_batch();
        }
    }

    /// The calls served and declined so far.
    pub fn tally(&self) -> Tally {
        self.engine.with(|parts| parts.requests.tally.clone()).unwrap_or_default()
    }

    /// The ranks that are known to have died, left or become unreachable.
    pub fn lost_ranks(&self) -> Vec<usize> {
        self.engine.control.lost_peers().into_keys().map(|rank| rank as usize).collect()
    }

    /// Those of the lost ranks that died. News of these spreads through the job, which is not so for the others.
    pub fn dead_ranks(&self) -> Vec<usize> {
        let lost = self.engine.control.lost_peers().into_iter();
        lost.filter(|(_, state)| *state == PeerState::Dead).map(|(rank, _)| rank as usize).collect()
    }

    /// Makes every rank that this one can reach count `rank` as dead.
    pub fn declare_dead(&self, rank: Rank) {
        self.engine.control.declare_dead(rank);
    }

    /// Memory that the other ranks of this node read in place.
    pub fn allocate_shared(&self, bytes: usize) -> Result<SharedMemory, Error> {
        let heap = self
            .job
            .heap
            .as_ref()
            .ok_or_else(|| Error::new(ErrorKind::OutOfMemory, "this rank has no shared memory"))?;
        heap.allocate(bytes).map_err(|error| Error::new(ErrorKind::OutOfMemory, error))
    }

    fn has_failure(&self) -> bool {
        let has_lost_peer = self.engine.control.lost_peers().values().any(|state| *state != PeerState::Left);
        has_lost_peer || self.engine.with(|parts| parts.teams.has_failed_team()).unwrap_or(true)
    }

    /// Waits until the peers' hosts have all that this rank's finished calls have sent, which is then safe there.
    fn await_delivery(&self, parts: &mut Parts, timeout: Duration) {
        let started = Instant::now();
        while started.elapsed() < timeout {
            let lost_peers = self.engine.control.lost_peers();
            if parts.requests.undelivered().iter().all(|peer| lost_peers.contains_key(peer)) {
                return;
            }
            std::thread::sleep(DELIVERY_PAUSE);
        }
    }

    /// A peer that finds a mismatch in its last call needs this rank's history to say who is wrong.
    fn wait_briefly_for_peers(&self) -> Result<(), Error> {
        if self.has_failure() {
            return Ok(());
        }
        let options = TeamOptions { id: TeamId::Unique(0), is_reproducible: false };
        let everyone = Team::new(&self.engine, (0..self.size() as Rank).collect(), options, true)?;
        let barrier = everyone.init(&Operation::new(Collective::Barrier))?;
        let started = Instant::now();
        barrier.post()?;
        while !barrier.test()? && started.elapsed() < CLOSING_BARRIER_TIMEOUT {}
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _ = self.wait_briefly_for_peers();
        let delivery_timeout =
            if self.has_failure() { DELIVERY_TIMEOUT_AFTER_FAILURE } else { self.job.settings.link_timeout };
        let mut pass = Pass::default();
        let mut parts = self.engine.close(&mut pass);
        self.progress_thread = None;
        if let Some(parts) = &mut parts {
            self.await_delivery(parts, delivery_timeout);
            if self.job.settings.summary {
                parts.requests.tally.report(self.rank());
            }
        }
        // Peers must hear that this rank leaves before its data connections end.
        self.reactor = None;
        drop(parts);
        pass.callbacks.drain(..).for_each(PendingCallback::run);
    }
}
