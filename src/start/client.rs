//! A rank's connection to its parent in the rendezvous.
//!
//! [`Client::connect`] tries each address at which rank 0 may be, again and again until the start timeout. In a large job
//! it is then sent down the tree, until its parent accepts it. Each [`Client::exchange`] sends one frame and receives one. A
//! client writes nothing to an address before it has read this job's greeting there, and it waits longer than rank 0 does,
//! so that the error which it reports is rank 0's.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use socket2::{SockAddr, Socket, Type};

use super::error::{connection_lost, failure};
use super::identity::Identity;
use super::place::Place;
use super::timed::TimedSocket;
use super::tree::Subtree;
use super::wire::{self, ADMISSION_BYTES, Admission, GREETING_BYTES, Hello};
use crate::{ErrorKind, Result};

/// How long an address gets to take the connection, and then to send the greeting.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// The server knows who is missing, so it gets this much longer to say so.
pub(super) const SERVER_REPORT_MARGIN: Duration = Duration::from_secs(2);
const SHORTEST_RETRY_DELAY: Duration = Duration::from_millis(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(250);

/// The latest answer that a client has had.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    NoAnswer,
    Deferred,
    Redirected,
}

#[derive(Debug)]
pub(super) struct Client {
    pub server: TimedSocket,
    pub parent: usize,
}

impl Client {
    pub fn connect(place: &Place, identity: &Identity, timeout: Duration) -> Result<Self> {
        let started = Instant::now();
        let mut ancestor = Subtree(0..identity.size);
        let mut candidates = place.candidates();
        let mut progress = Progress::NoAnswer;
        loop {
            let next = ancestor.child_toward(identity.rank);
            let cause = match call_any(place, &candidates, ancestor.root(), identity, timeout)? {
                Ok((Admission::Accepted, server, _)) => return Ok(Self { server, parent: ancestor.root() }),
                Ok((Admission::Redirected(told), _, address)) if next.root() != identity.rank => {
                    candidates = vec![place.address_of_relay(next.root(), told, &address)?];
                    progress = Progress::Redirected;
                    ancestor = next;
                    continue;
                }
                Ok((_, _, address)) => {
                    candidates = vec![address];
                    progress = Progress::Deferred;
                    None
                }
                Err(error) => Some(error),
            };
            // A server listens until all its descendants have come, or the job has failed.
            let is_refused = cause.as_ref().is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
            let is_late = started.elapsed() >= timeout;
            if is_late || is_refused && progress != Progress::NoAnswer {
                let waited = format!("within {} s (ALLHANDS_START_TIMEOUT)", timeout.as_secs_f64());
                let cause = cause.map(|error| error.to_string()).unwrap_or_default();
                let trouble = match progress {
                    Progress::NoAnswer => format!("rank 0 never came to {place} {waited}: {cause}"),
                    Progress::Deferred if is_late => format!("rank {} never came to {place} {waited}", next.root()),
                    Progress::Deferred => {
                        format!("rank {} has died or given up before rank {} came", ancestor.root(), next.root())
                    }
                    Progress::Redirected => {
                        format!("rank {} cannot reach rank {}: {cause}", identity.rank, ancestor.root())
                    }
                };
                return Err(failure(if is_late { ErrorKind::TimedOut } else { ErrorKind::PeerLost }, trouble));
            }
            std::thread::sleep((started.elapsed() / 8).clamp(SHORTEST_RETRY_DELAY, LONGEST_RETRY_DELAY));
        }
    }

    pub fn send(&self, message: Result<&[u8], &crate::Error>) {
        // If the server has gone, the error that it sent before says more than this one would.
        let _ = (&self.server).write_all(&wire::frame(message));
    }

    /// Sends the data of this rank's subtree, and gives the `len` bytes of the whole job.
    pub fn exchange(&self, own: Result<Vec<u8>>, len: usize) -> Result<Vec<u8>> {
        self.send(own.as_deref());
        let all = wire::receive(&self.server, len).map_err(|cause| connection_lost(self.parent, &cause))??;
        own.and(Ok(all))
    }
}

/// The answer at the first address that gives one, or else why the likeliest has not. It fails if the server refuses.
fn call_any(
    place: &Place,
    candidates: &[SockAddr],
    ancestor: usize,
    identity: &Identity,
    timeout: Duration,
) -> Result<io::Result<(Admission, TimedSocket, SockAddr)>> {
    let mut cause = None;
    for address in candidates {
        match handshake(place, address, ancestor, identity, timeout) {
            Ok(server) => match wire::receive(&server, ADMISSION_BYTES) {
                Ok(answer) => {
                    return Ok(Admission::decode(&answer?).map(|admission| (admission, server, address.clone())));
                }
                // The server drops connections when it has too many, and when an earlier one has just closed.
                Err(error) => cause = Some(error),
            },
            Err(error) => cause = cause.or(Some(error)),
        }
    }
    Ok(Err(cause.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into())))
}

fn handshake(
    place: &Place,
    address: &SockAddr,
    ancestor: usize,
    identity: &Identity,
    timeout: Duration,
) -> io::Result<TimedSocket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    // After a signal, this goes on waiting for the time that is left.
    socket.connect_timeout(address, HANDSHAKE_TIMEOUT)?;
    let mut server = TimedSocket::new(socket, HANDSHAKE_TIMEOUT.min(timeout))?;
    let mut greeting = [0; GREETING_BYTES];
    let has_greeted = place.admits(&server.socket) && (&server).read_exact(&mut greeting).is_ok();
    if !has_greeted || greeting[..] != wire::greeting(identity, ancestor) {
        return Err(io::Error::other("something other than this job listens there"));
    }
    (&server).write_all(&Hello::encode(identity))?;
    server.timeout = timeout.saturating_add(SERVER_REPORT_MARGIN);
    Ok(server)
}
