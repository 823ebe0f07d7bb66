//! One rank's teams, as the control plane reads them.

use std::collections::BTreeMap;

use allhands_control::{Description, History, Record, TeamError, TeamInfo, TeamKey, Teams, Time};

pub struct Membership {
    pub info: TeamInfo,
    pub team_rank: usize,
    /// When the team failed here, and why.
    pub failure: Option<(Time, TeamError)>,
    history: Box<History>,
    latest_call: Option<Record>,
    calls: u64,
}

#[derive(Default)]
pub struct Registry {
    pub teams: BTreeMap<TeamKey, Membership>,
    by_latest_call: Vec<TeamKey>,
}

impl Registry {
    pub fn join(&mut self, info: TeamInfo, team_rank: usize) {
        self.teams.insert(
            info.key,
            Membership { info, team_rank, failure: None, history: Box::default(), latest_call: None, calls: 0 },
        );
    }

    /// Records the team's next call. They count from 1.
    pub fn record(&mut self, team: TeamKey, description: Description) -> Record {
        let membership = self.teams.get_mut(&team).expect("only members call");
        membership.calls += 1;
        let record = Record { id: Record::ordered_id(membership.calls, 0), description };
        membership.history.push(record);
        self.note_latest(team, record)
    }

    /// Records a send or a receive, whose `serial` is unique in the job.
    pub fn record_point_to_point(&mut self, team: TeamKey, description: Description, serial: u64) -> Record {
        self.note_latest(team, Record { id: Record::tagged_id(serial), description })
    }

    fn note_latest(&mut self, team: TeamKey, record: Record) -> Record {
        self.teams.get_mut(&team).expect("only members call").latest_call = Some(record);
        self.by_latest_call.retain(|other| *other != team);
        self.by_latest_call.insert(0, team);
        record
    }

    /// Only a team's first error counts.
    pub fn fail(&mut self, team: TeamKey, error: TeamError, now: Time) {
        if let Some(membership) = self.teams.get_mut(&team) {
            membership.failure.get_or_insert((now, error));
        }
    }
}

impl Teams for Registry {
    fn info(&self, team: TeamKey) -> Option<TeamInfo> {
        Some(self.teams.get(&team)?.info.clone())
    }

    fn history(&self, team: TeamKey) -> Vec<Record> {
        self.teams.get(&team).map_or_else(Vec::new, |membership| membership.history.latest())
    }

    fn latest_call(&self, team: TeamKey) -> Option<Record> {
        self.teams.get(&team)?.latest_call
    }

    fn error(&self, team: TeamKey) -> Option<TeamError> {
        Some(self.teams.get(&team)?.failure.as_ref()?.1.clone())
    }

    fn by_latest_call(&self) -> Vec<TeamKey> {
        self.by_latest_call.clone()
    }

    fn participation(&self, _: TeamKey, _: u64) -> Option<allhands_control::Participation> {
        None
    }
}
