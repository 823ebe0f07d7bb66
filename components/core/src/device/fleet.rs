//! What a context keeps for all its device calls. It is made by the first of them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allhands_cuda::nccl::{Communicator, Id};
use allhands_cuda::{Allocation, Context, Error, Exports, FenceEvents, Latches, Worker};
use allhands_schedule::Rank;
use foldhash::{HashMap, HashSet};

use super::chair::Charter;
use super::mailbox::Mailbox;
use super::rota::Rota;
use crate::bootstrap::Job;
use crate::report;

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
    /// The pinned host memory for that.
    pub pinned_bytes: usize,
    /// The peers' allocations that are mapped here, which keeps their memory taken even once they are freed.
    pub mapped_allocations: usize,
}

pub(super) struct Fleet {
    job: Arc<Job>,
    pub communicators: HashMap<Id, Communicator>,
    /// For the groups that this rank chairs, by their members and GPUs.
    pub charters: HashMap<u64, Charter>,
    /// For the groups that this rank chairs, by their layouts.
    pub rotas: HashMap<u64, Rota>,
    pub workers: Vec<Worker>,
    pub exports: Exports,
    latches: Latches,
    pub fence_events: FenceEvents,
    pub mailbox: Mailbox,
    /// The peers that missed their latest meeting. They get no notes until they are seen at one.
    pub absentees: HashSet<Rank>,
    pub usage: DeviceUsage,
}

impl Fleet {
    /// The worker in an allocation's own context.
    pub fn home_of(&mut self, allocation: &Allocation) -> Result<usize, Error> {
        let is_home = |context: &Context| !context.is_private() && context.owns(allocation) && context.is_alive();
        match self.workers.iter().position(|worker| is_home(worker.context())) {
            Some(known) => Ok(known),
            None => Ok(self.add(Worker::new(&Context::of(allocation)?, self.job.settings.cuda_staging)?)),
        }
    }

    /// The worker in a private context on the same GPU, once there is one.
    pub fn twin_of(&self, home: usize) -> Option<usize> {
        let device = self.workers[home].context().device();
        self.workers.iter().position(|worker| worker.context().is_private() && worker.context().device() == device)
    }

    /// A free or a first launch by the caller waits for a held stream, and meanwhile locks its context. Work in that
    /// context could then never open the gate.
    pub fn add_twin(&mut self, home: usize) -> Result<(), Error> {
        if !self.job.settings.cuda_private_context {
            // Later on, this would wait for the very stream that the kernels are to release.
            return self.workers[home].load_kernels().map_err(|error| self.workers[home].explain(error));
        }
        if self.twin_of(home).is_none() {
            let wanted = "about 550 MiB were wanted to create the context that serves streams";
            let remedy = "ALLHANDS_CUDA_PRIVATE_CONTEXT=n does without it";
            let explain = |error: Error| self.workers[home].explain(error.wanting(wanted, remedy));
            let context = self.workers[home].context().private_twin().map_err(explain)?;
            let mut twin = Worker::new(&context, self.job.settings.cuda_staging).map_err(explain)?;
            twin.load_kernels().map_err(explain)?;
            self.add(twin);
        }
        Ok(())
    }

    fn add(&mut self, worker: Worker) -> usize {
        self.workers.push(worker);
        self.workers.len() - 1
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if self.job.settings.summary {
            let (rank, DeviceUsage { fused, nccl, staged, .. }) = (self.job.rank, self.usage);
            report(format_args!("summary: rank {rank}: on the GPU: {fused} fused, {nccl} by NCCL, {staged} staged"));
        }
    }
}

/// Runs share the fleet through this, so that the engine's hot path need not pass it around. The engine's own lock is
/// always held first.
#[derive(Clone)]
pub(crate) struct SharedFleet(Arc<Mutex<Fleet>>);

impl SharedFleet {
    pub fn new(job: &Arc<Job>) -> Self {
        let (communicators, charters, rotas, workers, exports, latches, fence_events, absentees, usage) =
            Default::default();
        let (mailbox, job) = (Mailbox::new(job.rank), job.clone());
        let fleet = Fleet {
            job,
            communicators,
            charters,
            rotas,
            workers,
            exports,
            latches,
            fence_events,
            mailbox,
            absentees,
            usage,
        };
        Self(Arc::new(Mutex::new(fleet)))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Fleet> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn worker_count(&self) -> usize {
        self.lock().workers.len()
    }

    pub fn latches(&self) -> Latches {
        self.lock().latches.clone()
    }

    pub fn usage(&self) -> DeviceUsage {
        let fleet = self.lock();
        let pinned_bytes = fleet.workers.iter().map(Worker::pinned_bytes).sum();
        let mapped_allocations = fleet.workers.iter().map(|worker| worker.mappings.count()).sum();
        DeviceUsage { pinned_bytes, mapped_allocations, ..fleet.usage }
    }

    pub fn trim(&self) {
        self.lock().workers.iter_mut().for_each(Worker::trim);
    }
}
