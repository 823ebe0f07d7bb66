//! The rendezvous as every rank but the first runs it.
//!
//! [`Client::connect`] tries each address at which the server may be, again and again until the start timeout. Once the
//! server has accepted it, it waits to hear that all ranks have come. Each [`Client::allgather`] then sends one frame
//! and receives one. A client writes nothing to an address before it has read this job's greeting there, and it waits
//! longer than the server does, so that the error which it reports is the server's.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use socket2::{SockAddr, Socket, Type};

use super::error::{connection_lost, failure};
use super::identity::Identity;
use super::place::Place;
use super::timed::TimedSocket;
use super::wire::{self, GREETING_BYTES, Hello};
use crate::{ErrorKind, Result};

/// How long an address gets to take the connection, and then to send the greeting.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// The server knows who is missing, so it gets this much longer to say so.
const SERVER_REPORT_MARGIN: Duration = Duration::from_secs(2);
const SHORTEST_RETRY_DELAY: Duration = Duration::from_millis(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct Client {
    server: TimedSocket,
}

impl Client {
    pub fn connect(place: &Place, identity: &Identity, timeout: Duration) -> Result<Self> {
        let started = Instant::now();
        let candidates = place.candidates();
        loop {
            let mut cause = String::new();
            for address in &candidates {
                match handshake(place, address, identity, timeout) {
                    Ok(server) => match wire::receive(&server, 0) {
                        Ok(Ok(_accepted)) => return Self { server }.await_all_ranks(),
                        Ok(Err(refusal)) => return Err(refusal),
                        // The server drops connections when it has too many, and when an earlier one has just closed.
                        Err(error) => cause = error.to_string(),
                    },
                    Err(error) if cause.is_empty() => cause = error.to_string(),
                    Err(_) => {}
                }
            }
            if started.elapsed() >= timeout {
                let waited = format!("within {} s (ALLHANDS_START_TIMEOUT)", timeout.as_secs_f64());
                return Err(failure(ErrorKind::TimedOut, format!("rank 0 never came to {place} {waited}: {cause}")));
            }
            std::thread::sleep((started.elapsed() / 8).clamp(SHORTEST_RETRY_DELAY, LONGEST_RETRY_DELAY));
        }
    }

    pub fn allgather(&self, mine: &[u8], size: usize) -> Result<Vec<u8>> {
        // If the server has gone, the error that it sent before says more than this one would.
        let _ = (&self.server).write_all(&wire::frame(Ok(mine)));
        self.receive(mine.len() * size)
    }

    fn await_all_ranks(self) -> Result<Self> {
        self.receive(0)?;
        Ok(self)
    }

    fn receive(&self, len: usize) -> Result<Vec<u8>> {
        wire::receive(&self.server, len).map_err(|cause| connection_lost(0, &cause))?
    }
}

fn handshake(place: &Place, address: &SockAddr, identity: &Identity, timeout: Duration) -> io::Result<TimedSocket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    // After a signal, this goes on waiting for the time that is left.
    socket.connect_timeout(address, HANDSHAKE_TIMEOUT)?;
    let mut server = TimedSocket::new(socket, HANDSHAKE_TIMEOUT.min(timeout))?;
    let mut greeting = [0; GREETING_BYTES];
    let has_greeted = place.admits(&server.socket) && (&server).read_exact(&mut greeting).is_ok();
    if !has_greeted || greeting[..] != wire::greeting(identity) {
        return Err(io::Error::other("something other than this job listens there"));
    }
    (&server).write_all(&Hello::encode(identity))?;
    server.timeout = timeout.saturating_add(SERVER_REPORT_MARGIN);
    Ok(server)
}
