//! Connects to the first of a peer's addresses that answers, without waiting out those that swallow packets.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::MAX_ADDRESSES;
use crate::os;

/// How long an address is tried alone before the next joins in.
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) struct Race {
    waiting: VecDeque<SocketAddr>,
    running: Vec<(SocketAddr, Socket)>,
    failures: Vec<(SocketAddr, io::Error)>,
    head_start: Duration,
    deadline: Instant,
}

impl Race {
    /// The best candidate comes first.
    pub fn new(candidates: Vec<SocketAddr>, limit: Duration) -> Self {
        let (head_start, deadline) = (HEAD_START.min(limit / (2 * MAX_ADDRESSES as u32)), Instant::now() + limit);
        Self { waiting: candidates.into(), running: Vec::new(), failures: Vec::new(), head_start, deadline }
    }

    /// Offers each connection to `greet` until that accepts one, since a stranger may have the same address.
    pub fn run(mut self, greet: impl Fn(Socket) -> io::Result<Socket>) -> io::Result<(SocketAddr, Socket)> {
        while let Some(patience) = self.start_next() {
            let ready = os::await_writable(self.running.iter().map(|(_, socket)| socket), patience)?;
            if let Some(place) = ready.iter().position(|is_ready| *is_ready) {
                let (address, socket) = self.running.remove(place);
                match finish(socket).and_then(&greet) {
                    Ok(socket) => return Ok((address, socket)),
                    Err(error) => self.failures.push((address, error)),
                }
            }
        }
        Err(self.into_error())
    }

    /// Says how long to wait for those that run, unless the race is over.
    fn start_next(&mut self) -> Option<Duration> {
        while let Some(address) = self.waiting.pop_front() {
            match start(address) {
                Ok(socket) => {
                    self.running.push((address, socket));
                    return Some(self.head_start);
                }
                Err(error) => self.failures.push((address, error)),
            }
        }
        self.deadline.checked_duration_since(Instant::now()).filter(|_| !self.running.is_empty())
    }

    /// A refusal means that the peer has gone, but only if all its addresses agree.
    fn into_error(mut self) -> io::Error {
        self.failures.extend(self.running.iter().map(|(address, _)| (*address, ErrorKind::TimedOut.into())));
        let kinds = self.failures.iter().map(|(_, error)| error.kind());
        let Some(kind) = kinds.min_by_key(|kind| *kind == ErrorKind::ConnectionRefused) else {
            return io::Error::other("it published no address");
        };
        let causes: Vec<_> = self.failures.iter().map(|(address, error)| format!("{address}: {error}")).collect();
        io::Error::new(kind, causes.join("; "))
    }
}

fn start(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

fn finish(socket: Socket) -> io::Result<Socket> {
    socket.take_error()?.map_or(Ok(()), Err)?;
    socket.set_nonblocking(false).map(|()| socket)
}
