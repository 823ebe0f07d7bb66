//! One process's membership of a job.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use allhands_schedule::{Collective, Rank};
use allhands_settings::{Config, Settings};
use allhands_tl::mesh::Fate;

use crate::bootstrap::{self, Job};
use crate::engine::{Due, Engine, Pass};
use crate::lock::Lock;
use crate::pacer::Pacer;
use crate::{DeviceUsage, Error, ErrorKind, Oob, Operation, SharedMemory, Tally, Team, TeamId, TeamOptions, trace};

/// The longest that a closing context stays to answer peers that are not done yet.
const FAREWELL: Duration = Duration::from_millis(500);

/// How a context is to behave.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The address space to set aside for [`Context::allocate_shared`].
    pub shared_bytes: usize,
    /// Called once for each team that fails, when a call first meets the failure. It must not call the library.
    pub on_failure: Option<fn(&Error, &Settings)>,
}

/// What a context shares with its teams and requests, which may outlive it.
pub(crate) struct Shared {
    /// Whether any run is in the engine's queue. Without one, progress is a load and a branch.
    is_busy: AtomicBool,
    pub pacer: Pacer,
    /// Gone once the context is closed.
    pub engine: Lock<Option<Engine>>,
}

/// A context. Dropping it fails the requests that still run, and makes its teams refuse new ones.
pub struct Context {
    shared: Arc<Shared>,
    job: Arc<Job>,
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
        let (job, router) = bootstrap::join(oob, config, &options)?;
        let (pacer, job) = (Pacer::new(job.crowding > 1.0), Arc::new(job));
        trace::context(&job);
        // The first look is slow, and pins the library that was loaded last: best while the program is starting.
        allhands_cuda::is_loaded();
        // SAFETY: the caller's promise is the one that the lock needs.
        let engine = unsafe { Lock::new(Some(Engine::new(job.clone(), router)), is_threaded) };
        Ok(Self { shared: Arc::new(Shared { is_busy: AtomicBool::new(false), pacer, engine }), job })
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

    /// Makes the team of these ranks, in this order. Each of them must do the same, but none waits for the others.
    pub fn team(&self, members: Vec<Rank>, options: TeamOptions) -> Result<Team, Error> {
        Team::new(&self.shared, members, options, false)
    }

    /// Moves the posted requests along, and runs the callbacks of those that finish. It never blocks.
    #[inline]
    pub fn progress(&self) {
        self.shared.progress();
    }

    /// The calls served and declined so far.
    pub fn tally(&self) -> Tally {
        self.shared.engine.lock().as_ref().map(|engine| engine.tally.clone()).unwrap_or_default()
    }

    /// What the context has done with GPUs, and what it holds for them.
    pub fn device_usage(&self) -> DeviceUsage {
        self.shared.engine.lock().as_ref().map(Engine::device_usage).unwrap_or_default()
    }

    /// Gives back its pinned memory and unmaps its peers' GPU memory, unless a request is running. Says whether it did.
    pub fn trim_device_memory(&self) -> bool {
        self.shared.engine.lock().as_ref().is_none_or(Engine::trim_devices)
    }

    /// The ranks that are known to have died, left or become unreachable.
    pub fn lost_ranks(&self) -> Vec<usize> {
        self.job.mesh.fates().into_keys().map(|rank| rank as usize).collect()
    }

    /// Those of the lost ranks that died. Every survivor soon knows of these, which is not so for the others.
    pub fn dead_ranks(&self) -> Vec<usize> {
        let fates = self.job.mesh.fates().into_iter();
        fates.filter(|(_, fate)| *fate == Fate::Died).map(|(rank, _)| rank as usize).collect()
    }

    /// Makes every rank that this one can reach count `rank` as dead.
    pub fn write_off(&self, rank: Rank) {
        self.job.mesh.write_off(rank);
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

    /// A peer that finds a mismatch in its last call needs this rank's history to say who is wrong.
    fn wait_briefly_for_peers(&self) -> Result<(), Error> {
        let has_trouble = || self.job.mesh.fates().values().any(|fate| *fate != Fate::Left);
        if has_trouble() || self.shared.engine.lock().as_ref().is_some_and(Engine::has_failed_team) {
            return Ok(());
        }
        let options = TeamOptions { id: TeamId::Unique(0), is_reproducible: false };
        let everyone = Team::new(&self.shared, (0..self.size() as Rank).collect(), options, true)?;
        let (barrier, started) = (everyone.init(&Operation::new(Collective::Barrier))?, Instant::now());
        barrier.post()?;
        while !barrier.test()? && started.elapsed() < FAREWELL {}
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _ = self.wait_briefly_for_peers();
        let (mut pass, engine) = (Pass::default(), self.shared.engine.lock().take());
        self.shared.is_busy.store(false, Relaxed);
        self.job.mesh.close();
        if let Some(mut engine) = engine {
            engine.fail_all(&mut pass);
            if self.job.settings.summary {
                engine.tally.report(self.rank());
            }
        }
        pass.due.drain(..).for_each(Due::fire);
    }
}

impl Shared {
    /// Says whether anything moved.
    #[inline]
    pub fn progress(&self) -> bool {
        self.is_busy.load(Relaxed) && self.progress_when_busy()
    }

    #[inline]
    pub fn note_running(&self, engine: &Engine) {
        self.is_busy.store(engine.running() > 0, Relaxed);
    }

    /// After a yield it looks again, since the caller's own loop may yield too before it asks.
    #[inline(never)]
    fn progress_when_busy(&self) -> bool {
        let has_moved = match self.pass() {
            Ok(()) => true,
            Err(weight) => self.pacer.note_idle(weight) && self.pass().is_ok(),
        };
        if has_moved {
            self.pacer.note_progress();
        }
        has_moved
    }

    /// If nothing moved, says what the attempt cost.
    fn pass(&self) -> Result<(), u32> {
        let (mut pass, mut weight) = (Pass::default(), 1);
        if let Some(engine) = self.engine.try_lock().as_deref_mut().and_then(Option::as_mut) {
            engine.pass(&mut pass);
            self.note_running(engine);
            weight = engine.poll_weight();
        }
        pass.due.drain(..).for_each(Due::fire);
        if pass.has_moved { Ok(()) } else { Err(weight) }
    }
}
