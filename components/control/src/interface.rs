//! What goes into the control plane, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use allhands_schedule::{Fault, Rank};

use crate::error::TeamError;
use crate::history::Record;
use crate::message::{Message, Participation};
use crate::team::TeamKey;

/// The time since a moment of the driver's choice.
pub type Time = Duration;

/// What the control plane knows from the start.
#[derive(Clone, Debug)]
pub struct Config {
    /// This rank.
    pub rank: Rank,
    /// Every rank of the job.
    pub processes: Arc<[Process]>,
    /// How long a call may need a link that is down.
    pub link_timeout: Duration,
    /// How long a call may be blocked before the job reports it.
    pub stall_report: Option<Duration>,
}

impl Config {
    /// Whether there is a network between this rank and the peer.
    pub(crate) fn is_remote(&self, peer: Rank) -> bool {
        self.processes[peer as usize].namespace != self.processes[self.rank as usize].namespace
    }
}

/// Where a rank runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// The host's name.
    pub host: String,
    /// The process's id on that host.
    pub pid: u32,
    /// Equal for ranks with no network between them.
    pub namespace: u64,
}

/// A connection, by a number that the driver never uses again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub usize);

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    /// An edge of the overlay. It stays open, so that its end tells of the peer's.
    Neighbour,
    /// A direct link to a rank that keeps a call waiting, to see whether it can be reached.
    Probe,
    /// The TCP transport's. The control plane only sees to it that it gets opened.
    Data,
}

/// Why an attempt to connect has failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DialError {
    /// The peer's host says that nobody listens there, or a firewall on the way says so.
    Refused(String),
    /// There was no answer, no route, or an answer from something else.
    Unreachable(String),
    /// This process has reached its limit on open files.
    NoDescriptors,
}

/// How a connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkEnd {
    /// The peer's kernel closed it, as it does when a process ends.
    Closed,
    /// It was reset after the peer's host had taken all that we sent. A kernel does that when a process ends with
    /// unread data, but so may a firewall.
    Reset,
    /// It failed in any other way, which says nothing about the peer.
    Broken,
}

/// What has become of a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerState {
    /// Nothing is known against it.
    Alive,
    /// It could not be reached from here for the link timeout. It may come back.
    Unreachable,
    /// It has closed its context, or had already gone when it was called.
    Left,
    /// Its process ended without closing its context, or the job has written it off.
    Dead,
}

/// A call that does not move, or that has run into trouble.
#[derive(Clone, Debug)]
pub struct Wait {
    /// Its team.
    pub team: TeamKey,
    /// The post.
    pub call: Record,
    /// The ranks that make the call: the team, a subset of it, or the ends of point-to-point messages.
    pub callers: Arc<[Rank]>,
    /// The time since it last moved.
    pub blocked_for: Duration,
    /// The peers that it waits for. A receive from any source waits for all other members, and any one will do.
    pub awaited: Vec<Awaited>,
    /// Why it must fail, if that is known already.
    pub trouble: Option<Trouble>,
}

/// A peer that a call waits for.
#[derive(Clone, Copy, Debug)]
pub struct Awaited {
    /// The peer.
    pub rank: Rank,
    /// Whether the transport will itself report when the peer's data has run out.
    pub is_connected: bool,
}

/// Why a call must fail. The control plane still has to find out who is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// It has run for this long, which is its limit.
    TimedOut(Duration),
    /// Its schedule has stopped.
    Fault(Fault),
    /// It is a receive, and has matched a message that it cannot take.
    Misfit(Misfit),
}

/// A point-to-point message that is too long for its receive, or ends within an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misfit {
    /// Who has sent it.
    pub sender: Rank,
    /// Its bytes.
    pub len: usize,
    /// The bytes in the receive's buffer.
    pub room: usize,
    /// The bytes in one of its elements.
    pub element: usize,
}

/// Something that has happened.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Event {
    /// Every rank can be dialled now. [`Action::Started`] follows.
    Start,
    /// The call is blocked. This repeats about every 50 ms while the application polls it.
    Blocked(Wait),
    /// A call that was reported as blocked has moved or ended.
    Unblocked { team: TeamKey, call: u64 },
    /// This rank gives a team up.
    Abort { team: TeamKey, error: TeamError },
    /// The job is to count this rank as dead.
    DeclareDead(Rank),
    /// The TCP transport needs a connection to this peer.
    NeedData(Rank),
    /// Asks whether a peer negotiates a call. [`Action::Participation`] follows, unless the peer is silent.
    AskParticipation { peer: Rank, team: TeamKey, call: u64, token: u64 },
    /// The user wants to know what every rank is doing. [`Action::Status`] follows.
    AskStatus,
    /// The context closes. No event may follow.
    Close,

    /// The peer's host has taken a dial's connection, but the peer has not answered yet. It may be stopped.
    DialReached { peer: Rank, purpose: Purpose },
    /// A dial has ended without a connection.
    DialFailed { peer: Rank, purpose: Purpose, error: DialError },
    /// A connection is open, from a dial of ours if `is_outbound` and from the peer's otherwise.
    Connected { link: LinkId, peer: Rank, purpose: Purpose, is_outbound: bool },
    /// A message has arrived.
    Received { link: LinkId, message: Message },
    /// A link has ended, and all its messages have been passed on.
    Disconnected { link: LinkId, end: LinkEnd },
    /// Whether callers are being kept waiting because this process has no descriptor to accept them with.
    AcceptBlocked(bool),
}

/// Something for the driver to do.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Action {
    /// Make one attempt to connect. `limit` is for reaching the peer's host; the peer itself may take any time.
    Dial { peer: Rank, purpose: Purpose, limit: Duration },
    /// Give a dial up, with no further event.
    CancelDial { peer: Rank, purpose: Purpose },
    /// Send a message. It may get lost if the link is backed up.
    Send { link: LinkId, message: Message },
    /// Close a link after what was sent on it, with no further event.
    Disconnect(LinkId),

    /// This rank has reached its neighbours, or cannot for this reason.
    Started(Result<(), DialError>),
    /// Fail the team, if this rank has it or creates it later.
    FailTeam { team: TeamKey, error: TeamError },
    /// A peer's state has changed.
    PeerChanged(Rank, PeerState),
    /// The answer to [`Event::AskParticipation`].
    Participation { peer: Rank, token: u64, participation: Participation },
    /// The answer to every [`Event::AskStatus`] so far.
    Status(String),
    /// Print this report of a stall or a deadlock.
    Report(String),
}
