//! Messages on an open control connection. Each is its length in four little-endian bytes, and then its body.
//!
//! The reactor calls [`Link::send`] at any time, and [`Link::flush`] and [`Link::receive`] when the socket has news.
//! Nothing here blocks. The control plane takes a bare end of file for a death, so no other end may look like one.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use allhands_control::LinkEnd;
use allhands_tl::os;

use super::poller::Polled;

/// A link whose data stays unacknowledged for this long is dialled anew, which is sooner than TCP would try again.
const UNACKNOWLEDGED_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Link {
    polled: Polled,
    is_tcp: bool,
    received: Vec<u8>,
    unsent: Vec<u8>,
    /// The kernel reports an error once. If a write took it, reading finds only an end of file.
    write_error: Option<ErrorKind>,
}

impl Link {
    pub fn new(polled: Polled) -> Self {
        let is_tcp = polled.socket.set_tcp_user_timeout(Some(UNACKNOWLEDGED_LIMIT)).is_ok();
        Self { polled, is_tcp, received: Vec::new(), unsent: Vec::new(), write_error: None }
    }

    pub fn send(&mut self, body: &[u8]) {
        self.unsent.extend((body.len() as u32).to_le_bytes());
        self.unsent.extend(body);
        self.flush();
    }

    /// Writes what the socket takes, and says whether nothing is left.
    pub fn flush(&mut self) -> bool {
        while !self.unsent.is_empty() && self.write_error.is_none() {
            match self.polled.socket.send_with_flags(&self.unsent, libc::MSG_NOSIGNAL) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(error) => self.write_error = Some(error.kind()),
            }
        }
        self.unsent = Vec::new();
        true
    }

    /// Gives the messages that have arrived, and how the link has ended if it has.
    pub fn receive(&mut self) -> (Vec<Vec<u8>>, Option<LinkEnd>) {
        let outcome = (&self.polled.socket).read_to_end(&mut self.received);
        let mut bodies = Vec::new();
        let mut rest = &self.received[..];
        while let Some((body, after)) = split_message(rest) {
            bodies.push(body.to_vec());
            rest = after;
        }
        self.received = rest.to_vec();
        (bodies, self.end(outcome))
    }

    fn end(&self, read: io::Result<usize>) -> Option<LinkEnd> {
        let error = match read {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
            Err(error) => Some(error.kind()),
            Ok(_) => self.write_error,
        };
        Some(match error {
            // The peer could not write all that it had, so its last message may be missing.
            _ if !self.received.is_empty() => LinkEnd::Broken,
            None | Some(ErrorKind::BrokenPipe) => LinkEnd::Closed,
            Some(ErrorKind::ConnectionReset) if !self.is_tcp => LinkEnd::Closed,
            Some(ErrorKind::ConnectionReset) if matches!(os::unacknowledged_bytes(&self.polled.socket), Ok(0)) => {
                LinkEnd::Reset
            }
            Some(_) => LinkEnd::Broken,
        })
    }
}

impl Drop for Link {
    /// Lets the kernel deliver the last message, even after an outage. With unread data it would reset the link instead.
    fn drop(&mut self) {
        let _ = self.polled.socket.set_tcp_user_timeout(None);
        let _ = io::copy(&mut &self.polled.socket, &mut io::sink());
    }
}

/// The first message's body and what follows it, if all of it is there.
pub(super) fn split_message(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*len) as usize)
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Socket, Type};

    use super::super::poller::Poller;
    use super::*;

    fn pair() -> [Link; 2] {
        let (mut poller, _) = Poller::new().unwrap();
        let (near, far) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
        [near, far].map(|socket| Link::new(poller.add(socket).unwrap()))
    }

    #[test]
    fn a_message_larger_than_the_socket_arrives_whole_and_before_the_end() {
        let [mut near, mut far] = pair();
        let large = vec![7; 4 << 20];
        near.send(&large);
        near.send(b"last");
        while !near.flush() {
            assert_eq!(far.receive(), (vec![], None));
        }
        drop(near);
        assert!(far.receive() == (vec![large, b"last".to_vec()], Some(LinkEnd::Closed)));
    }

    #[test]
    fn an_end_in_the_middle_of_a_message_is_no_death() {
        let [mut near, mut far] = pair();
        near.send(&vec![7; 4 << 20]);
        drop(near);
        assert_eq!(far.receive(), (vec![], Some(LinkEnd::Broken)));
    }
}
