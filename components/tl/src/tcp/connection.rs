//! One established connection.
//!
//! The transport calls `send` until a chunk is done, and `read` until the socket is empty. Frames never interleave: a
//! frame that has been begun is finished before any other, by whichever send comes next, and even if its call has been
//! cancelled.

use std::io::{self, IoSlice, IoSliceMut, Read};

use allhands_schedule::{Fault, Header, Rank, Region, Sent, Tag};
use socket2::Socket;

use super::frame::{self, Decoder, HEADER_BYTES};
use crate::buffer::bytes_of;
use crate::unexpected::UnexpectedQueue;

/// A frame of which only a part has been written. Nothing else can be sent until it is complete.
enum Unfinished {
    /// Its sender keeps the data until it has called again, which may be much later.
    Borrowed { header: Header, data: Region, written: usize },
    /// Its call was cancelled, and this is a copy of the rest.
    Cancelled(Vec<u8>),
}

pub(super) struct Connection {
    peer: Rank,
    socket: Socket,
    decoder: Decoder,
    unfinished: Option<Unfinished>,
    /// The frames that another send has completed, until their own senders call again.
    completed: Vec<Header>,
    /// Once reading has failed, it always does.
    broken: Option<Fault>,
    /// The tag of the latest message that was handed out.
    pub found: Tag,
    /// The latest pass in which there was nothing more to read.
    pub drained_in_pass: u64,
}

impl Connection {
    pub fn new(peer: Rank, socket: Socket) -> Self {
        avoid_pacing(&socket);
        Self {
            peer,
            socket,
            decoder: Decoder::default(),
            unfinished: None,
            completed: Vec::new(),
            broken: None,
            found: Tag::default(),
            drained_in_pass: 0,
        }
    }

    /// Writes straight from the caller's memory.
    pub fn send(&mut self, header: &Header, data: Region) -> Result<Sent, Fault> {
        if let Some(place) = self.completed.iter().position(|completed| completed == header) {
            self.completed.swap_remove(place);
            return Ok(Sent::Done);
        }
        let already = match &self.unfinished {
            None => 0,
            Some(Unfinished::Borrowed { header: owner, written, .. }) if owner == header => *written,
            &Some(Unfinished::Borrowed { header: owner, data, .. }) => {
                if self.send(&owner, data)? == Sent::Done {
                    self.completed.push(owner);
                }
                return Ok(Sent::NotYet);
            }
            Some(Unfinished::Cancelled(rest)) => {
                let written = self.write(&[IoSlice::new(rest)])?;
                self.unfinished = (written < rest.len()).then(|| Unfinished::Cancelled(rest[written..].to_vec()));
                return Ok(Sent::NotYet);
            }
        };
        let head = frame::encode(header, data.len());
        let written = already + self.write(&remainder(&head, bytes_of(&data), already).map(IoSlice::new))?;
        let is_done = written == HEADER_BYTES + data.len();
        self.unfinished = (written > 0 && !is_done).then_some(Unfinished::Borrowed { header: *header, data, written });
        Ok(if is_done { Sent::Done } else { Sent::NotYet })
    }

    pub fn cancel(&mut self, call: u64) {
        self.completed.retain(|header| header.tag.call != call);
        if let Some(Unfinished::Borrowed { header, data, written }) = self.unfinished
            && header.tag.call == call
        {
            let rest = remainder(&frame::encode(&header, data.len()), bytes_of(&data), written).concat();
            self.unfinished = Some(Unfinished::Cancelled(rest));
        }
    }

    /// Reads once: the current frame straight into its buffer, and what follows through `overflow`. Says whether there
    /// may be more.
    pub fn read(&mut self, overflow: &mut [u8], unexpected: &mut UnexpectedQueue) -> Result<bool, Fault> {
        if let Some(fault) = self.broken {
            return Err(fault);
        }
        self.read_once(overflow, unexpected).inspect_err(|fault| self.broken = Some(*fault))
    }

    fn read_once(&mut self, overflow: &mut [u8], unexpected: &mut UnexpectedQueue) -> Result<bool, Fault> {
        let space = self.decoder.space();
        let direct = space.len();
        let read = match (&self.socket).read_vectored(&mut [IoSliceMut::new(space), IoSliceMut::new(overflow)]) {
            Err(error) if is_transient(&error) => return Ok(false),
            Ok(0) | Err(_) => return Err(Fault::Lost(self.peer)),
            Ok(read) => read,
        };
        self.decoder.advance(read.min(direct), self.peer, unexpected)?;
        self.decoder.feed(&overflow[..read.saturating_sub(direct)], self.peer, unexpected)?;
        Ok(read == direct + overflow.len())
    }

    fn write(&self, parts: &[IoSlice]) -> Result<usize, Fault> {
        match self.socket.send_vectored_with_flags(parts, libc::MSG_NOSIGNAL) {
            Err(error) if is_transient(&error) => Ok(0),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(Fault::SendRefused(error.raw_os_error().unwrap_or(libc::EPERM)))
            }
            result => result.map_err(|_| Fault::Lost(self.peer)),
        }
    }
}

impl Drop for Connection {
    /// A forked child may hold the socket open, and the peer would then never learn that no more data comes.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
    }
}

/// BBR paces a connection by the rate that it has seen, which for bursts with pauses between them is far too low.
fn avoid_pacing(socket: &Socket) {
    if socket.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr")) {
        // Any user may pick Reno. If even that fails, the connection is only slower.
        let _ = socket.set_tcp_congestion(b"cubic").or_else(|_| socket.set_tcp_congestion(b"reno"));
    }
}

fn remainder<'a>(head: &'a [u8], payload: &'a [u8], written: usize) -> [&'a [u8]; 2] {
    [&head[written.min(head.len())..], &payload[written.saturating_sub(head.len())..]]
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Type};

    use super::*;
    use crate::buffer::region_of;

    /// A GPU call can end while one of its messages is half written.
    #[test]
    fn a_frame_whose_sender_stays_away_holds_up_no_other() {
        let (near, far) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
        near.set_send_buffer_size(4096).unwrap();
        let mut connection = Connection::new(1, near);
        let [first, second] = [1, 2].map(|call| Header { tag: Tag { call, ..Tag::default() }, signature: 0 });
        let mut bytes = vec![7; 1 << 16];
        let data = region_of(&mut bytes, 1 << 16);
        assert_eq!(connection.send(&first, data), Ok(Sent::NotYet));

        let mut received = Vec::new();
        let is_sent = (0..1000).any(|_| {
            let _would_block = (&far).read_to_end(&mut received);
            connection.send(&second, Region::default()) == Ok(Sent::Done)
        });
        assert!(is_sent);
        assert_eq!(connection.send(&first, data), Ok(Sent::Done));
        let _would_block = (&far).read_to_end(&mut received);
        assert!(received == [&frame::encode(&first, bytes.len())[..], &bytes, &frame::encode(&second, 0)].concat());
    }
}
