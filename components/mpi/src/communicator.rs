//! The communicators whose making we have seen. Each gets its team at its first collective.
//!
//! Threads may first use two duplicates in different orders on different ranks. So a team's key comes from the key of
//! the communicator that it was made from, and from its place among those made from that.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock};

use allhands_core::{Context, Team, TeamId, TeamOptions};
use foldhash::quality::FixedState;

use crate::failure::Failure;
use crate::mpi::{Handle, Mpi, Neighbors, abi};
use crate::recent::RecentCalls;
use crate::summary;

/// Any thread may need the world's team, to count a call that it leaves to the MPI.
static CREATING: Mutex<()> = Mutex::new(());

pub struct Communicator {
    mpi: &'static Mpi,
    handle: Handle,
    /// Equal on all members. There is none if they are of several jobs.
    key: Option<u64>,
    children: AtomicU64,
    is_freed: AtomicBool,
    /// Whether its handler was `MPI_ERRORS_RETURN` when it was freed.
    returned_errors: AtomicBool,
    team: OnceLock<Team>,
    neighborhood: OnceLock<Neighborhood>,
    served_bytes: AtomicU64,
    pub recent: RecentCalls,
}

/// The neighbours that exist, and the number of each one's block in the caller's buffer.
pub struct Neighborhood {
    pub targets: Vec<usize>,
    pub sources: Vec<usize>,
    pub sent_blocks: Vec<usize>,
    pub received_blocks: Vec<usize>,
}

pub fn mix(first: u64, second: u64) -> u64 {
    FixedState::default().hash_one((first, second))
}

impl Communicator {
    pub fn new(mpi: &'static Mpi, handle: Handle, key: Option<u64>) -> Self {
        Self {
            mpi,
            handle,
            key,
            children: 0.into(),
            is_freed: false.into(),
            returned_errors: false.into(),
            team: OnceLock::new(),
            neighborhood: OnceLock::new(),
            served_bytes: 0.into(),
            recent: RecentCalls::default(),
        }
    }

    #[inline]
    pub fn spans_jobs(&self) -> bool {
        self.key.is_none()
    }

    /// For a constructor that all members call.
    pub fn next_child_key(&self) -> Option<u64> {
        Some(mix(self.key?, self.children.fetch_add(1, Relaxed)))
    }

    #[inline]
    pub fn team(&self, context: &Context) -> Result<&Team, Failure> {
        match self.team.get() {
            Some(team) => Ok(team),
            None => self.create_team(context),
        }
    }

    pub fn neighborhood(&self) -> Result<&Neighborhood, Failure> {
        if let Some(neighborhood) = self.neighborhood.get() {
            return Ok(neighborhood);
        }
        let neighbors = self.mpi.neighbors(self.handle)?;
        let neighbors = neighbors.ok_or_else(|| Failure::new(abi::ERR_TOPOLOGY, "the communicator has no topology"))?;
        Ok(self.neighborhood.get_or_init(|| Neighborhood::new(&neighbors)))
    }

    pub fn update_name(&self) {
        if let Some(team) = self.team.get()
            && let Ok(name) = self.mpi.name(self.handle)
            && !name.is_empty()
        {
            team.set_name(&name);
        }
    }

    /// The standard lets only one thread at a time start a collective here, so this needs no exchange.
    #[inline]
    pub fn count_served(&self, bytes: usize) {
        self.served_bytes.store(self.served_bytes.load(Relaxed).wrapping_add(bytes as u64), Relaxed);
    }

    /// The handle must still be live.
    pub fn set_freed(&self, is_freed: bool) {
        self.returned_errors.store(self.mpi.error_handler(self.handle) == Some(self.mpi.errors_return), Relaxed);
        self.is_freed.store(is_freed, Release);
    }

    /// Whose error handler is called, if any is. A request may outlive its communicator.
    pub fn error_handle(&self) -> Option<Handle> {
        match self.is_freed.load(Acquire) {
            false => Some(self.handle),
            true => (!self.returned_errors.load(Relaxed)).then_some(self.mpi.world),
        }
    }

    #[cold]
    fn create_team(&self, context: &Context) -> Result<&Team, Failure> {
        let members = self.mpi.world_ranks(self.handle)?;
        let (key, members) = self.key.zip(members).expect("a communicator with a key lies within this job");
        let _creating = CREATING.lock();
        if let Some(team) = self.team.get() {
            return Ok(team);
        }
        let team = context.team(members, TeamOptions { id: TeamId::Unique(key), is_reproducible: false })?;
        let team = self.team.get_or_init(|| team);
        self.update_name();
        Ok(team)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        summary::add_served(*self.served_bytes.get_mut());
    }
}

impl Neighborhood {
    /// In a Cartesian dimension, what is sent downwards arrives from above. That matters if both neighbours are one rank.
    fn new(Neighbors { sources, targets, is_cartesian }: &Neighbors) -> Self {
        let existing = |ranks: &[Option<usize>], swap: usize| {
            (0..ranks.len()).filter_map(|block| Some((ranks[block ^ swap]?, block ^ swap))).unzip()
        };
        let (targets, sent_blocks) = existing(targets, 0);
        let (sources, received_blocks) = existing(sources, usize::from(*is_cartesian));
        Self { targets, sources, sent_blocks, received_blocks }
    }
}
