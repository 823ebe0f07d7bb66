//! The part of every rank but the first.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use allhands_tl::os;
use socket2::{SockAddr, Socket, Type};

use super::frame::{self, GREETING_BYTES, failure, loss};
use super::{Identity, Place};
use crate::{ErrorKind, Result};

/// How long an address gets to show that rank 0 is behind it.
const KNOCK: Duration = Duration::from_secs(2);
/// Rank 0 knows who is missing, so it gets this much longer to say so.
const DEFERENCE: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct Guest(Socket);

impl Guest {
    /// Calls until rank 0 answers, and waits until it says that all have come.
    pub fn call(place: &Place, identity: &Identity, patience: Duration) -> Result<Self> {
        let (started, candidates) = (Instant::now(), place.candidates());
        loop {
            let mut cause = String::new();
            for address in &candidates {
                match knock(place, address, identity, patience) {
                    Ok(socket) => match frame::receive(&socket, 0) {
                        Ok(welcome) => return welcome.map(|_| Self(socket)).and_then(Self::await_all),
                        // Rank 0 drops callers when there are too many, and when an earlier meeting has just ended.
                        Err(error) => cause = error.to_string(),
                    },
                    Err(error) if cause.is_empty() => cause = error.to_string(),
                    Err(_) => {}
                }
            }
            if started.elapsed() >= patience {
                let waited = format!("within {} s (ALLHANDS_START_TIMEOUT)", patience.as_secs_f64());
                return Err(failure(ErrorKind::TimedOut, format!("rank 0 never came to {place} {waited}: {cause}")));
            }
            std::thread::sleep((started.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    fn await_all(self) -> Result<Self> {
        self.receive(0).and(Ok(self))
    }

    pub fn allgather(&self, mine: &[u8], size: usize) -> Result<Vec<u8>> {
        // If rank 0 has gone, its last words say more than this error would.
        let _ = frame::send(&self.0, Ok(mine));
        self.receive(mine.len() * size)
    }

    fn receive(&self, len: usize) -> Result<Vec<u8>> {
        frame::receive(&self.0, len).map_err(|cause| loss(0, &cause))?
    }
}

fn knock(place: &Place, address: &SockAddr, identity: &Identity, patience: Duration) -> io::Result<Socket> {
    let (mut socket, mut greeting) = (Socket::new(address.domain(), Type::STREAM, None)?, [0; GREETING_BYTES]);
    socket.connect_timeout(address, KNOCK)?;
    frame::limit(&socket, KNOCK.min(patience))?;
    if !place.admits(&socket) || socket.read_exact(&mut greeting).is_err() || greeting[..] != frame::greeting(identity)
    {
        return Err(io::Error::other("something other than this job listens there"));
    }
    os::send_all(&socket, &frame::hello(identity))?;
    frame::limit(&socket, patience.saturating_add(DEFERENCE))?;
    Ok(socket)
}
