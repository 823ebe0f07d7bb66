//! Compares the members' histories.

use allhands_schedule::Rank;

use crate::description::Description;
use crate::history::Record;
use crate::surveys::Snapshot;
use crate::team::TeamInfo;

/// The members that passed the same arguments.
pub(super) struct Group {
    pub description: Description,
    pub ranks: Vec<Rank>,
    /// Where the first of them has made the call.
    pub site: Option<String>,
}

/// A call on which members differ.
pub(crate) struct Disagreement {
    pub(super) call: u64,
    /// Two or more, the largest first.
    pub(super) groups: Vec<Group>,
}

impl Disagreement {
    /// The oldest of this rank's calls, `own`, that another member made differently.
    pub fn find(own: &[Record], team: &TeamInfo, snapshot: &Snapshot) -> Option<Self> {
        own.iter().map(|record| Self::on_call(record.id, team, snapshot)).find(|found| found.groups.len() > 1)
    }

    /// Whether further members' calls could no longer change who is the odd one.
    pub fn has_majority(&self, members: usize) -> bool {
        let heard: usize = self.groups.iter().map(|group| group.ranks.len()).sum();
        2 * self.groups[0].ranks.len() > members || heard == members
    }

    fn on_call(call: u64, team: &TeamInfo, snapshot: &Snapshot) -> Self {
        let mut groups = Vec::<Group>::new();
        for status in team.members.iter().filter_map(|member| snapshot.ranks.get(member)) {
            let Some(record) = status.history.iter().find(|record| record.id == call) else { continue };
            match groups.iter_mut().find(|group| group.description == record.description) {
                Some(group) => group.ranks.push(status.rank),
                None => groups.push(Group {
                    description: record.description,
                    ranks: vec![status.rank],
                    site: status.site_of(team.key, call).map(str::to_owned),
                }),
            }
        }
        groups.sort_by_key(|group| std::cmp::Reverse(group.ranks.len()));
        Self { call, groups }
    }
}
