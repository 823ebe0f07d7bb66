//! A rank's connections to its children in the rendezvous.
//!
//! [`Server::await_subtree`] listens until each child has connected, and has reported that its own subtree is there. Ranks
//! further down are sent on to the child above them. [`Server::gather`] then reads one frame from every child in rank order,
//! and [`Server::broadcast`] sends one to all. Whatever fails travels the same ways, so all ranks report the same cause. A
//! connection that has not named this job is never waited for and never fails the job, and only so many are kept.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use allhands_tl::os;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::io::Errno;
use socket2::Socket;

use super::client::{Client, SERVER_REPORT_MARGIN};
use super::error::{connection_lost, failure};
use super::identity::Identity;
use super::place::Place;
use super::timed::TimedSocket;
use super::tree::Subtree;
use super::wire::{self, Admission, HELLO_BYTES, Hello};
use crate::{ErrorKind, Result};

/// Past this many connections that have not yet named the job, the oldest is dropped.
const MOST_UNIDENTIFIED: usize = 128;
const LISTED_RANGES: usize = 32;
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// For the listener and the unidentified connections. A child's token is its rank, which is never 0.
const NO_RANK: Token = Token(0);
const PARENT: Token = Token(usize::MAX);

#[derive(Debug, Default)]
pub(super) struct Server {
    /// By rank.
    children: BTreeMap<usize, Child>,
}

#[derive(Debug)]
struct Child {
    socket: TimedSocket,
    /// The ranks in its subtree.
    ranks: usize,
    /// Where it listens, if it has children.
    address: SocketAddr,
    is_complete: bool,
}

/// The server while it waits for its descendants.
struct Acceptor<'a> {
    server: &'a mut Server,
    subtree: Subtree,
    /// The descendants that have called.
    seen: BTreeSet<usize>,
    poll: Poll,
    unidentified: VecDeque<Unidentified>,
    place: &'a Place,
    identity: &'a Identity,
    start_timeout: Duration,
}

/// A non-blocking connection, and the part of a hello that has come on it.
struct Unidentified {
    socket: Socket,
    received: Vec<u8>,
}

impl Server {
    /// `parent` is told the port, and is watched for the failure of any other rank.
    pub fn await_subtree(
        &mut self,
        place: &Place,
        identity: &Identity,
        timeout: Duration,
        parent: Option<&Client>,
    ) -> Result<()> {
        let listener = place.listen(identity.rank)?;
        let mut acceptor = Acceptor {
            server: self,
            subtree: Subtree::of(identity.rank, identity.size),
            seen: BTreeSet::new(),
            poll: Poll::new()?,
            unidentified: VecDeque::new(),
            place,
            identity,
            start_timeout: timeout,
        };
        if let Some(parent) = parent {
            parent.send(Ok(&listener.local_addr()?.as_socket().map_or(0, |address| address.port()).to_le_bytes()));
            acceptor.register(&parent.server.socket)?;
            acceptor.rearm(&parent.server.socket, PARENT)?;
        }
        let margin = if parent.is_some() { SERVER_REPORT_MARGIN } else { Duration::ZERO };
        acceptor.await_all_ranks(listener, timeout.saturating_add(margin))
    }

    /// Tells `parent` that this subtree is complete, and waits for the rest of the job. A child may die meanwhile.
    pub fn await_job(&self, parent: &Client) -> Result<Vec<u8>> {
        parent.send(Ok(&[]));
        let mut poll = Poll::new()?;
        let children = self.children.iter().map(|(rank, child)| (Token(*rank), &child.socket));
        for (token, timed) in children.chain([(PARENT, &parent.server)]) {
            poll.registry().register(&mut SourceFd(&timed.socket.as_raw_fd()), token, Interest::READABLE)?;
        }
        let started = Instant::now();
        let mut events = Events::with_capacity(1 + self.children.len());
        while started.elapsed() < parent.server.timeout {
            match poll.poll(&mut events, Some(POLL_TIMEOUT)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            match events.iter().map(|event| event.token()).min() {
                None => {}
                Some(PARENT) => return receive_from(parent.parent, &parent.server, 0),
                Some(Token(rank)) => return parent.exchange(receive_from(rank, &self.children[&rank].socket, 0), 0),
            }
        }
        Err(connection_lost(parent.parent, &io::ErrorKind::TimedOut.into()))
    }

    /// `mine`, and then as many bytes from each descendant.
    pub fn gather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let mut all = mine.to_vec();
        for (&rank, child) in &self.children {
            all.extend(receive_from(rank, &child.socket, child.ranks * mine.len())?);
        }
        Ok(all)
    }

