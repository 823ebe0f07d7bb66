//! One attempt to connect to a peer: to the first of its addresses that answers, without waiting out silent ones.
//!
//! The reactor calls [`Dial::advance`] at the start, when one of its sockets has news, and at [`Dial::next_timeout`].
//! Addresses are tried side by side, but only one connection says hello at a time, so the peer adopts the same one.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::time::{Duration, Instant};

use allhands_control::DialError;
use allhands_tl::os;
use mio::Token;
use socket2::{SockAddr, Socket, TcpKeepalive};

use super::hello::{ACCEPTED, HELLO_BYTES};
use super::poller::{Polled, Poller, is_shortage};

/// How long an address is tried alone before the next joins in.
const STAGGER: Duration = Duration::from_millis(250);
/// A stopped process may take any time to answer, but its host must show a sign of life this often.
const GREETING_KEEPALIVE: Duration = Duration::from_secs(1);
const GREETING_SILENCE: Duration = Duration::from_secs(3);

pub(super) enum Outcome {
    Pending,
    /// The peer's host has taken the connection. `advance` must be called again at once.
    Reached,
    Connected(SockAddr, Polled),
    Failed(DialError),
}

struct Candidate {
    address: SockAddr,
    polled: Polled,
}

pub(super) struct Dial {
    hello: [u8; HELLO_BYTES],
    untried: VecDeque<SockAddr>,
    connecting: Vec<Candidate>,
    greeting: Option<Candidate>,
    failures: Vec<(SockAddr, io::Error)>,
    stagger: Duration,
    next_start: Instant,
    deadline: Instant,
}

impl Dial {
    /// The best address comes first. `limit` is for reaching the peer's host.
    pub fn new(addresses: Vec<SockAddr>, hello: [u8; HELLO_BYTES], limit: Duration) -> Self {
        let now = Instant::now();
        Self {
            hello,
            stagger: STAGGER.min(limit / (addresses.len() as u32 + 1)),
            untried: addresses.into(),
            connecting: Vec::new(),
            greeting: None,
            failures: Vec::new(),
            next_start: now,
            deadline: now + limit,
        }
    }

    pub fn owns(&self, token: Token) -> bool {
        self.connecting.iter().chain(&self.greeting).any(|candidate| candidate.polled.token == token)
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.greeting.is_none().then_some(if self.untried.is_empty() { self.deadline } else { self.next_start })
    }

    pub fn advance(&mut self, poller: &mut Poller) -> Outcome {
        if let Some(candidate) = self.greeting.take() {
            match read_answer(&candidate.polled.socket) {
                Ok(()) => return Outcome::Connected(candidate.address, candidate.polled),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.greeting = Some(candidate);
                    return Outcome::Pending;
                }
                Err(error) => self.failures.push((candidate.address, error)),
            }
        }
        loop {
            self.greet_first_connected();
            if self.greeting.is_some() {
                return Outcome::Reached;
            }
            let is_next_due = self.connecting.is_empty() || Instant::now() >= self.next_start;
            if self.untried.is_empty() || !is_next_due {
                break;
            }
            self.start_next(poller);
        }
        match self.untried.is_empty() && (self.connecting.is_empty() || Instant::now() >= self.deadline) {
            true => Outcome::Failed(self.error()),
            false => Outcome::Pending,
        }
    }

    fn start_next(&mut self, poller: &mut Poller) {
        let Some(address) = self.untried.pop_front() else { return };
        match start_connecting(&address).and_then(|socket| poller.add(socket)) {
            Ok(polled) => self.connecting.push(Candidate { address, polled }),
            Err(error) => self.failures.push((address, error)),
        }
        self.next_start = Instant::now() + self.stagger;
    }

    fn greet_first_connected(&mut self) {
        for candidate in std::mem::take(&mut self.connecting) {
            let socket = &candidate.polled.socket;
            let greeted = match socket.take_error() {
                Ok(Some(error)) | Err(error) => Err(error),
                Ok(None) if self.greeting.is_some() || socket.peer_addr().is_err() => Ok(false),
                Ok(None) => greet(socket, &candidate.address, &self.hello).map(|()| true),
            };
            match greeted {
                Ok(true) => self.greeting = Some(candidate),
                Ok(false) => self.connecting.push(candidate),
                Err(error) => self.failures.push((candidate.address, error)),
            }
        }
    }

    /// A refusal may mean that the peer has gone, but only if all its addresses agree.
    fn error(&mut self) -> DialError {
        self.failures.extend(self.connecting.drain(..).map(|silent| (silent.address, ErrorKind::TimedOut.into())));
        let describe = |(address, error): &(SockAddr, io::Error)| match address.as_socket() {
            Some(address) => format!("{address}: {error}"),
            None => format!("its unix socket: {error}"),
        };
        let causes = self.failures.iter().map(describe).collect::<Vec<_>>().join("; ");
        if self.failures.is_empty() {
            DialError::Unreachable("it has published no address".to_owned())
        } else if self.failures.iter().any(|(_, error)| is_shortage(error)) {
            DialError::NoDescriptors
        } else if self.failures.iter().all(|(_, error)| error.kind() == ErrorKind::ConnectionRefused) {
            DialError::Refused(causes)
        } else {
            DialError::Unreachable(causes)
        }
    }
}

fn start_connecting(address: &SockAddr) -> io::Result<Socket> {
    let socket = os::socket_for(address)?;
    match socket.connect(address) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

fn greet(socket: &Socket, address: &SockAddr, hello: &[u8]) -> io::Result<()> {
    if !address.is_unix() {
        socket.set_tcp_nodelay(true)?;
        socket
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(GREETING_KEEPALIVE).with_interval(GREETING_KEEPALIVE))?;
        socket.set_tcp_user_timeout(Some(GREETING_SILENCE))?;
    }
    os::send_all(socket, hello)
}

/// An open connection has no keepalive, so that it survives any outage during which it is idle.
fn read_answer(mut socket: &Socket) -> io::Result<()> {
    let mut answer = [0];
    if socket.read(&mut answer)? == 0 || answer != [ACCEPTED] {
        return Err(io::Error::other("something else listens there"));
    }
    if !socket.local_addr()?.is_unix() {
        socket.set_keepalive(false)?;
        socket.set_tcp_user_timeout(None)?;
    }
    Ok(())
}
