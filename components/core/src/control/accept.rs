//! Takes calls, and holds each caller back until its hello has shown that it belongs to the job.
//!
//! The reactor calls [`Acceptor::advance`] when one of its sockets has news, and at [`Acceptor::next_timeout`].
//! Strangers must cost the job nothing: there are never many, and they give their descriptors up when those run short.

use std::collections::{BTreeMap, VecDeque};
use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant};

use allhands_control::Purpose;
use allhands_schedule::Rank;
use allhands_tl::os;
use mio::Token;
use socket2::{SockAddr, Socket};

use super::hello::{ACCEPTED, HELLO_BYTES, Hello, Secret, Service};
use super::poller::{Polled, Poller, is_shortage};

/// Past this many callers that have not proved themselves, the oldest is dropped.
const MAX_STRANGERS: usize = 128;
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// When descriptors run short, a caller that has been silent for this long loses its own.
const HELLO_TIMEOUT_IN_SHORTAGE: Duration = Duration::from_secs(1);
/// The pause after an `accept` that has failed and left its caller waiting.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

struct Stranger {
    polled: Polled,
    is_own_user: bool,
    received: Vec<u8>,
    since: Instant,
}

pub(super) struct Acceptor {
    secret: Secret,
    ranks: usize,
    listeners: Vec<Polled>,
    /// Oldest first.
    strangers: VecDeque<Stranger>,
    /// The data connections that their callers have yet to confirm.
    unconfirmed: BTreeMap<Rank, Polled>,
    accepted: Vec<(Hello, Polled)>,
    retry_at: Option<Instant>,
    is_short_of_descriptors: bool,
}

impl Acceptor {
    pub fn new(secret: Secret, ranks: usize) -> Self {
        Self {
            secret,
            ranks,
            listeners: Vec::new(),
            strangers: VecDeque::new(),
            unconfirmed: BTreeMap::new(),
            accepted: Vec::new(),
            retry_at: None,
            is_short_of_descriptors: false,
        }
    }

    pub fn add_listener(&mut self, listener: Polled) {
        self.listeners.push(listener);
    }

    /// Whether callers are being kept waiting for lack of a descriptor.
    pub fn is_blocked(&self) -> bool {
        self.is_short_of_descriptors
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        let expiry = self.strangers.front().map(|oldest| oldest.since + HELLO_TIMEOUT);
        [expiry, self.retry_at].into_iter().flatten().min()
    }

    /// Looks at the socket that has news, if any, and at the clock. Gives the callers whose handshakes are complete.
    pub fn advance(&mut self, token: Option<Token>, poller: &mut Poller) -> Vec<(Hello, Polled)> {
        let has_news = |polled: &Polled| Some(polled.token) == token;
        if let Some(place) = self.strangers.iter().position(|stranger| has_news(&stranger.polled)) {
            self.read_hello(place);
        } else if let Some((&from, _)) = self.unconfirmed.iter().find(|(_, polled)| has_news(polled)) {
            self.read_confirmation(from);
        }
        let now = Instant::now();
        self.strangers.retain(|stranger| now < stranger.since + HELLO_TIMEOUT);
        if self.listeners.iter().any(has_news) || self.retry_at.is_some_and(|at| at <= now) {
            self.retry_at = None;
            self.is_short_of_descriptors = false;
            for listener in 0..self.listeners.len() {
                self.accept_all(listener, poller);
            }
        }
        std::mem::take(&mut self.accepted)
    }

    /// Takes a bounded number at once, so that a flood of callers cannot keep the reactor from its other work.
    fn accept_all(&mut self, listener: usize, poller: &mut Poller) {
        for _ in 0..MAX_STRANGERS {
            match self.listeners[listener].socket.accept() {
                Ok((socket, address)) => self.admit(socket, &address, poller),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if is_shortage(&error) && self.drop_silent_stranger() => {}
                Err(error) => {
                    self.is_short_of_descriptors |= is_shortage(&error);
                    self.retry_at = Some(Instant::now() + ACCEPT_RETRY);
                    return;
                }
            }
        }
        self.retry_at = Some(Instant::now());
    }

    fn drop_silent_stranger(&mut self) -> bool {
        let is_silent = self.strangers.front().is_some_and(|oldest| oldest.since.elapsed() > HELLO_TIMEOUT_IN_SHORTAGE);
        is_silent && self.strangers.pop_front().is_some()
    }

    /// A caller that is dropped here or later sees the connection end, and calls again if it belongs to the job.
    fn admit(&mut self, socket: Socket, address: &SockAddr, poller: &mut Poller) {
        let is_own_user = address.is_unix() && os::peer_user(&socket).is_ok_and(|user| user == os::user_id());
        let is_welcome = if address.is_unix() { is_own_user } else { socket.set_tcp_nodelay(true).is_ok() };
        if is_welcome
            && socket.set_nonblocking(true).is_ok()
            && let Ok(polled) = poller.add(socket)
        {
            self.strangers.push_back(Stranger { polled, is_own_user, received: Vec::new(), since: Instant::now() });
            self.read_hello(self.strangers.len() - 1);
            if self.strangers.len() > MAX_STRANGERS {
                self.strangers.pop_front();
            }
        }
    }

    /// Reads no further than the hello, since what follows belongs to the connection's next owner.
    fn read_hello(&mut self, place: usize) {
        let Stranger { polled, received, .. } = &mut self.strangers[place];
        let outcome = (&polled.socket).take((HELLO_BYTES - received.len()) as u64).read_to_end(received);
        if outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            return;
        }
        if let Some(Stranger { polled, is_own_user, received, .. }) = self.strangers.remove(place)
            && let Ok(bytes) = received.try_into()
            && let Some(hello) = Hello::decode(bytes, &self.secret, self.ranks, is_own_user)
            && os::send_all(&polled.socket, &[ACCEPTED]).is_ok()
        {
            match hello.service {
                Service::Connection(Purpose::Data) => drop(self.unconfirmed.insert(hello.from, polled)),
                _ => self.accepted.push((hello, polled)),
            }
        }
    }

    fn read_confirmation(&mut self, from: Rank) {
        let Some(polled) = self.unconfirmed.remove(&from) else { return };
        let mut answer = [0];
        match (&polled.socket).read(&mut answer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => drop(self.unconfirmed.insert(from, polled)),
            Ok(1) if answer == [ACCEPTED] => {
                self.accepted.push((Hello { from, service: Service::Connection(Purpose::Data) }, polled));
            }
            Ok(_) | Err(_) => {}
        }
    }
}
