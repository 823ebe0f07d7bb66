//! The engine's teams. Creating one needs no word from the other members: each works out the same key by itself.

use std::sync::Arc;

use allhands_control::{Description, Record, TeamKey};
use allhands_schedule::Rank;
use slab::Slab;

use super::generations::Generations;
use super::layout::{Layout, Layouts};
use super::registry::Registry;
use super::sequence::Sequence;
use super::state::TeamState;
use crate::call_site::CallSite;
use crate::digest::{digest_of, mix};
use crate::error::Error;
use crate::job::Job;
use crate::operation::Subset;

/// UCC shows a caller's team id with this added, and its own ids below it.
const CALLER_ID_BIT: u64 = 1 << 15;

/// How the members tell a team from others with the same members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum TeamId {
    /// By the order in which they create them.
    #[default]
    InOrder,
    /// By this number, and among teams that reuse it, by their order.
    Given(u64),
    /// By this number, which they have agreed on and never use again.
    Unique(u64),
}

/// What all members must pass alike.
#[derive(Clone, Copy, Debug, Default)]
pub struct TeamOptions {
    /// See [`TeamId`].
    pub id: TeamId,
    /// Turns `ALLHANDS_REPRODUCIBLE` on for this team.
    pub is_reproducible: bool,
}

struct Entry {
    state: Arc<TeamState>,
    sequence: Sequence,
    /// The handle and the requests. The entry goes with the last of them.
    users: usize,
}

pub(crate) struct TeamTable {
    job: Arc<Job>,
    registry: Arc<Registry>,
    entries: Slab<Entry>,
    layouts: Layouts,
    generations: Generations,
    records: u64,
}

impl TeamTable {
    pub fn new(job: Arc<Job>, registry: Arc<Registry>) -> Self {
        Self {
            job,
            registry,
            entries: Slab::new(),
            layouts: Layouts::default(),
            generations: Generations::default(),
            records: 0,
        }
    }

    /// Gives the new team's index. It has one user.
    pub fn create(&mut self, members: Vec<Rank>, options: TeamOptions, is_internal: bool) -> Result<usize, Error> {
        let members_digest = digest_of(&(&members, std::mem::discriminant(&options.id)));
        let layout = self.layouts.of_team(&self.job, members, options.is_reproducible)?;
        let key = match options.id {
            TeamId::InOrder => mix(members_digest, self.generations.next(members_digest, 0)),
            TeamId::Given(id) => mix(mix(members_digest, id), self.generations.next(members_digest, id)),
            TeamId::Unique(id) => mix(members_digest, id),
        };
        let id = match options.id {
            TeamId::Given(id) => CALLER_ID_BIT.wrapping_add(id),
            TeamId::InOrder | TeamId::Unique(_) => key % CALLER_ID_BIT,
        };
        let state = Arc::new(TeamState::new(key, id, layout, is_internal));
        if !is_internal {
            self.registry.add(state.clone());
        }
        let sequence = Sequence::new(key, state.tagged_posts.clone());
        Ok(self.entries.insert(Entry { state, sequence, users: 1 }))
    }

    #[inline]
    pub fn state(&self, team: usize) -> &Arc<TeamState> {
        &self.entries[team].state
    }

    #[inline]
    pub fn sequence(&mut self, team: usize) -> &mut Sequence {
        &mut self.entries[team].sequence
    }

    pub fn layout_of_subset(&mut self, team: usize, subset: Subset) -> Result<Arc<Layout>, Error> {
        self.layouts.of_subset(&self.job, &self.entries[team].state.layout, subset)
    }

    /// Adds to the history that peers can ask for.
    #[inline(always)]
    pub fn record(&mut self, team: &TeamState, record: Record, site: Option<CallSite>) {
        record_in(team, record, site, &mut self.records);
    }

    /// The same, for a caller that has only the team's index.
    #[inline(always)]
    pub fn record_at(&mut self, team: usize, record: Record, site: Option<CallSite>) {
        record_in(&self.entries[team].state, record, site, &mut self.records);
    }

    /// Notes a send or a receive as the team's latest call. No other rank has a record with its id.
    #[inline]
    pub fn record_point_to_point(&mut self, team: &TeamState, description: Description) -> Record {
        self.records += 1;
        let record = Record { id: Record::tagged_id(mix(self.job.rank.into(), self.records)), description };
        team.record_point_to_point(record, self.records);
        record
    }

    #[inline]
    pub fn add_user(&mut self, team: usize) {
        self.entries[team].users += 1;
    }

    /// Gives the team's key if that was its last user.
    #[inline]
    pub fn remove_user(&mut self, team: usize) -> Option<TeamKey> {
        self.entries[team].users -= 1;
        (self.entries[team].users == 0).then(|| {
            let key = self.entries.remove(team).state.key;
            self.registry.remove(key);
            key
        })
    }

    pub fn has_failed_team(&self) -> bool {
        self.entries.iter().any(|(_, entry)| entry.state.error().is_some())
    }
}

/// `records` counts those of all teams.
#[inline(always)]
fn record_in(team: &TeamState, record: Record, site: Option<CallSite>, records: &mut u64) {
    if let Some(site) = site {
        team.sites.note(record, site);
    }
    *records += 1;
    team.record(record, *records);
}
