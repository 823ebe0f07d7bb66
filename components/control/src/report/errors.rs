//! The errors with which a team fails.

use std::time::Duration;

use allhands_schedule::{Fault, Rank};

use super::disagreement::Disagreement;
use super::names;
use crate::error::{ErrorKind, TeamError};
use crate::history::Record;
use crate::interface::{Config, Misfit};
use crate::team::TeamInfo;

/// A mismatch lists at most this many different calls.
const MAX_GROUPS: usize = 16;

/// How a peer was lost.
pub(crate) enum Loss {
    Dead,
    Left,
    Unreachable(String),
}

/// The error of a team that this rank cannot or will not go on with.
pub fn aborted(config: &Config, team: &TeamInfo, kind: ErrorKind, reason: &str) -> TeamError {
    let wording = Wording::new(config, team);
    let message = format!("{} was aborted by {}: {reason}", names::team(team), wording.rank(config.rank));
    wording.error(kind, Some(config.rank), message)
}

/// What set-up says of a peer that it cannot reach.
pub fn unreachable_at_start(config: &Config, peer: Rank, cause: &str) -> String {
    let advice = "ALLHANDS_NET chooses the network, and ALLHANDS_PORT_RANGE the ports";
    format!("{} {}; {advice}", names::rank_in_full(config, peer), cannot_be_reached(config, cause))
}

fn cannot_be_reached(config: &Config, cause: &str) -> String {
    format!("cannot be reached from {}: {cause}", config.processes[config.rank as usize].host)
}

/// Words the errors of one team.
pub(crate) struct Wording<'a> {
    config: &'a Config,
    team: &'a TeamInfo,
}

impl<'a> Wording<'a> {
    pub fn new(config: &'a Config, team: &'a TeamInfo) -> Self {
        Self { config, team }
    }

    pub fn mismatch(&self, Disagreement { call, groups }: &Disagreement) -> TeamError {
        let usual = groups[0].description;
        let odd_rank = groups[groups.len() - 1].ranks[0];
        let mut message = format!(
            "mismatch on {} in {} ({}): {} disagrees with the others",
            names::team(self.team),
            Record { id: *call, description: usual }.place(),
            usual.name(),
            self.rank(odd_rank),
        );
        for group in groups.iter().rev().take(MAX_GROUPS) {
            message += &format!("\n  {} passed: {}", names::ranks(group.ranks.iter().copied()), group.description);
            if group.description != usual && group.description.to_string() == usual.to_string() {
                message += ", with other block sizes or settings";
            }
            message += &names::origin(group.site.as_deref());
        }
        self.error(ErrorKind::Mismatch, Some(odd_rank), message)
    }

    /// A mismatch that the members' histories do not show.
    pub fn misfit(&self, call: Record, sender: Rank, site: Option<&str>) -> TeamError {
        let message = format!(
            "mismatch on {} in {call}{}: what {} sent does not fit\n  {} expected other data: the two give different \
             sizes for a block, have put their calls on CUDA streams in different orders, or differed in a call too long \
             ago to recall",
            names::team(self.team),
            names::origin(site),
            self.rank(sender),
            self.rank(self.config.rank),
        );
        self.error(ErrorKind::Mismatch, Some(sender), message)
    }

    pub fn message_misfit(&self, call: Record, Misfit { sender, len, room, element }: Misfit) -> TeamError {
        let why = match len > room {
            true => format!("has room for only {room}"),
            false => format!("expects elements of {element} bytes"),
        };
        let message = format!(
            "mismatch on {} in {call}: {} sent {len} bytes, but {} {why}",
            names::team(self.team),
            self.rank(sender),
            self.rank(self.config.rank),
        );
        self.error(ErrorKind::Mismatch, Some(sender), message)
    }

    /// `departed` is one of the members that have gone.
    pub fn no_sender_left(&self, call: Record, departed: Rank) -> TeamError {
        let message = format!(
            "lost a peer on {}: {} waits in {call}, but all other members have exited or destroyed their contexts",
            names::team(self.team),
            self.rank(self.config.rank),
        );
        self.error(ErrorKind::PeerLost, Some(departed), message)
    }

    pub(super) fn timeout(&self, call: Record, limit: Duration, late: Option<Rank>, explanation: &str) -> TeamError {
        let team = names::team(self.team);
        let message = format!("timeout on {team} after {} s in {call}: {explanation}", limit.as_secs_f64());
        self.error(ErrorKind::TimedOut, late, message)
    }

    pub fn unexplained_timeout(&self, call: Record, limit: Duration) -> TeamError {
        self.timeout(call, limit, None, "the other ranks could not be asked")
    }

    pub fn loss(&self, peer: Rank, loss: &Loss) -> TeamError {
        let what = match loss {
            Loss::Dead if peer == self.config.rank => "was declared dead by the others".to_owned(),
            Loss::Dead => "has died".to_owned(),
            Loss::Left => "has exited or destroyed its context, but a call still needs it".to_owned(),
            Loss::Unreachable(cause) => cannot_be_reached(self.config, cause),
        };
        let message = format!("lost a peer on {}: {} {what}", names::team(self.team), self.rank(peer));
        self.error(ErrorKind::PeerLost, Some(peer), message)
    }

    pub fn no_descriptors(&self, call: Record, rank: Rank) -> TeamError {
        self.failure(
            ErrorKind::Io,
            call,
            rank,
            "needs a connection, but has reached its limit on open files (ulimit -n)",
        )
    }

    /// A fault that needs no survey.
    pub fn fault(&self, call: Record, fault: Fault) -> TeamError {
        let me = self.config.rank;
        match fault {
            Fault::Mismatch(peer) => self.misfit(call, peer, None),
            Fault::Lost(peer) => self.failure(ErrorKind::PeerLost, call, peer, "has closed or lost its connection"),
            Fault::Garbled(peer) => self.failure(ErrorKind::Io, call, peer, "sent a damaged message"),
            Fault::Revoked(peer) => {
                self.failure(ErrorKind::PeerLost, call, peer, "gave the call up while its data was read")
            }
            Fault::Cancelled => self.failure(ErrorKind::Aborted, call, me, "gave the call up"),
            Fault::SendRefused(code) => {
                let what = format!("may not send: {}", std::io::Error::from_raw_os_error(code));
                self.failure(ErrorKind::Io, call, me, &what)
            }
            Fault::OutOfMemory => self.failure(ErrorKind::OutOfMemory, call, me, "ran out of memory for messages"),
            Fault::Reduction => {
                self.failure(ErrorKind::InvalidArgument, call, me, "got an error from its reduction callback")
            }
        }
    }

    fn failure(&self, kind: ErrorKind, call: Record, culprit: Rank, what: &str) -> TeamError {
        let message = format!("failure on {} in {call}: {} {what}", names::team(self.team), self.rank(culprit));
        self.error(kind, Some(culprit), message)
    }

    /// The culprit may be outside the team, as when its data floods a link.
    fn error(&self, kind: ErrorKind, culprit: Option<Rank>, message: String) -> TeamError {
        let team_rank = self.team.members.iter().position(|member| Some(*member) == culprit);
        TeamError { kind, team_rank, message }
    }

    fn rank(&self, rank: Rank) -> String {
        names::rank_in_full(self.config, rank)
    }
}
