//! Rank 0's part: it lets the others in, and relays their exchanges.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::time::{Duration, Instant};

use allhands_tl::os;
use socket2::Socket;

use super::frame::{self, HELLO_BYTES, failure, loss};
use super::{Identity, Place};
use crate::{ErrorKind, Result};

/// Past this many callers that have not yet named the job, the oldest is dropped.
const MAX_STRANGERS: usize = 128;
const LISTED_RANGES: usize = 32;
const POLL_LIMIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Hub {
    guests: BTreeMap<usize, Socket>,
}

/// The hub while it waits for guests.
struct Lobby<'a> {
    hub: Hub,
    strangers: VecDeque<(Socket, Vec<u8>)>,
    place: &'a Place,
    identity: &'a Identity,
    patience: Duration,
}

impl Hub {
    pub fn alone() -> Self {
        Self { guests: BTreeMap::new() }
    }

    pub fn open(place: &Place, identity: &Identity, patience: Duration) -> Result<Self> {
        let mut lobby = Lobby { hub: Self::alone(), strangers: VecDeque::new(), place, identity, patience };
        let outcome = lobby.fill(place.listen()?);
        lobby.hub.announce(outcome.map(|()| Vec::new()))?;
        Ok(lobby.hub)
    }

    pub fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        self.announce(self.guests.iter().try_fold(mine.to_vec(), |mut all, (rank, socket)| {
            all.extend(frame::receive(socket, mine.len()).map_err(|cause| loss(*rank, &cause))??);
            Ok(all)
        }))
    }

    /// A guest that cannot be told is missed in the next exchange, or by the context.
    fn announce(&self, outcome: Result<Vec<u8>>) -> Result<Vec<u8>> {
        self.guests.values().for_each(|socket| drop(frame::send(socket, outcome.as_deref())));
        outcome
    }
}

impl Lobby<'_> {
    fn fill(&mut self, listener: Socket) -> Result<()> {
        let started = Instant::now();
        while self.hub.guests.len() + 1 < self.identity.size {
            if started.elapsed() >= self.patience {
                let waited = format!("within {} s (ALLHANDS_START_TIMEOUT)", self.patience.as_secs_f64());
                return Err(failure(
                    ErrorKind::TimedOut,
                    format!("{} never came to {} {waited}", self.absent(), self.place),
                ));
            }
            let sockets = self.hub.guests.values().chain(self.strangers.iter().map(|(socket, _)| socket));
            let mut ready = match os::await_readable(sockets.chain([&listener]), Some(POLL_LIMIT)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                ready => ready?.into_iter(),
            };
            // A guest says nothing until all have come, so this is the end of its connection.
            if let Some((rank, _)) = self.hub.guests.keys().zip(&mut ready).find(|(_, is_ready)| *is_ready) {
                return Err(loss(*rank, &io::ErrorKind::UnexpectedEof.into()));
            }
            for (socket, heard) in std::mem::take(&mut self.strangers) {
                self.hear(socket, heard)?;
            }
            self.accept(&listener)?;
        }
        Ok(())
    }

    fn accept(&mut self, listener: &Socket) -> Result<()> {
        let greeting = frame::greeting(self.identity);
        let greet = |socket: &Socket| socket.set_nonblocking(true).and_then(|()| os::send_all(socket, &greeting));
        match listener.accept() {
            Ok((socket, _)) if self.place.admits(&socket) && greet(&socket).is_ok() => {
                self.strangers.drain(..(self.strangers.len() + 1).saturating_sub(MAX_STRANGERS));
                self.strangers.push_back((socket, Vec::new()));
            }
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) && self.strangers.pop_front().is_none() => {
                return Err(failure(ErrorKind::Io, "rank 0 needs a descriptor for each rank; raise its ulimit -n"));
            }
            _ => {}
        }
        Ok(())
    }

    fn hear(&mut self, socket: Socket, mut heard: Vec<u8>) -> Result<()> {
        let outcome = (&socket).take((HELLO_BYTES - heard.len()) as u64).read_to_end(&mut heard);
        if outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.strangers.push_back((socket, heard));
            return Ok(());
        }
        let Some([rank, size]) = frame::parse_hello(&heard, self.identity) else { return Ok(()) };
        let expected = self.identity.size;
        let problem = if size != expected || rank >= size {
            format!("rank {rank} says that the job has {size} ranks, and rank 0 says {expected}")
        } else if rank == 0 || self.hub.guests.contains_key(&rank) {
            format!("two processes are rank {rank}; if two jobs have the same name, set ALLHANDS_JOB")
        } else {
            frame::limit(&socket, self.patience)?;
            let _ = frame::send(&socket, Ok(&[]));
            self.hub.guests.insert(rank, socket);
            return Ok(());
        };
        let error = failure(ErrorKind::Mismatch, problem);
        let _ = frame::send(&socket, Err(&error));
        Err(error)
    }

    /// Such as "ranks 2, 5-7".
    fn absent(&self) -> String {
        let present = || self.hub.guests.keys().copied();
        let gaps = [0].into_iter().chain(present()).zip(present().chain([self.identity.size]));
        let mut ranges: Vec<_> =
            gaps.filter(|(before, after)| after - before > 1)
                .map(|(before, after)| {
                    if after - before == 2 { (before + 1).to_string() } else { format!("{}-{}", before + 1, after - 1) }
                })
                .collect();
        if ranges.len() > LISTED_RANGES {
            ranges.splice(LISTED_RANGES.., ["and more".to_owned()]);
        }
        let noun = if self.hub.guests.len() + 2 == self.identity.size { "rank" } else { "ranks" };
        format!("{noun} {}", ranges.join(", "))
    }
}
