//! Remembers the teams on which this rank will post nothing more, so that their late messages can be dropped.

use std::collections::VecDeque;

use foldhash::HashSet;

/// A message for a team that closed longer ago is kept, within its sender's share.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub(crate) struct ClosedTeams {
    keys: HashSet<u64>,
    oldest_first: VecDeque<u64>,
}

impl ClosedTeams {
    /// Says whether the team is new here.
    pub fn insert(&mut self, team: u64) -> bool {
        if !self.keys.insert(team) {
            return false;
        }
        if self.oldest_first.len() == REMEMBERED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.keys.remove(&oldest);
        }
        self.oldest_first.push_back(team);
        true
    }

    pub fn contains(&self, team: u64) -> bool {
        self.keys.contains(&team)
    }
}
