//! The reactor's epoll instance.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Instant;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use socket2::Socket;

const WAKER: Token = Token(0);

/// A non-blocking socket that wakes the reactor. Wake-ups are edge-triggered, so its owner reads until it would block.
pub(super) struct Polled {
    pub socket: Socket,
    /// Never used again, so a late event for a closed socket finds no owner.
    pub token: Token,
}

pub(super) struct Poller {
    poll: Poll,
    events: Events,
    last_token: Token,
}

impl Poller {
    pub fn new() -> io::Result<(Self, Waker)> {
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), WAKER)?;
        Ok((Self { poll, events: Events::with_capacity(256), last_token: WAKER }, waker))
    }

    pub fn add(&mut self, socket: Socket) -> io::Result<Polled> {
        self.last_token.0 += 1;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), self.last_token, interest)?;
        Ok(Polled { socket, token: self.last_token })
    }

    /// Gives a socket up to another thread. One that is only closed needs no call.
    pub fn remove(&mut self, polled: Polled) -> Socket {
        // This fails only for a socket that was never added.
        let _ = self.poll.registry().deregister(&mut SourceFd(&polled.socket.as_raw_fd()));
        polled.socket
    }

    /// Sleeps until a socket has news, the waker is used or the deadline has come, and gives those sockets' tokens.
    pub fn wait(&mut self, deadline: Option<Instant>) -> io::Result<Vec<Token>> {
        let timeout = || deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        allhands_tl::os::retry(|| self.poll.poll(&mut self.events, timeout()))?;
        Ok(self.events.iter().map(|event| event.token()).filter(|token| *token != WAKER).collect())
    }
}

/// Whether this process or its host lacks a descriptor or socket memory, which says nothing about any peer.
pub(super) fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}
