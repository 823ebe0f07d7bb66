//! The rendezvous as rank 0 runs it.
//!
//! [`Server::open`] listens until every other rank has connected and named itself. It acknowledges each, and tells them
//! all when the last has come. Each [`Server::allgather`] then reads one frame from every client in rank order, and
//! sends the whole to all. Whatever fails here is sent to the clients too, so all ranks report the same cause. A
//! connection that has not named this job is never waited for and never fails the job, and only so many are kept.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use allhands_tl::os;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::io::Errno;
use socket2::Socket;

use super::error::{connection_lost, failure};
use super::identity::Identity;
use super::place::Place;
use super::timed::TimedSocket;
use super::wire::{self, HELLO_BYTES, Hello};
use crate::{ErrorKind, Result};

/// Past this many connections that have not yet named the job, the oldest is dropped.
const MOST_UNIDENTIFIED: usize = 128;
const LISTED_RANGES: usize = 32;
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// For the listener and the unidentified connections. A client's token is its rank, which is never 0.
const NO_RANK: Token = Token(0);

#[derive(Debug, Default)]
pub(super) struct Server {
    /// By rank.
    clients: BTreeMap<usize, TimedSocket>,
}

/// The server while it waits for its clients.
struct Acceptor<'a> {
    server: Server,
    poll: Poll,
    unidentified: VecDeque<Unidentified>,
    place: &'a Place,
    identity: &'a Identity,
    timeout: Duration,
}

/// A non-blocking connection, and the part of a hello that has come on it.
struct Unidentified {
    socket: Socket,
    received: Vec<u8>,
}

impl Server {
    pub fn open(place: &Place, identity: &Identity, timeout: Duration) -> Result<Self> {
        let mut acceptor = Acceptor {
            server: Self::default(),
            poll: Poll::new()?,
            unidentified: VecDeque::new(),
            place,
            identity,
            timeout,
        };
        let outcome = acceptor.await_all_ranks(place.listen()?);
        acceptor.server.broadcast(outcome.map(|()| Vec::new()))?;
        Ok(acceptor.server)
    }

    pub fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        self.broadcast(self.gather(mine))
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let mut all = mine.to_vec();
        for (&rank, client) in &self.clients {
            all.extend(wire::receive(client, mine.len()).map_err(|cause| connection_lost(rank, &cause))??);
        }
        Ok(all)
    }

    fn broadcast(&self, outcome: Result<Vec<u8>>) -> Result<Vec<u8>> {
        let frame = wire::frame(outcome.as_deref());
        for mut client in self.clients.values() {
            // A client that cannot be told is missed in the next exchange, or by the context.
            let _ = client.write_all(&frame);
        }
        outcome
    }
}

impl Acceptor<'_> {
    fn await_all_ranks(&mut self, listener: Socket) -> Result<()> {
        let started = Instant::now();
        let mut events = Events::with_capacity(MOST_UNIDENTIFIED);
        self.register(&listener)?;
        while self.server.clients.len() + 1 < self.identity.size {
            if started.elapsed() >= self.timeout {
                let waited = format!("within {} s (ALLHANDS_START_TIMEOUT)", self.timeout.as_secs_f64());
                return Err(failure(
                    ErrorKind::TimedOut,
                    format!("{} never came to {} {waited}", self.absent(), self.place),
                ));
            }
            match self.poll.poll(&mut events, Some(POLL_TIMEOUT)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            // A client says nothing until all have come, so this is the end of its connection.
            if let Some(Token(rank)) = events.iter().map(|event| event.token()).filter(|token| *token != NO_RANK).min()
            {
                return Err(connection_lost(rank, &io::ErrorKind::UnexpectedEof.into()));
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
                    return Err(failure(ErrorKind::Io, "rank 0 needs a descriptor for each rank; raise its ulimit -n"));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn greet(&self, socket: &Socket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        self.register(socket)?;
        os::send_all(socket, &wire::greeting(self.identity))
    }

    fn read_hello(&mut self, mut connection: Unidentified) -> Result<()> {
        let missing = HELLO_BYTES - connection.received.len();
        let outcome = (&connection.socket).take(missing as u64).read_to_end(&mut connection.received);
        if outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.unidentified.push_back(connection);
            return Ok(());
        }
        let Some(hello) = Hello::decode(&connection.received, self.identity) else { return Ok(()) };
        let client = TimedSocket::new(connection.socket, self.timeout)?;
        let rank = self.check(&hello);
        let _ = (&client).write_all(&wire::frame(rank.as_ref().and(Ok(&[]))));
        let rank = rank?;
        self.rearm(&client.socket, Token(rank))?;
        self.server.clients.insert(rank, client);
        Ok(())
    }

    /// The client's rank, unless it disagrees with the ranks that are here.
    fn check(&self, hello: &Hello) -> Result<usize> {
        let rank = hello.rank as usize;
        let size = hello.size as usize;
        let expected = self.identity.size;
        let problem = if size != expected || rank >= size {
            format!("rank {rank} says that the job has {size} ranks, and rank 0 says {expected}")
        } else if rank == 0 || self.server.clients.contains_key(&rank) {
            format!("two processes are rank {rank}; if two jobs have the same name, set ALLHANDS_JOB")
        } else {
            return Ok(rank);
        };
        Err(failure(ErrorKind::Mismatch, problem))
    }

    /// Such as "ranks 2, 5-7".
    fn absent(&self) -> String {
        let mut ranges = Vec::new();
        let mut first_absent = 1;
        for present in self.server.clients.keys().copied().chain([self.identity.size]) {
            match present - first_absent {
                0 => {}
                1 => ranges.push(first_absent.to_string()),
                _ => ranges.push(format!("{first_absent}-{}", present - 1)),
            }
            first_absent = present + 1;
        }
        if ranges.len() > LISTED_RANGES {
            ranges.splice(LISTED_RANGES.., ["and more".to_owned()]);
        }
        let noun = if self.server.clients.len() + 2 == self.identity.size { "rank" } else { "ranks" };
        format!("{noun} {}", ranges.join(", "))
    }
}
