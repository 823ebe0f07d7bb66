//! The hosts' kernels and the wires between them.
//!
//! Sockets behave as TCP's do on Linux without keepalive. What cannot be delivered is sent again after a pause that
//! doubles, so it arrives well after an outage has ended, and an idle connection notices nothing.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use allhands_control::{DialError, LinkEnd, Purpose, Time};
use allhands_schedule::Rank;

use crate::application::Chunk;
use crate::queue::Queue;

/// How long a control connection may have unacknowledged data. One for data never gives up.
const USER_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRANSMISSION: Duration = Duration::from_millis(200);
const LONGEST_RETRANSMISSION: Duration = Duration::from_millis(6400);
const SYN_RETRANSMISSION: Duration = Duration::from_secs(1);

pub const TIMED_OUT: &str = "connection timed out";
pub const REFUSED: &str = "connection refused";

/// One end of a connection. The other end has the same number but for the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SocketId(pub usize);

impl SocketId {
    fn far_end(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// What processes write to each other.
pub enum Frame {
    /// Each side's first frame. The acceptor's answers the dialler's.
    Hello,
    /// The dialler's second frame on a connection for data, so that the acceptor sends none before it would be read.
    Confirmation,
    Control(Vec<u8>),
    Data(Chunk),
}

/// What a kernel tells a process about a socket.
pub enum Readiness {
    Established,
    ConnectFailed(DialError),
    Acceptable { peer: Rank, purpose: Purpose },
    Frame(Frame),
    Ended(LinkEnd),
}

/// What reaches a process.
pub enum Arrival {
    Socket(SocketId, Readiness),
    /// Through shared memory or UCX, where the control plane sees no connection.
    Chunk(Chunk),
}

/// What no packet crosses, unless it stays on its host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Between these ranks and all others.
    Around(Range<Rank>),
    Between(Rank, Rank),
}

impl Cut {
    pub fn separates(&self, one: Rank, other: Rank) -> bool {
        match self {
            Self::Around(ranks) => ranks.contains(&one) != ranks.contains(&other),
            Self::Between(left, right) => [(*left, *right), (*right, *left)].contains(&(one, other)),
        }
    }
}

/// What becomes of a packet at a cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Drop,
    /// A connection request is refused, and anything else is dropped.
    Reject,
    /// The same, but a control frame gets through, and its acknowledgement is answered with a reset.
    Reset,
}

enum Segment {
    /// The kernel's answer to a connection request.
    Accepted,
    Frame(Frame),
    End(LinkEnd),
}

struct Socket {
    owner: Rank,
    purpose: Purpose,
    is_open: bool,
    /// Sent and not delivered yet, each with the time at which it was sent.
    unacknowledged: VecDeque<(Time, Segment)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A connection request arrives, unless it is cut off.
    Syn {
        socket: SocketId,
        deadline_nanos: u64,
    },
    ConnectTimeout(SocketId),
    /// The socket's oldest segment arrives, unless it is cut off.
    Transmit(SocketId),
    /// The same for an entry of `Network::chunks`.
    Chunk(usize),
}

struct ChunkInFlight {
    receiver: Rank,
    chunk: Chunk,
    sent_at: Time,
}

pub struct Network {
    pub cuts: Vec<Cut>,
    pub filter: Filter,
    ranks_per_host: Rank,
    longest_latency: Duration,
    random: fastrand::Rng,
    timers: Queue<Timer>,
    sockets: Vec<Socket>,
    chunks: Vec<ChunkInFlight>,
    undelivered_chunks: Vec<usize>,
    is_listening: Vec<bool>,
}

impl Network {
    pub fn new(size: Rank, ranks_per_host: Rank, longest_latency: Duration, random: fastrand::Rng) -> Self {
        Self {
            cuts: Vec::new(),
            filter: Filter::Drop,
            ranks_per_host,
            longest_latency,
            random,
            timers: Queue::new(),
            sockets: Vec::new(),
            chunks: Vec::new(),
            undelivered_chunks: vec![0; size as usize],
            is_listening: vec![true; size as usize],
        }
    }

    pub fn share_host(&self, one: Rank, other: Rank) -> bool {
        one / self.ranks_per_host == other / self.ranks_per_host
    }

