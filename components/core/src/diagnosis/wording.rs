//! The text of verdicts and reports. The first line names the team, the call and the rank to look at.

use std::fmt::Write;
use std::time::Duration;

use allhands_schedule::{Fault, Rank};
use allhands_settings::printable;
use allhands_tl::mesh::Fate;

use super::board::Testimony;
use super::history::Record;
use super::inquiry::{Case, Disagreement, Testimonies};
use crate::{Error, ErrorKind};

/// Lists are cut off here.
const LISTED: usize = 16;

impl Case {
    pub(super) fn mismatch(&self, Disagreement { id, camps }: &Disagreement) -> Error {
        let (usual, odd) = (camps[0].0, camps[camps.len() - 1].1[0]);
        let call = Record { id: *id, description: usual }.place();
        let mut text = format!("mismatch on team {} in {call} ({}): ", self.log.label, usual.collective());
        let _ = write!(text, "{} disagrees with the others", self.name(odd));
        for (description, ranks) in camps.iter().rev().take(LISTED) {
            let is_subtle = *description != usual && description.to_string() == usual.to_string();
            let remark = if is_subtle { ", with other block sizes or settings" } else { "" };
            let _ = write!(text, "\n  {} passed: {description}{remark}", self.list(ranks));
        }
        self.blame(ErrorKind::Mismatch, odd, text)
    }

    pub(super) fn misfit(&self, call: Record, peer: Rank) -> Error {
        let (team, sender, receiver) = (self.log.label, self.name(peer), self.name(self.job.rank));
        let causes = "the two give different sizes for a block, or differed in a call too long ago to recall";
        self.blame(ErrorKind::Mismatch, peer, format!("mismatch on team {team} in {call}: what {sender} sent does not fit\n  {receiver} expected other data: {causes}"))
    }

    pub(super) fn timeout(&self, call: Record, limit: Duration, callers: &[Rank], heard: &Testimonies) -> Error {
        let (first, absences) = self.absences(call, callers, heard);
        let text = format!("timeout on team {} after {} s in {call}: {absences}", self.log.label, limit.as_secs_f64());
        Error::blaming(ErrorKind::TimedOut, first.and_then(|rank| self.team_rank(rank)), text)
    }

    pub(super) fn stall(&self, call: Record, waited: Duration, callers: &[Rank], heard: &Testimonies) -> String {
        let (team, (_, absences)) = (self.log.label, self.absences(call, callers, heard));
        format!(
            "stall on team {team} for {:.0} s in {call}: {absences}\n  the call goes on waiting",
            waited.as_secs_f64()
        )
    }

    pub(super) fn loss(&self, peer: Rank, fate: &Fate) -> Error {
        let what = match fate {
            Fate::Died => "has died".to_owned(),
            Fate::Left => "has exited or destroyed its context, but a call still needs it".to_owned(),
            Fate::Unreachable(cause) => {
                format!("cannot be reached from {}: {cause}", self.job.hosts[self.job.rank as usize])
            }
        };
        self.blame(
            ErrorKind::PeerLost,
            peer,
            format!("lost a peer on team {}: {} {what}", self.log.label, self.name(peer)),
        )
    }

    /// A fault that needs no inquiry.
    pub(super) fn fault(&self, call: Record, fault: Fault) -> Error {
        let limit = self.job.settings.unexpected_limit;
        let (kind, rank, what) = match fault {
            Fault::Mismatch(peer) => return self.misfit(call, peer),
            Fault::Lost(peer) => (ErrorKind::PeerLost, peer, "has closed or lost its connection".to_owned()),
            Fault::Garbled(peer) => (ErrorKind::Io, peer, "sent a damaged message".to_owned()),
            Fault::Revoked(peer) => (ErrorKind::PeerLost, peer, "gave the call up while its data was read".to_owned()),
            Fault::Flooded(peer) => {
                (ErrorKind::OutOfMemory, peer, format!("is more than {limit} bytes ahead (ALLHANDS_UNEXPECTED_LIMIT)"))
            }
            Fault::SendRefused(code) => {
                (ErrorKind::Io, self.job.rank, format!("may not send: {}", std::io::Error::from_raw_os_error(code)))
            }
            Fault::OutOfMemory => (ErrorKind::OutOfMemory, self.job.rank, "ran out of memory for messages".to_owned()),
            Fault::Reduction => {
                (ErrorKind::InvalidArgument, self.job.rank, "got an error from its reduction callback".to_owned())
            }
        };
        self.blame(kind, rank, format!("failure on team {} in {call}: {} {what}", self.log.label, self.name(rank)))
    }

    /// This rank cannot or will not go on, and the others must not wait for it.
    pub fn given_up(&self, kind: ErrorKind, reason: &str) -> Error {
        let text =
            format!("team {} was aborted by {}: {}", self.log.label, self.name(self.job.rank), printable(reason));
        self.blame(kind, self.job.rank, text)
    }

    /// The first rank that has not reached `call`, and a text on all such.
    fn absences(&self, call: Record, callers: &[Rank], heard: &Testimonies) -> (Option<Rank>, String) {
        let has_arrived = |rank: &Rank| heard.get(rank).is_some_and(|testimony| testimony.has_reached(call));
        let absent: Vec<_> = callers.iter().copied().filter(|rank| !has_arrived(rank)).collect();
        let mut text = match absent[..] {
            [] => {
                return (
                    None,
                    "no rank is missing; one may have stopped making progress, or a link is slow".to_owned(),
                );
            }
            [only] => format!("{} has not arrived", self.name(only)),
            [first, ..] => format!("{} and {} more have not arrived", self.name(first), absent.len() - 1),
        };
        for rank in absent.iter().take(LISTED) {
            let doing = heard.get(rank).map_or("does not answer".to_owned(), Testimony::last_deed);
            let _ = write!(text, "\n  {} {doing}", self.name(*rank));
        }
        (Some(absent[0]), text)
    }

    fn blame(&self, kind: ErrorKind, rank: Rank, text: String) -> Error {
        Error::blaming(kind, self.team_rank(rank), text)
    }

    /// A flood may come from a rank outside the team.
    fn team_rank(&self, rank: Rank) -> Option<usize> {
        self.team.members().iter().position(|member| *member == rank)
    }

    fn name(&self, rank: Rank) -> String {
        let host = &self.job.hosts[rank as usize];
        match self.team_rank(rank) {
            Some(rank) => format!("rank {rank} on {host}"),
            None => format!("the context's rank {rank} on {host}, which is not in this team,"),
        }
    }

    fn list(&self, ranks: &[Rank]) -> String {
        let numbers: Vec<_> =
            ranks.iter().take(LISTED).filter_map(|rank| Some(self.team_rank(*rank)?.to_string())).collect();
        match ranks.len() {
            1 => format!("rank {}", numbers[0]),
            ..=LISTED => format!("ranks {}", numbers.join(", ")),
            all => format!("ranks {} and {} more", numbers.join(", "), all - LISTED),
        }
    }
}

impl Testimony {
    fn has_reached(&self, call: Record) -> bool {
        let is_later =
            |record: &Record| record.sequence().zip(call.sequence()).is_some_and(|(theirs, ours)| theirs > ours);
        self.records.iter().any(|record| record.id == call.id || is_later(record))
    }

    fn last_deed(&self) -> String {
        let deed = match self.records.last() {
            Some(record) => format!("last did {record}"),
            None if self.has_team => "has made no call on this team".to_owned(),
            None => "has not created this team".to_owned(),
        };
        self.stalled_on.map_or(deed.clone(), |team| format!("{deed}, and is waiting on team {team}"))
    }
}
