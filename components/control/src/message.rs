//! What ranks tell each other.

use std::sync::Arc;
use std::time::Duration;

use allhands_schedule::Rank;
use serde::{Deserialize, Serialize};

use crate::error::TeamError;
use crate::history::Record;
use crate::team::{TeamInfo, TeamKey, Teams};
use crate::timers::{BLOCKED_AGAIN, POLLING_EXPIRY};

/// A control message. A driver only carries it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message(pub(crate) Body);

impl Message {
    /// The bytes for the wire.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a message has only plain data")
    }

    /// `None` if the bytes are no message.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    /// News for the whole job. It is also each side's first message on a link, with all that the sender knows.
    Notices(Vec<Notice>),
    /// The sender closes its context.
    Goodbye,
    /// The sender closes this link, and lives on.
    Disconnect,
    Query {
        target: Rank,
        team: TeamKey,
    },
    Answer {
        target: Rank,
        team: TeamKey,
        answer: Answer,
    },
    Survey {
        id: SurveyId,
        topic: Topic,
    },
    Replies {
        id: SurveyId,
        replies: Replies,
    },
    /// The stall that the initiator has surveyed is in a printed report.
    StallReported {
        id: SurveyId,
    },
    /// Asks the lower rank `to` to open the data connection.
    DialRequest {
        from: Rank,
        to: Rank,
    },
    ParticipationQuery {
        from: Rank,
        to: Rank,
        token: u64,
        team: TeamKey,
        call: u64,
    },
    ParticipationAnswer {
        from: Rank,
        to: Rank,
        token: u64,
        participation: Participation,
    },
}

impl Body {
    /// Whether every rank that it names is one of a job of this size. The rest of the crate relies on that.
    pub fn fits_job(&self, size: usize) -> bool {
        let is_rank = |rank: &Rank| (*rank as usize) < size;
        match self {
            Self::Notices(notices) => notices.iter().all(|notice| match notice {
                Notice::Dead(rank) => is_rank(rank),
                Notice::TeamFailed(..) => true,
            }),
            Self::Goodbye | Self::Disconnect => true,
            Self::Query { target, .. } | Self::Answer { target, .. } => is_rank(target),
            Self::Survey { id, .. } | Self::StallReported { id } => is_rank(&id.initiator),
            Self::Replies { replies, .. } => {
                let members = replies.teams.iter().flat_map(|team| team.members.iter());
                replies.ranks.iter().flat_map(RankStatus::named_ranks).chain(members).all(is_rank)
            }
            Self::DialRequest { from, to }
            | Self::ParticipationQuery { from, to, .. }
            | Self::ParticipationAnswer { from, to, .. } => is_rank(from) && is_rank(to),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Notice {
    Dead(Rank),
    TeamFailed(TeamKey, TeamError),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    /// From the target itself.
    Present {
        history: Vec<Record>,
        error: Option<TeamError>,
        accept_blocked_for: Option<Duration>,
        /// About how many ranks wait for the target, as seen along the way that this answer has come.
        waiters: u32,
    },
    /// From a rank that saw the target close its context.
    Left,
    /// From a rank that can reach the target's host, but gets no answer from the process.
    Stopped,
}

/// A peer's part in a call on GPU memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Participation {
    /// It takes part, or is about to.
    Participating,
    /// It takes part, and has posted the call on no stream.
    Plain,
    /// It has put the call on its team's route for streams, with this ticket.
    OnRoute(u32),
    /// It has made the call without negotiating, or has finished negotiating.
    Bypassed,
    /// It has set the call up on host buffers, and has no record of this post.
    Initialized,
    /// It has no record of the call.
    NotPosted,
    /// It has died, left or become unreachable.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SurveyId {
    pub initiator: Rank,
    /// Counts the initiator's surveys.
    pub number: u64,
}

/// Why a survey is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Topic {
    Stall,
    Timeout,
    Status,
    /// Only the team's members reply, with their histories.
    Mismatch(TeamKey),
}

/// Some ranks' replies to a survey.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Replies {
    pub ranks: Vec<RankStatus>,
    /// The teams that the replies mention, apart from those that have crossed this link before.
    pub teams: Vec<TeamInfo>,
}

/// One rank's reply to a survey.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RankStatus {
    pub rank: Rank,
    /// The longest first.
    pub waits: Vec<WaitStatus>,
    /// Whether a call was blocked a moment ago. It may then be waiting again, but too briefly to be in `waits`.
    pub has_just_moved: bool,
    /// Whether it goes on making calls that end. Its waits are then not what keeps it from other calls.
    pub is_busy: bool,
    /// The teams that it used last, the latest first.
    pub positions: Vec<Position>,
    /// Whether it has made calls on teams that are not in `positions`.
    pub has_more_teams: bool,
    /// Its calls on the team of a [`Topic::Mismatch`].
    pub history: Vec<Record>,
    /// The peers that it saw close their contexts.
    pub left: Vec<Rank>,
    /// A digest of the causes in the latest stall report that it printed, if that stall goes on here.
    pub last_report: Option<u64>,
    /// Where the program has made the calls in this reply, as far as that is known.
    pub sites: Vec<CallsOfSite>,
}

/// The calls that come from one place in the program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CallsOfSite {
    site: Arc<str>,
    team: TeamKey,
    calls: Vec<u64>,
}

impl RankStatus {
    pub fn note_site(&mut self, team: TeamKey, call: Record, teams: &dyn Teams) {
        let Some(site) = teams.call_site(team, call) else { return };
        match self.sites.iter_mut().find(|known| known.team == team && known.site == site) {
            Some(known) => known.calls.push(call.id),
            None => self.sites.push(CallsOfSite { site, team, calls: vec![call.id] }),
        }
    }

    pub fn site_of(&self, team: TeamKey, call: u64) -> Option<&str> {
        self.sites.iter().find(|known| known.team == team && known.calls.contains(&call)).map(|known| &*known.site)
    }

    fn named_ranks(&self) -> impl Iterator<Item = &Rank> {
        self.waits.iter().flat_map(|wait| &wait.awaited).chain(&self.left).chain([&self.rank])
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WaitStatus {
    pub team: TeamKey,
    pub call: Record,
    pub is_on_subset: bool,
    pub blocked_for: Duration,
    /// The time since the application last drove the call.
    pub untested_for: Duration,
    pub awaited: Vec<Rank>,
    /// The timeout, if it has run out.
    pub expired: Option<Duration>,
}

impl WaitStatus {
    /// Whether the application still drives the call. If not, the rank is not really waiting.
    pub fn is_polled(&self) -> bool {
        self.untested_for < POLLING_EXPIRY
    }

    /// Whether it is too early to tell that the application has stopped driving the call.
    pub fn may_be_unpolled(&self) -> bool {
        (BLOCKED_AGAIN..POLLING_EXPIRY).contains(&self.untested_for)
    }
}

/// How far a rank has come on a team.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Position {
    pub team: TeamKey,
    pub last: Record,
    /// The highest sequence number among its calls.
    pub sequence: u64,
}
