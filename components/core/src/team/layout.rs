//! What plans depend on besides the call: the members, where they sit, and the tuning. Teams that agree in these share
//! one layout, and with it their plans.

use std::sync::{Arc, OnceLock, Weak};

use allhands_cl::{Group, NodeCounts, Policy, Topology};
use allhands_schedule::Rank;
use allhands_settings::{TeamFacts, TransportName, Tuning};
use foldhash::{HashMap, HashSet};

use crate::digest::digest_of;
use crate::error::Error;
use crate::job::Job;
use crate::operation::Subset;

/// Layouts of subsets belong to no team, so only this many are kept.
const MAX_SUBSETS: usize = 4096;

pub(crate) struct Layout {
    /// Equal on all members, and for all teams that share the layout.
    pub id: u64,
    pub topology: Topology,
    /// This rank's index among the members.
    pub me: usize,
    pub tuning: Tuning,
    pub tuning_digest: u64,
    shared_members: OnceLock<Arc<[Rank]>>,
    indices: OnceLock<HashMap<Rank, usize>>,
}

impl Layout {
    fn new(job: &Job, id: u64, members: Vec<Rank>, is_reproducible: bool) -> Result<Self, Error> {
        let mut seen = HashSet::default();
        if let Some(bad) = members.iter().find(|rank| **rank as usize >= job.size() || !seen.insert(**rank)) {
            return Err(Error::invalid(format!(
                "a team names rank {bad} twice, or it is not one of the context's {}",
                job.size()
            )));
        }
        let me = members.iter().position(|rank| *rank == job.rank);
        let me = me.ok_or_else(|| Error::invalid(format!("rank {} is not among the team's members", job.rank)))?;
        let sockets: HashSet<_> = members.iter().map(|rank| &job.locations[*rank as usize][..2]).collect();
        let topology = Topology::new(members, &job.locations, job.oversubscription);
        let NodeCounts { nodes, most_on_a_node: ppn } = topology.node_counts();
        let facts =
            TeamFacts { team_size: topology.members().len(), ppn, nodes, sockets: sockets.len().div_ceil(nodes) };
        let mut tuning = match job.config.has_sections() {
            true => job.config.settings_for(&facts).tuning,
            false => job.settings.tuning.clone(),
        };
        tuning.reproducible |= is_reproducible;
        Ok(Self {
            id,
            topology,
            me,
            tuning_digest: digest_of(&tuning),
            tuning,
            shared_members: OnceLock::new(),
            indices: OnceLock::new(),
        })
    }

    #[inline]
    pub fn members(&self) -> &[Rank] {
        self.topology.members()
    }

    /// The members, for the control plane's thread. A team whose calls never block needs no such copy.
    pub fn shared_members(&self) -> Arc<[Rank]> {
        self.shared_members.get_or_init(|| self.members().into()).clone()
    }

    /// The index of a rank that is a member.
    #[inline]
    pub fn member_of(&self, rank: Rank) -> usize {
        if self.members().get(rank as usize) == Some(&rank) {
            return rank as usize;
        }
        self.indices.get_or_init(|| self.members().iter().copied().zip(0..).collect())[&rank]
    }

    pub fn policy(&self, job: &Job) -> Policy<'_> {
        Policy { tuning: &self.tuning, network: job.network.unwrap_or(TransportName::Tcp), fabric: job.fabric }
    }

    pub fn group(&self) -> Group<'_> {
        self.topology.group(self.me)
    }
}

#[derive(Default)]
pub(super) struct Layouts {
    of_teams: HashMap<u64, Weak<Layout>>,
    of_subsets: HashMap<(u64, Subset), Arc<Layout>>,
}

impl Layouts {
    pub fn of_team(&mut self, job: &Job, members: Vec<Rank>, is_reproducible: bool) -> Result<Arc<Layout>, Error> {
        let id = digest_of(&(&members, is_reproducible));
        if let Some(layout) = self.of_teams.get(&id).and_then(Weak::upgrade) {
            return Ok(layout);
        }
        if self.of_teams.len() == self.of_teams.capacity() {
            self.of_teams.retain(|_, layout| layout.strong_count() > 0);
        }
        let layout = Arc::new(Layout::new(job, id, members, is_reproducible)?);
        self.of_teams.insert(id, Arc::downgrade(&layout));
        Ok(layout)
    }

    pub fn of_subset(&mut self, job: &Job, team: &Layout, subset: Subset) -> Result<Arc<Layout>, Error> {
        if let Some(layout) = self.of_subsets.get(&(team.id, subset)) {
            return Ok(layout.clone());
        }
        let member = |step| {
            team.members().get(subset.start.checked_add_signed(subset.stride.checked_mul(step as isize)?)?).copied()
        };
        let members: Option<_> = (0..subset.size.min(team.members().len() + 1)).map(member).collect();
        let members = members
            .ok_or_else(|| Error::invalid(format!("{subset:?} reaches outside a team of {}", team.members().len())))?;
        let layout = self.of_team(job, members, team.tuning.reproducible)?;
        if self.of_subsets.len() == MAX_SUBSETS {
            self.of_subsets.clear();
        }
        self.of_subsets.insert((team.id, subset), layout.clone());
        Ok(layout)
    }
}
