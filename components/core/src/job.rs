//! What a context knows about its job. It is settled at set-up, and never changes.

use std::sync::Arc;

use allhands_cl::{Fabric, Location};
use allhands_control::Process;
use allhands_schedule::Rank;
use allhands_settings::{Config, Settings, TransportName};
use allhands_tl::shm::Heap;

use crate::error::Error;
use crate::log::Log;

/// How a context is to behave.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The address space to set aside for [`Context::allocate_shared`](crate::Context::allocate_shared).
    pub shared_bytes: usize,
    /// Whether there is a progress thread, unless a setting says otherwise.
    pub has_progress_thread: bool,
    /// Called once for each team that fails, when a call first meets the failure. It must not call the library.
    pub on_failure: Option<fn(&Error, &Settings)>,
}

pub(crate) struct Job {
    /// Equal on all ranks of this job, and on no others.
    pub id: u64,
    pub rank: Rank,
    pub processes: Arc<[Process]>,
    pub locations: Vec<Location>,
    /// The ranks for each CPU on the busiest host.
    pub oversubscription: f64,
    /// The transport between nodes, if there are several.
    pub network: Option<TransportName>,
    /// The network that it runs on.
    pub fabric: Fabric,
    pub config: Config,
    pub settings: Settings,
    pub options: Options,
    pub log: Log,
    pub heap: Option<Arc<Heap>>,
}

impl Job {
    pub fn size(&self) -> usize {
        self.processes.len()
    }

    /// Whether a rank is on another node.
    #[inline]
    pub fn is_remote(&self, rank: Rank) -> bool {
        self.locations[rank as usize][0] != self.locations[self.rank as usize][0]
    }
}
