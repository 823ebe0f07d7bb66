//! Outgoing connections. These calls block, so they run at set-up or on threads of their own.

use std::io::{self, ErrorKind, Read};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allhands_schedule::Rank;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use super::hello::{Hello, Purpose};
use super::race::Race;
use super::{ACCEPTED, Mesh, address};
use crate::os;

/// How often a caller that waits without limit looks whether its own context has closed.
const PATIENCE: Duration = Duration::from_millis(200);
const LONGEST_USER_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

/// A name in the abstract namespace, which leaves no file behind.
pub(super) fn local_address(name: u64) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0allhands-{name:016x}"))
}

/// Makes the kernel notice within `timeout` when an idle connection's other end has vanished.
pub(super) fn keep_alive(socket: &Socket, timeout: Duration) -> io::Result<()> {
    let interval = (timeout / 4).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    let retries = (timeout.as_secs() / interval.as_secs()).clamp(2, 100) as u32 - 1;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval).with_retries(retries))
}

impl Mesh {
    /// Connects, says hello, and waits to be accepted: for `limit`, or without one for as long as the peer's host
    /// answers, since a stopped process is not a dead one.
    pub(super) fn dial(
        &self,
        peer: Rank,
        purpose: Purpose,
        body: &[u8],
        limit: Option<Duration>,
    ) -> io::Result<Socket> {
        let directory = self.directory.get().ok_or(ErrorKind::NotConnected)?;
        let (own, card) = (&directory[self.rank as usize], &directory[peer as usize]);
        let hello = Hello { from: self.rank, purpose, body }.encode(&card.secret);
        if purpose != Purpose::Data && card.namespace == own.namespace && card.local_name != 0 && own.local_name != 0 {
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            socket.set_write_timeout(limit)?;
            os::retry(|| socket.connect(&local_address(card.local_name)?))?;
            return self.greet(socket, &hello, limit);
        }
        let routes = self.routes.get().ok_or(ErrorKind::NotConnected)?;
        let mut candidates = address::in_order_of_promise(&routes.addresses[peer as usize], &routes.interfaces);
        let known = self.state().reached_at.get(&peer).copied();
        candidates.retain(|candidate| known.is_none_or(|known| known == *candidate));
        let (address, socket) = Race::new(candidates, limit.unwrap_or(self.link_timeout)).run(|socket| {
            socket.set_tcp_nodelay(true)?;
            keep_alive(&socket, self.link_timeout)?;
            // Keepalive does not cover an unacknowledged hello. This does, but later it would punish a slow reader.
            socket.set_tcp_user_timeout(Some(self.link_timeout.min(LONGEST_USER_TIMEOUT)))?;
            let socket = self.greet(socket, &hello, limit)?;
            socket.set_tcp_user_timeout(None).map(|()| socket)
        })?;
        self.state().reached_at.insert(peer, address);
        Ok(socket)
    }

    fn greet(&self, mut socket: Socket, hello: &[u8], limit: Option<Duration>) -> io::Result<Socket> {
        os::send_all(&socket, hello)?;
        socket.set_read_timeout(Some(limit.unwrap_or(PATIENCE)))?;
        let mut answer = [0];
        loop {
            match socket.read_exact(&mut answer) {
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock && limit.is_none() && !self.is_closed.load(Relaxed) => {}
                Err(error) => return Err(error),
                Ok(()) if answer == [ACCEPTED] => return Ok(socket),
                Ok(()) => return Err(io::Error::other("something else listens there")),
            }
        }
    }
}
