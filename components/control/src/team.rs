//! What the control plane reads about this rank's teams.

use std::sync::Arc;

use allhands_schedule::Rank;
use serde::{Deserialize, Serialize};

use crate::error::TeamError;
use crate::history::Record;
use crate::message::Participation;

/// Equal on all members of a team, and different for every other team.
pub type TeamKey = u64;

/// What identifies a team to ranks and to people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TeamInfo {
    /// See [`TeamKey`].
    pub key: TeamKey,
    /// The number that coll-trace shows as `team_id`.
    pub id: u64,
    /// The name that the user gave.
    pub name: Option<String>,
    /// Each member's rank in the job.
    pub members: Arc<[Rank]>,
}

/// The team registry. Reading it never waits for the application, so a rank answers even while it is stuck.
pub trait Teams {
    /// A team that exists here, or did a short while ago.
    fn info(&self, team: TeamKey) -> Option<TeamInfo>;

    /// The latest collectives on the team, oldest first.
    fn history(&self, team: TeamKey) -> Vec<Record>;

    /// The id of the team's latest untagged call, which later posts of other requests may have pushed out of the history.
    fn latest_init(&self, _team: TeamKey) -> Option<u64> {
        None
    }

    /// The latest call on the team. Unlike the history, this may be a send or a receive.
    fn latest_call(&self, team: TeamKey) -> Option<Record>;

    /// Where the program has made a call, if its way in knows. The first look at a site may be slow.
    fn call_site(&self, _team: TeamKey, _call: Record) -> Option<Arc<str>> {
        None
    }

    /// Why the team has failed, if it has.
    fn error(&self, team: TeamKey) -> Option<TeamError>;

    /// The teams on which this rank has made calls, the latest first.
    fn by_latest_call(&self) -> Vec<TeamKey>;

    /// This rank's part in a call on GPU memory, if it has one or is about to.
    fn participation(&self, team: TeamKey, call: u64) -> Option<Participation>;
}