    pub fn broadcast(&self, outcome: Result<Vec<u8>>) -> Result<Vec<u8>> {
        let frame = wire::frame(outcome.as_deref());
        for child in self.children.values() {
            // A child that cannot be told is missed in the next exchange, or by the context.
            let _ = (&child.socket).write_all(&frame);
        }
        outcome
    }
}

fn receive_from(rank: usize, socket: &TimedSocket, len: usize) -> Result<Vec<u8>> {
    wire::receive(socket, len).map_err(|cause| connection_lost(rank, &cause))?
}

impl Acceptor<'_> {
    fn await_all_ranks(&mut self, listener: Socket, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        let mut events = Events::with_capacity(MOST_UNIDENTIFIED);
        self.register(&listener)?;
        while self.incomplete_children().next().is_some() {
            if started.elapsed() >= timeout {
                let waited = format!("within {} s (ALLHANDS_START_TIMEOUT)", timeout.as_secs_f64());
                return Err(failure(ErrorKind::TimedOut, format!("{} {waited}", self.what_is_missing())));
            }
            match self.poll.poll(&mut events, Some(POLL_TIMEOUT)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            // The lowest first, since the ranks that fail next only follow it.
            for token in BTreeSet::from_iter(events.iter().map(|event| event.token())) {
                match token {
                    NO_RANK => {}
                    // The parent speaks only when all have come, or to say why they never will. That is read next.
                    PARENT => return Err(failure(ErrorKind::PeerLost, "another rank has failed")),
                    Token(rank) => self.hear_from(rank)?,
                }
            }
            for connection in std::mem::take(&mut self.unidentified) {
                self.read_hello(connection)?;
            }
            // One at a time, so that a flood cannot push a rank out before its hello is read.
            self.accept(&listener)?;
            self.rearm(&listener, NO_RANK)?;
        }
        Ok(())
    }

    fn incomplete_children(&self) -> impl Iterator<Item = usize> {
        let is_complete = |rank: &usize| self.server.children.get(rank).is_some_and(|child| child.is_complete);
        self.subtree.children().map(|child| child.root()).filter(move |rank| !is_complete(rank))
    }

    /// A child says once that its subtree is complete. All that can follow is the end of its connection.
    fn hear_from(&mut self, rank: usize) -> Result<()> {
        let child = self.server.children.get_mut(&rank).expect("a token is a child's");
        receive_from(rank, &child.socket, 0)?;
        child.is_complete = true;
        Ok(self.rearm(&self.server.children[&rank].socket.socket, Token(rank))?)
    }

    fn register(&self, socket: &Socket) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), NO_RANK, Interest::READABLE)
    }

    /// Events are edge-triggered. This makes the next poll report what the socket holds already.
    fn rearm(&self, socket: &Socket, token: Token) -> io::Result<()> {
        self.poll.registry().reregister(&mut SourceFd(&socket.as_raw_fd()), token, Interest::READABLE)
    }

    fn accept(&mut self, listener: &Socket) -> Result<()> {
        match listener.accept() {
            Ok((socket, _)) if self.place.admits(&socket) && self.greet(&socket).is_ok() => {
                if self.unidentified.len() == MOST_UNIDENTIFIED {
                    self.unidentified.pop_front();
                }
                self.unidentified.push_back(Unidentified { socket, received: Vec::new() });
            }
            Err(error) if Errno::from_io_error(&error) == Some(Errno::MFILE) => {
                let has_freed_a_descriptor = self.unidentified.pop_front().is_some();
                if !has_freed_a_descriptor {
                    return Err(failure(
                        ErrorKind::Io,
                        format!("rank {} has run out of descriptors; raise its ulimit -n", self.identity.rank),
                    ));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn greet(&self, socket: &Socket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        self.register(socket)?;
        os::send_all(socket, &wire::greeting(self.identity, self.identity.rank))
    }

    fn read_hello(&mut self, mut connection: Unidentified) -> Result<()> {
        let missing = HELLO_BYTES - connection.received.len();
        let outcome = (&connection.socket).take(missing as u64).read_to_end(&mut connection.received);
        if outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.unidentified.push_back(connection);
            return Ok(());
        }
        let Some(hello) = Hello::decode(&connection.received, self.identity) else { return Ok(()) };
        let client = TimedSocket::new(connection.socket, self.start_timeout)?;
        let admission = self.admit(&hello);
        let _ = (&client).write_all(&wire::frame(admission.clone().map(Admission::encode).as_deref()));
        if admission? == Admission::Accepted {
            self.add_child(hello.rank as usize, client)?;
        }
        Ok(())
    }

    /// It fails if the client disagrees with the ranks that are here.
    fn admit(&mut self, hello: &Hello) -> Result<Admission> {
        let rank = hello.rank as usize;
        let size = hello.size as usize;
        let expected = self.identity.size;
        if size != expected || rank >= size {
            let problem = format!("rank {rank} says that the job has {size} ranks, and rank 0 says {expected}");
            return Err(failure(ErrorKind::Mismatch, problem));
        }
        if !self.subtree.descendants().contains(&rank) || self.has_place(rank) {
            let problem = format!("two processes are rank {rank}; if two jobs have the same name, set ALLHANDS_JOB");
            return Err(failure(ErrorKind::Mismatch, problem));
        }
        self.seen.insert(rank);
        let next = self.subtree.child_toward(rank).root();
        Ok(match self.server.children.get(&next) {
            _ if next == rank => Admission::Accepted,
            Some(child) => Admission::Redirected(child.address),
            None => Admission::Later,
        })
    }

    /// Whether a descendant is known to have been accepted by its parent.
    fn has_place(&self, rank: usize) -> bool {
        let next = self.subtree.child_toward(rank).root();
        self.server.children.get(&next).is_some_and(|child| next == rank || child.is_complete)
    }

    fn add_child(&mut self, rank: usize, mut socket: TimedSocket) -> Result<()> {
        let subtree = self.subtree.child_toward(rank);
        // Each level waits longer than the one below, and less than a client, so a silent rank is named by its parent.
        let height = subtree.height();
        socket.timeout = self.start_timeout.saturating_add(SERVER_REPORT_MARGIN * height / (height + 1));
        let caller = socket.socket.peer_addr().ok().and_then(|address| address.as_socket());
        let mut address = caller.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        if !subtree.is_leaf() {
            let port = receive_from(rank, &socket, size_of::<u16>())?;
            address.set_port(u16::from_le_bytes([port[0], port[1]]));
        }
        self.rearm(&socket.socket, Token(rank))?;
        self.server.children.insert(rank, Child { socket, ranks: subtree.0.len(), address, is_complete: false });
        Ok(())
    }

    fn what_is_missing(&self) -> String {
        let absent: Vec<_> = self.subtree.descendants().filter(|rank| !self.seen.contains(rank)).collect();
        if absent.is_empty() {
            return format!(
                "the ranks below {} did not all get there",
                listed(&Vec::from_iter(self.incomplete_children()))
            );
        }
        format!("{} never came to {}", listed(&absent), self.place)
    }
}

/// Such as "ranks 2, 5-7".
fn listed(ranks: &[usize]) -> String {
    let describe = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let mut ranges: Vec<_> = ranks.chunk_by(|rank, next| rank + 1 == *next).map(describe).collect();
    if ranges.len() > LISTED_RANGES {
        ranges.splice(LISTED_RANGES.., ["and more".to_owned()]);
    }
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, ranges.join(", "))
}
