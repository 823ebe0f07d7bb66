//! What a context keeps for all its device calls. It is made by the first of them.

use std::collections::hash_map::Entry;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allhands_control::TeamKey;
use allhands_cuda::nccl::{Communicator, Id};
use allhands_cuda::{Allocation, Context, Error, Exports, FenceEvents, HostCopy, Worker};
use allhands_schedule::Rank;
use foldhash::{HashMap, HashSet};

use super::channel::Channel;
use super::communicators::CommunicatorTable;
use super::launch_order::LaunchOrder;
use super::launcher::LauncherChoice;
use super::plain_routes::{PlainRoute, Verdicts};
use super::plain_window::PlainWindows;
use super::pools::Pools;
use super::private_context::{self, PendingWorker};
use super::route::Way;
use super::routes::Routes;
use crate::control::Control;
use crate::job::Job;
use crate::log::report;
use crate::plan::Prepared;
use crate::team::TeamState;

/// What a context has done with GPUs, and what it holds for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceUsage {
    /// The posts that our kernels finished.
    pub fused: u64,
    /// The posts that NCCL finished.
    pub nccl: u64,
    /// The posts that went through host memory.
    pub staged: u64,
    /// Those of them in which the GPUs of each node reduced first.
    pub hierarchical: u64,
    /// The pinned host memory for that.
    pub pinned_bytes: usize,
    /// The peers' allocations that are mapped here, which keeps their memory taken even once they are freed.
    pub mapped_allocations: usize,
    /// The GPU memory of this rank's windows.
    pub window_bytes: usize,
}

impl DeviceUsage {
    /// Counts a post whose work was on a stream.
    pub(super) fn count(&mut self, way: Option<Way>, has_device_buffers: bool) {
        match way {
            Some(Way::Windows(_)) => self.fused += 1,
            Some(Way::Nccl(_)) => self.nccl += 1,
            Some(Way::Hierarchy(_)) | None => self.staged += u64::from(has_device_buffers),
        }
        self.hierarchical += u64::from(matches!(way, Some(Way::Hierarchy(_))));
    }

    /// Counts a plain post that a fast route has served.
    pub(super) fn count_plain(&mut self, route: PlainRoute, uses_network: bool) {
        match route {
            PlainRoute::Nccl => self.nccl += 1,
            PlainRoute::Kernels if uses_network => {
                self.staged += 1;
                self.hierarchical += 1;
            }
            PlainRoute::Kernels => self.fused += 1,
        }
    }
}

/// The most that the cache of pinned pages takes.
const MAX_PAGE_CACHE_BYTES: usize = 16 << 20;

/// Counts the posts of some kind that are running.
#[derive(Default)]
pub(super) struct PostCount(Arc<()>);

impl PostCount {
    /// Counts one more while the result lives.
    pub fn add(&self) -> Arc<()> {
        self.0.clone()
    }

    pub fn get(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    pub fn is_zero(&self) -> bool {
        self.get() == 0
    }
}

pub(super) struct DeviceState {
    pub job: Arc<Job>,
    pub control: Control,
    /// Before all else that waits for the GPU when it is dropped, since it ends the kernels.
    pub routes: Routes,
    /// On the routes of plain posts.
    pub verdicts: Verdicts,
    /// The NCCL communicators that this rank has joined for plain posts.
    pub communicators: HashMap<Id, Communicator>,
    pub launch_order: LaunchOrder,
    /// For the groups that this rank coordinates.
    pub communicator_table: CommunicatorTable,
    /// For the groups that this rank coordinates, by their layouts.
    pub launcher_choices: HashMap<u64, LauncherChoice>,
    pub workers: Vec<Worker>,
    /// By GPU.
    pending_workers: HashMap<usize, PendingWorker>,
    pub exports: Exports,
    pub plain_windows: PlainWindows,
    pub pools: Pools,
    /// The posts on streams.
    pub stream_posts: PostCount,
    pub fence_events: FenceEvents,
    pub channel: Channel,
    /// The peers that missed their latest negotiation. They get no messages until they are seen at one.
    pub absent_peers: HashSet<Rank>,
    pub usage: DeviceUsage,
}

impl DeviceState {
    /// The worker in an allocation's own context.
    pub fn caller_worker(&mut self, allocation: &Allocation) -> Result<usize, Error> {
        let is_callers = |context: &Context| !context.is_private() && context.owns(allocation) && context.is_alive();
        if let Some(known) = self.workers.iter().position(|worker| is_callers(worker.context())) {
            return Ok(known);
        }
        let context = Context::of(allocation)?;
        let worker = match self.pools.spare_stream(&context) {
            Some(stream) => Worker::on(stream, self.page_cache_bytes()),
            None => Worker::new(&context, self.page_cache_bytes())?,
        };
        Ok(self.add(worker))
    }

    /// The worker in a private context on the same GPU, once there is one.
    fn private_worker(&self, caller_worker: usize) -> Option<usize> {
        let device = self.workers[caller_worker].context().device();
        self.workers.iter().position(|worker| worker.context().is_private() && worker.context().device() == device)
    }

