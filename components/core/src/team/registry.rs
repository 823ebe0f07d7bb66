//! The teams by key, so that the control plane's thread can read their histories and fail them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allhands_control::{Participation, Record, TeamError, TeamInfo, TeamKey, Teams};
use foldhash::HashMap;

use super::state::TeamState;
use crate::error::Error;

/// A rank that has finished with a team may still be asked about it by one that has not.
const KEPT_DESTROYED_TEAMS: usize = 16;
const KEPT_EARLY_ERRORS: usize = 64;

#[derive(Default)]
pub(crate) struct Registry {
    tables: Mutex<Tables>,
    failures: AtomicU64,
}

#[derive(Default)]
struct Tables {
    live: HashMap<TeamKey, Arc<TeamState>>,
    destroyed: VecDeque<Arc<TeamState>>,
    /// The errors of teams that do not exist here, perhaps only not yet.
    early_errors: VecDeque<(TeamKey, Error)>,
}

impl Tables {
    fn find(&self, key: TeamKey) -> Option<&Arc<TeamState>> {
        self.live.get(&key).or_else(|| self.destroyed.iter().find(|team| team.key == key))
    }
}

impl Registry {
    pub(super) fn add(&self, team: Arc<TeamState>) {
        let mut tables = self.tables();
        if let Some((_, error)) = tables.early_errors.iter().rfind(|(key, _)| *key == team.key) {
            team.error.get_or_init(|| error.clone());
        }
        tables.live.insert(team.key, team);
    }

    pub(super) fn remove(&self, key: TeamKey) {
        let mut tables = self.tables();
        if let Some(team) = tables.live.remove(&key) {
            tables.destroyed.truncate(KEPT_DESTROYED_TEAMS - 1);
            tables.destroyed.push_front(team);
        }
    }

    /// Fails a team on this rank alone. The first error stays.
    pub fn fail(&self, key: TeamKey, error: Error) {
        let mut tables = self.tables();
        if let Some(team) = tables.find(key) {
            team.error.get_or_init(|| error);
            self.failures.fetch_add(1, Release);
        } else {
            tables.early_errors.truncate(KEPT_EARLY_ERRORS - 1);
            tables.early_errors.push_front((key, error));
        }
    }

    /// Changes whenever a team here has failed, so that nobody needs to look at all of them meanwhile.
    pub fn failures(&self) -> u64 {
        self.failures.load(Acquire)
    }

    pub fn failed_teams(&self) -> Vec<TeamKey> {
        self.tables().live.values().filter(|team| team.error().is_some()).map(|team| team.key).collect()
    }

    fn find(&self, key: TeamKey) -> Option<Arc<TeamState>> {
        self.tables().find(key).cloned()
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Teams for Registry {
    fn info(&self, team: TeamKey) -> Option<TeamInfo> {
        Some(self.find(team)?.info())
    }

    fn history(&self, team: TeamKey) -> Vec<Record> {
        self.find(team).map(|team| team.history.latest()).unwrap_or_default()
    }

    fn latest_init(&self, team: TeamKey) -> Option<u64> {
        self.find(team)?.latest_init()
    }

    fn latest_call(&self, team: TeamKey) -> Option<Record> {
        self.find(team)?.latest_record()
    }

    fn call_site(&self, team: TeamKey, call: Record) -> Option<Arc<str>> {
        Some(self.find(team)?.sites.find(call)?.label())
    }

    fn error(&self, team: TeamKey) -> Option<TeamError> {
        Some(self.find(team)?.error()?.to_team_error())
    }

    fn by_latest_call(&self) -> Vec<TeamKey> {
        let tables = self.tables();
        let all = tables.live.values().chain(&tables.destroyed);
        let mut used: Vec<_> = all.map(|team| (team.latest_call.load(Relaxed), team.key)).collect();
        drop(tables);
        used.retain(|(latest_call, _)| *latest_call > 0);
        used.sort_unstable();
        used.into_iter().rev().map(|(_, key)| key).collect()
    }

    fn participation(&self, team: TeamKey, call: u64) -> Option<Participation> {
        let team = self.find(team)?;
        // In this order, because a post joins its negotiation before the next is counted.
        let has_passed = team.tagged_posts.has_passed(call);
        let participation = team.participations().get(&call).copied();
        participation.or(has_passed.then_some(Participation::Bypassed))
    }
}