    pub fn connect(&mut self, from: Rank, to: Rank, purpose: Purpose, limit: Duration, now: Time) -> SocketId {
        let socket = SocketId(self.sockets.len());
        self.sockets.push(Socket { owner: from, purpose, is_open: true, unacknowledged: VecDeque::new() });
        self.sockets.push(Socket { owner: to, purpose, is_open: false, unacknowledged: VecDeque::new() });
        let arrival = now + self.latency(from, to);
        self.send_syn(socket, arrival, now + limit);
        socket
    }

    pub fn send(&mut self, socket: SocketId, frame: Frame, now: Time) {
        if self.sockets[socket.0].is_open {
            self.enqueue(socket, Segment::Frame(frame), now);
        }
    }

    /// Closes a socket, which its far end sees as `end` after all that was sent.
    pub fn close(&mut self, socket: SocketId, end: LinkEnd, now: Time) {
        if std::mem::take(&mut self.sockets[socket.0].is_open) && self.sockets[socket.far_end().0].is_open {
            self.enqueue(socket, Segment::End(end), now);
        }
    }

    pub fn stop_listening(&mut self, rank: Rank) {
        self.is_listening[rank as usize] = false;
    }

    pub fn send_chunk(&mut self, receiver: Rank, chunk: Chunk, now: Time) {
        let arrival = now + self.latency(chunk.sender, receiver);
        self.timers.push(arrival, Timer::Chunk(self.chunks.len()));
        self.undelivered_chunks[chunk.sender as usize] += 1;
        self.chunks.push(ChunkInFlight { receiver, chunk, sent_at: now });
    }

    /// Whether all that the rank gave to [`send_chunk`](Self::send_chunk) has arrived.
    pub fn is_flushed(&self, rank: Rank) -> bool {
        self.undelivered_chunks[rank as usize] == 0
    }

    pub fn next_time(&self) -> Option<Time> {
        self.timers.next_time()
    }

    /// Does the next thing that is due, which may bring something to a process.
    pub fn step(&mut self, now: Time) -> Option<(Rank, Arrival)> {
        let (socket, readiness) = match self.timers.pop()? {
            Timer::Syn { socket, deadline_nanos } => self.receive_syn(socket, Time::from_nanos(deadline_nanos), now)?,
            Timer::ConnectTimeout(socket) => {
                self.fail(socket, Readiness::ConnectFailed(DialError::Unreachable(TIMED_OUT.to_owned())))?
            }
            Timer::Transmit(socket) => self.transmit(socket, now)?,
            Timer::Chunk(index) => return self.transmit_chunk(index, now),
        };
        Some((self.sockets[socket.0].owner, Arrival::Socket(socket, readiness)))
    }

    fn send_syn(&mut self, socket: SocketId, arrival: Time, deadline: Time) {
        match arrival < deadline {
            true => self.timers.push(arrival, Timer::Syn { socket, deadline_nanos: deadline.as_nanos() as u64 }),
            false => self.timers.push(deadline, Timer::ConnectTimeout(socket)),
        }
    }

    fn receive_syn(&mut self, socket: SocketId, deadline: Time, now: Time) -> Option<(SocketId, Readiness)> {
        let (from, to) = self.ends(socket);
        if !self.sockets[socket.0].is_open {
            return None;
        }
        if self.is_cut(from, to) && self.filter == Filter::Drop {
            self.send_syn(socket, now + SYN_RETRANSMISSION, deadline);
            return None;
        }
        if self.is_cut(from, to) || !self.is_listening[to as usize] {
            return self.fail(socket, Readiness::ConnectFailed(DialError::Refused(REFUSED.to_owned())));
        }
        let accepted = socket.far_end();
        self.sockets[accepted.0].is_open = true;
        self.enqueue(accepted, Segment::Accepted, now);
        Some((accepted, Readiness::Acceptable { peer: from, purpose: self.sockets[socket.0].purpose }))
    }

    fn enqueue(&mut self, socket: SocketId, segment: Segment, now: Time) {
        self.sockets[socket.0].unacknowledged.push_back((now, segment));
        if self.sockets[socket.0].unacknowledged.len() == 1 {
            self.schedule_transmission(socket, now);
        }
    }

