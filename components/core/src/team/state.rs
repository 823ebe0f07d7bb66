//! The part of a team that every thread may read, without the engine's lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use allhands_control::{History, Participation, Record, TeamInfo, TeamKey};
use allhands_settings::printable;
use foldhash::HashMap;

use super::layout::Layout;
use super::sites::Sites;
use super::tagged_posts::TaggedPosts;
use crate::error::{Error, ErrorKind};
use crate::job::Job;

/// A name is cut off after this many characters.
const MAX_NAME_CHARS: usize = 128;
const READ_ATTEMPTS: usize = 100;
const NO_INIT: u64 = u64::MAX;

pub(crate) struct TeamState {
    pub key: TeamKey,
    /// The number that coll-trace and messages show.
    pub id: u64,
    pub layout: Arc<Layout>,
    /// Whether the library made the team for itself. Nobody hears of such a team, and nothing watches it.
    pub is_internal: bool,
    name: Mutex<Option<String>>,
    /// Once set, every call on the team fails with it.
    pub(super) error: OnceLock<Error>,
    has_announced_error: AtomicBool,
    pub(super) history: History,
    /// The id of the latest untagged call, or [`NO_INIT`].
    latest_init: AtomicU64,
    pub sites: Sites,
    /// Sends and receives have a history of their own, so that they cannot push collectives out of that.
    point_to_point: History<4>,
    /// Whether the latest call was one of those.
    is_latest_point_to_point: AtomicBool,
    /// Orders the teams of a context by their latest calls. It is zero before the first.
    pub(super) latest_call: AtomicU64,
    participations: Mutex<HashMap<u64, Participation>>,
    pub(super) tagged_posts: TaggedPosts,
    /// Whether any of its calls on streams have a route, which its other calls must then look out for.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub has_route: AtomicBool,
}

impl TeamState {
    pub(super) fn new(key: TeamKey, id: u64, layout: Arc<Layout>, is_internal: bool) -> Self {
        Self {
            key,
            id,
            layout,
            is_internal,
            name: Mutex::default(),
            error: OnceLock::new(),
            has_announced_error: AtomicBool::new(false),
            history: History::default(),
            latest_init: AtomicU64::new(NO_INIT),
            sites: Sites::default(),
            point_to_point: History::default(),
            is_latest_point_to_point: AtomicBool::new(false),
            latest_call: AtomicU64::new(0),
            participations: Mutex::default(),
            tagged_posts: TaggedPosts::default(),
            has_route: AtomicBool::new(false),
        }
    }

    /// This rank's index among the members.
    #[inline]
    pub fn rank(&self) -> usize {
        self.layout.me
    }

    #[inline]
    pub fn error(&self) -> Option<&Error> {
        self.error.get()
    }

    /// Tells the context's owner of a failure, once.
    #[cold]
    pub fn announce_error(&self, job: &Job, error: &Error) {
        if error.kind() != ErrorKind::Closed
            && let Some(announce) = job.options.on_failure
            && !self.is_internal
            && !self.has_announced_error.swap(true, Relaxed)
        {
            announce(error, &job.settings);
        }
    }

    pub fn name(&self) -> Option<String> {
        self.name.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// An empty name takes the name away.
    pub fn set_name(&self, name: &str) {
        let name = printable(&name.chars().take(MAX_NAME_CHARS).collect::<String>());
        *self.name.lock().unwrap_or_else(PoisonError::into_inner) = Some(name).filter(|name| !name.is_empty());
    }

    pub fn info(&self) -> TeamInfo {
        TeamInfo { key: self.key, id: self.id, name: self.name(), members: self.layout.shared_members() }
    }

    /// The calls on GPU memory in which this rank has a part or is about to, by the ids of their records.
    pub fn participations(&self) -> MutexGuard<'_, HashMap<u64, Participation>> {
        self.participations.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only the engine calls this. `serial` counts the context's records.
    #[inline]
    pub(super) fn record(&self, record: Record, serial: u64) {
        self.history.push(record);
        if !record.is_own_post() {
            self.latest_init.store(record.id, Release);
        }
        self.is_latest_point_to_point.store(false, Release);
        self.latest_call.store(serial, Relaxed);
    }

    /// The same for a send or a receive.
    #[inline]
    pub(super) fn record_point_to_point(&self, record: Record, serial: u64) {
        self.point_to_point.push(record);
        self.is_latest_point_to_point.store(true, Release);
        self.latest_call.store(serial, Relaxed);
    }

    pub(super) fn latest_init(&self) -> Option<u64> {
        Some(self.latest_init.load(Acquire)).filter(|id| *id != NO_INIT)
    }

    pub(super) fn latest_record(&self) -> Option<Record> {
        if !self.is_latest_point_to_point.load(Acquire) {
            return self.history.latest().pop();
        }
        // A read gives nothing only if writes have overtaken it.
        std::iter::repeat_with(|| self.point_to_point.latest().pop()).take(READ_ATTEMPTS).flatten().next()
    }
}
