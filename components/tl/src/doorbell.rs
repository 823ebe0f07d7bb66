//! What a sleeping rank is woken by: a datagram from a rank of its node or a thread of its own, or news on the network.
//!
//! A futex would do for a node, but no call waits for a futex and a socket at once. One abstract socket for each rank
//! needs no descriptor for each peer, and works wherever the node's memory could be handed over.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use smallvec::SmallVec;

use crate::os;

/// The bits of a doorbell's name.
pub(crate) const NAME_BITS: u32 = 48;
/// Anyone on the host can ring, which must not keep a rank from its work.
const MOST_DRAINED: usize = 256;

/// One rank's doorbell. A ring carries no data, and one that is lost or forged changes only when the rank wakes.
pub struct Doorbell {
    /// Without it, every sleep lasts until its timeout.
    socket: Option<UnixDatagram>,
    pub(crate) name: u64,
    network: Option<OwnedFd>,
}

impl Doorbell {
    /// `network` is readable while the network has news.
    pub(crate) fn open(network: Option<OwnedFd>) -> Self {
        let (socket, name) = bind().ok().unzip();
        Self { socket, name: name.unwrap_or(0), network }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.socket.is_some()
    }

    /// Wakes this rank's own sleeping threads.
    pub fn ring(&self) {
        self.ring_at(self.name);
    }

    pub(crate) fn ring_at(&self, name: u64) {
        if let (Some(socket), Ok(address)) = (&self.socket, address_of(name)) {
            let _ = socket.send_to_addr(&[], &address);
        }
    }

    /// Returns once the doorbell has rung, the network has news, a signal has come, or `timeout` has passed.
    pub fn wait(&self, timeout: Duration) {
        let sources = [self.socket.as_ref().map(AsFd::as_fd), self.network.as_ref().map(AsFd::as_fd)];
        let watch = |source| PollFd::from_borrowed_fd(source, PollFlags::IN);
        let mut sources: SmallVec<[_; 2]> = sources.into_iter().flatten().map(watch).collect();
        let _ = rustix::event::poll(&mut sources, Some(&timeout.try_into().expect("a sleep is short")));
    }

    /// Forgets the rings so far. Until then, every wait returns at once.
    pub(crate) fn drain(&self) {
        let Some(socket) = &self.socket else { return };
        for _ in 0..MOST_DRAINED {
            if socket.recv(&mut []).is_err() {
                return;
            }
        }
    }
}

fn bind() -> io::Result<(UnixDatagram, u64)> {
    let name = u64::from_le_bytes(os::random()?) >> (u64::BITS - NAME_BITS);
    let socket = UnixDatagram::bind_addr(&address_of(name)?)?;
    socket.set_nonblocking(true)?;
    Ok((socket, name))
}

fn address_of(name: u64) -> io::Result<SocketAddr> {
    let mut path = *b"allhands-doorbell-000000000000";
    for (place, digit) in path.iter_mut().rev().take(NAME_BITS as usize / 4).enumerate() {
        *digit = b"0123456789abcdef"[(name >> (4 * place)) as usize % 16];
    }
    SocketAddr::from_abstract_name(path)
}