    fn schedule_transmission(&mut self, socket: SocketId, now: Time) {
        if let Some(&(sent_at, _)) = self.sockets[socket.0].unacknowledged.front() {
            let (from, to) = self.ends(socket);
            let arrival = now.max(sent_at + self.latency(from, to));
            self.timers.push(arrival, Timer::Transmit(socket));
        }
    }

    fn transmit(&mut self, socket: SocketId, now: Time) -> Option<(SocketId, Readiness)> {
        let (from, to) = self.ends(socket);
        let (sent_at, oldest) = self.sockets[socket.0].unacknowledged.front()?;
        // The two kernels' handshake is one step here, so a cut cannot fall into the middle of it.
        let is_cut = self.is_cut(from, to) && !matches!(oldest, Segment::Accepted);
        let is_reset = is_cut && self.filter == Filter::Reset && self.sockets[socket.0].purpose != Purpose::Data;
        if is_cut && !is_reset {
            let deadline = match self.sockets[socket.0].purpose {
                Purpose::Data => Time::MAX,
                Purpose::Neighbour | Purpose::Probe => *sent_at + USER_TIMEOUT,
            };
            if now < deadline {
                self.timers.push(retransmission_time(*sent_at, now).min(deadline), Timer::Transmit(socket));
                return None;
            }
            return self.fail(socket, Readiness::Ended(LinkEnd::Broken));
        }
        let receiver = socket.far_end();
        if !self.sockets[receiver.0].is_open {
            // The far kernel answers with a reset, which cannot overtake what it is still sending.
            if !self.sockets[receiver.0].unacknowledged.is_empty() {
                self.sockets[socket.0].unacknowledged.clear();
                return None;
            }
            return self.fail(socket, Readiness::Ended(LinkEnd::Broken));
        }
        let (_, segment) = self.sockets[socket.0].unacknowledged.pop_front()?;
        if is_reset {
            self.sockets[socket.0].unacknowledged = [(now, Segment::End(LinkEnd::Reset))].into();
        }
        self.schedule_transmission(socket, now);
        match segment {
            Segment::Accepted => Some((receiver, Readiness::Established)),
            Segment::Frame(frame) => Some((receiver, Readiness::Frame(frame))),
            Segment::End(end) => self.fail(receiver, Readiness::Ended(end)),
        }
    }

    fn transmit_chunk(&mut self, index: usize, now: Time) -> Option<(Rank, Arrival)> {
        let ChunkInFlight { receiver, chunk, sent_at } = self.chunks[index];
        if self.is_cut(chunk.sender, receiver) {
            self.timers.push(retransmission_time(sent_at, now), Timer::Chunk(index));
            return None;
        }
        self.undelivered_chunks[chunk.sender as usize] -= 1;
        Some((receiver, Arrival::Chunk(chunk)))
    }

    /// Ends a socket without a word to its far end, and tells its owner if that still has it.
    fn fail(&mut self, socket: SocketId, readiness: Readiness) -> Option<(SocketId, Readiness)> {
        self.sockets[socket.0].unacknowledged = VecDeque::new();
        std::mem::take(&mut self.sockets[socket.0].is_open).then_some((socket, readiness))
    }

    fn ends(&self, socket: SocketId) -> (Rank, Rank) {
        (self.sockets[socket.0].owner, self.sockets[socket.far_end().0].owner)
    }

    fn is_cut(&self, from: Rank, to: Rank) -> bool {
        self.cuts.iter().any(|cut| cut.separates(from, to)) && !self.share_host(from, to)
    }

    fn latency(&mut self, from: Rank, to: Rank) -> Duration {
        let longest = if self.share_host(from, to) { self.longest_latency / 10 } else { self.longest_latency };
        let nanos = longest.as_nanos() as u64;
        Duration::from_nanos(self.random.u64(nanos / 20..=nanos))
    }
}

fn retransmission_time(sent_at: Time, now: Time) -> Time {
    now + (now - sent_at + FIRST_RETRANSMISSION).min(LONGEST_RETRANSMISSION)
}