    /// The worker for a plain post beside calls on streams, or `None` while that is being made.
    pub fn worker_beside_streams(&mut self, caller_worker: usize) -> Result<Option<usize>, Error> {
        if !self.job.settings.cuda_private_context || self.private_worker(caller_worker).is_some() {
            return self.worker_before_streams(caller_worker).map(Some);
        }
        let (context, bytes) = (self.workers[caller_worker].context().clone(), self.page_cache_bytes());
        let device = context.device();
        let pending = match self.pending_workers.entry(device) {
            Entry::Occupied(pending) => pending.into_mut(),
            Entry::Vacant(none) => none.insert(PendingWorker::start(context, bytes)?),
        };
        let Some(made) = pending.take() else { return Ok(None) };
        self.pending_workers.remove(&device);
        let private = made.map_err(|error| self.workers[caller_worker].explain(error))?;
        Ok(Some(self.add(private)))
    }

    /// The same while no stream is held yet, so that it can be made at once.
    pub fn worker_before_streams(&mut self, caller_worker: usize) -> Result<usize, Error> {
        let bytes = self.page_cache_bytes();
        let private = self.private_worker(caller_worker);
        let callers = &mut self.workers[caller_worker];
        if !self.job.settings.cuda_private_context {
            // Later on, this would wait for the very stream that the kernels are to release.
            return callers.load_kernels().map(|()| caller_worker).map_err(|error| callers.explain(error));
        } else if let Some(private) = private {
            return Ok(private);
        }
        let private = private_context::new_worker(callers.context(), bytes).map_err(|error| callers.explain(error))?;
        Ok(self.add(private))
    }

    /// Pinned memory for a plain post, if `ALLHANDS_CUDA_STAGING` leaves room for it.
    pub fn host_copy(&self, worker: usize, bytes: usize) -> Result<Option<HostCopy>, Error> {
        let limit = self.job.settings.cuda_staging - self.page_cache_bytes();
        self.pools.host_copies.within(limit, self.workers[worker].context(), bytes)
    }

    fn page_cache_bytes(&self) -> usize {
        self.job.settings.cuda_staging.min(MAX_PAGE_CACHE_BYTES)
    }

    fn add(&mut self, worker: Worker) -> usize {
        self.workers.push(worker);
        self.workers.len() - 1
    }
}

impl Drop for DeviceState {
    fn drop(&mut self) {
        if self.job.settings.summary {
            let rank = self.job.rank;
            let DeviceUsage { fused, nccl, staged, .. } = self.usage;
            report(format_args!("summary: rank {rank}: on the GPU: {fused} fused, {nccl} by NCCL, {staged} staged"));
        }
    }
}

/// Runs share the state through this, so that the engine's hot path need not pass it around. Whoever needs the
/// engine's lock too takes that first.
#[derive(Clone)]
pub(crate) struct SharedDeviceState(Arc<Shared>);

/// The state, and those of its parts that need no lock.
pub(crate) struct Shared {
    state: Mutex<DeviceState>,
    pub(super) job: Arc<Job>,
    pub(super) control: Control,
    pub(super) pools: Pools,
    /// The plain posts that have buffers on a GPU.
    pub(super) plain_posts: PostCount,
    /// The posts on streams that run over windows.
    pub(super) windowed_posts: PostCount,
}

impl Deref for SharedDeviceState {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl SharedDeviceState {
    pub fn new(job: &Arc<Job>, control: &Control) -> Self {
        let state = DeviceState {
            job: job.clone(),
            control: control.clone(),
            verdicts: Verdicts::default(),
            communicators: HashMap::default(),
            launch_order: LaunchOrder::default(),
            communicator_table: CommunicatorTable::default(),
            launcher_choices: HashMap::default(),
            workers: Vec::new(),
            pending_workers: HashMap::default(),
            exports: Exports::new(job.settings.cuda_mapped),
            plain_windows: PlainWindows::new(job.settings.cuda_window),
            routes: Routes::default(),
            pools: Pools::default(),
            stream_posts: PostCount::default(),
            fence_events: FenceEvents::default(),
            channel: Channel::new(job.rank),
            absent_peers: HashSet::default(),
            usage: DeviceUsage::default(),
        };
        Self(Arc::new(Shared {
            job: job.clone(),
            control: control.clone(),
            pools: state.pools.clone(),
            plain_posts: PostCount::default(),
            windowed_posts: PostCount::default(),
            state: Mutex::new(state),
        }))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, DeviceState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether plain posts must move out of their callers' contexts before a stream is held.
    pub fn has_plain_posts(&self) -> bool {
        !self.plain_posts.is_zero()
    }

    /// How many of the running requests need no progress.
    pub fn windowed_posts(&self) -> usize {
        self.windowed_posts.get()
    }

    /// Whether a plain post of this call may have to join a route.
    pub fn has_route_for(&self, team: &TeamState, prepared: &Prepared, channel: u64) -> bool {
        self.lock().routes.way_for(team, prepared, channel).is_some()
    }

    pub fn retire_routes(&self, team: TeamKey) {
        self.lock().routes.retire(team);
    }

    pub fn usage(&self) -> DeviceUsage {
        let state = self.lock();
        let pinned_bytes =
            state.workers.iter().map(Worker::pinned_bytes).sum::<usize>() + state.pools.host_copies.bytes();
        let mapped_allocations = state.workers.iter().map(|worker| worker.mappings.count()).sum();
        let window_bytes = state.routes.window_bytes() + state.plain_windows.bytes();
        DeviceUsage { pinned_bytes, mapped_allocations, window_bytes, ..state.usage }
    }

    pub fn trim(&self) {
        let mut state = self.lock();
        state.workers.iter_mut().for_each(Worker::trim);
        state.pools.host_copies.trim();
        state.routes.take_unused();
        if state.plain_windows.trim() {
            state.exports.end_epoch();
        }
    }
}
