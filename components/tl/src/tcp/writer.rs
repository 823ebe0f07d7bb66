//! The sending direction of a connection. A frame is an envelope and then its payload, straight from the caller's memory.
//!
//! The link calls `send`, and `advance` for as long as that says so. Frames never interleave: one that has been begun
//! is finished before any other, even if its send has been cancelled.
//!
//! A send completes only when the kernel has put its last byte on the wire, which it does only if the peer's kernel has
//! room. What still waits in the socket would be lost if this rank exited, since the kernel gives such a socket up.
//! Asking the kernel takes a system call, so small frames go unchecked for as long as they are known to have room.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice};

use allhands_matching::{Envelope, Event, Transfer};
use allhands_schedule::{Fault, OperationId, Rank, Region};
use socket2::Socket;
use zerocopy::IntoBytes;

use crate::buffer::bytes_of;
use crate::os;
use crate::wire::WireEnvelope;

/// A frame up to this size fits in one segment on any path.
const SMALL_FRAME: usize = 512;

enum Payload {
    Borrowed(Region),
    /// A copy, since its send was cancelled.
    Owned(Vec<u8>),
}

struct Frame {
    envelope: WireEnvelope,
    payload: Payload,
    written: usize,
    operation: Option<OperationId>,
}

pub(super) struct Writer {
    peer: Rank,
    pub is_writable: bool,
    pub is_reset: bool,
    /// A frame of which only a part has been written.
    unfinished: Option<Frame>,
    /// The bytes that the socket has taken so far.
    written: u64,
    /// The sends that wait in the socket, each with the value of `written` at its end.
    unsent: VecDeque<(OperationId, u64)>,
    /// The same value for the latest send that has completed.
    completed: u64,
    /// How many more small frames will go on the wire at once.
    free_segments: u32,
}

impl Writer {
    pub fn new(peer: Rank) -> Self {
        Self {
            peer,
            is_writable: true,
            is_reset: false,
            unfinished: None,
            written: 0,
            unsent: VecDeque::new(),
            completed: 0,
            free_segments: 0,
        }
    }

    pub fn send(
        &mut self,
        socket: &Socket,
        envelope: &Envelope,
        data: Region,
        operation: Option<OperationId>,
        events: &mut Vec<Event>,
    ) -> Result<Transfer, Fault> {
        self.finish_frame(socket, events);
        if self.unfinished.is_some() {
            return Ok(Transfer::Busy);
        }
        let mut frame =
            Frame { envelope: WireEnvelope::new(envelope), payload: Payload::Borrowed(data), written: 0, operation };
        let is_small = size_of::<WireEnvelope>() + data.len() <= SMALL_FRAME;
        let free_segments = std::mem::take(&mut self.free_segments);
        if !self.write(socket, &mut frame)? {
            self.unfinished = Some(frame).filter(|frame| frame.written > 0);
            return Ok(if self.unfinished.is_some() { Transfer::InFlight } else { Transfer::Busy });
        }
        let had_room = is_small && free_segments > 0;
        if had_room {
            self.free_segments = free_segments - 1;
        }
        let Some(operation) = operation else { return Ok(Transfer::Done) };
        if !had_room {
            if self.transmitted(socket) < self.written {
                self.unsent.push_back((operation, self.written));
                return Ok(Transfer::InFlight);
            }
            if is_small {
                self.free_segments = os::free_segments(socket).unwrap_or(0);
            }
        }
        self.completed = self.written;
        Ok(Transfer::Done)
    }

    /// Says whether anything is still in flight.
    pub fn advance(&mut self, socket: &Socket, events: &mut Vec<Event>) -> bool {
        self.finish_frame(socket, events);
        if !self.unsent.is_empty() {
            let transmitted = self.transmitted(socket);
            while let Some(&(operation, end)) = self.unsent.front()
                && (end <= transmitted || self.is_reset)
            {
                self.unsent.pop_front();
                self.completed = self.completed.max(end);
                let outcome = if end <= transmitted { Ok(()) } else { Err(Fault::Lost(self.peer)) };
                events.push(Event::Sent(operation, outcome));
            }
        }
        self.unfinished.is_some() || !self.unsent.is_empty()
    }

    /// Ends a send at once, if it is one of this connection's.
    pub fn abort(&mut self, operation: OperationId) -> Option<Event> {
        if let Some(frame) = self.unfinished.as_mut().filter(|frame| frame.operation == Some(operation)) {
            frame.operation = None;
            frame.payload = Payload::Owned(frame.payload.bytes().to_vec());
        } else {
            self.unsent.remove(self.unsent.iter().position(|(unsent, _)| *unsent == operation)?);
        }
        Some(Event::Sent(operation, Err(Fault::Cancelled)))
    }

    /// Whether a send waits for the kernel to put it on the wire, which no event tells of.
    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Whether the peer's host has acknowledged every send that has completed, or never will.
    pub fn is_delivered(&self, socket: &Socket) -> bool {
        let unacknowledged = os::unacknowledged_bytes(socket).unwrap_or(0) as u64;
        self.is_reset || self.written.saturating_sub(unacknowledged) >= self.completed
    }

    fn transmitted(&self, socket: &Socket) -> u64 {
        self.written.saturating_sub(os::unsent_bytes(socket).unwrap_or(0) as u64)
    }

    fn finish_frame(&mut self, socket: &Socket, events: &mut Vec<Event>) {
        let Some(mut frame) = self.unfinished.take() else { return };
        match self.write(socket, &mut frame) {
            Ok(false) => self.unfinished = Some(frame),
            Ok(true) => self.unsent.extend(frame.operation.map(|operation| (operation, self.written))),
            Err(fault) => {
                // Whatever followed half a frame would be taken for its rest.
                let _ = socket.shutdown(std::net::Shutdown::Write);
                events.extend(frame.operation.map(|operation| Event::Sent(operation, Err(fault))));
            }
        }
    }

    /// Says whether the frame is complete.
    fn write(&mut self, socket: &Socket, frame: &mut Frame) -> Result<bool, Fault> {
        if !self.is_writable && !self.is_reset {
            return Ok(false);
        }
        let head = frame.envelope.as_bytes();
        let payload = frame.payload.bytes();
        let rest = [&head[frame.written.min(head.len())..], &payload[frame.written.saturating_sub(head.len())..]];
        let written = match socket.send_vectored_with_flags(&rest.map(IoSlice::new), libc::MSG_NOSIGNAL) {
            Ok(written) => written,
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => 0,
                ErrorKind::WouldBlock => {
                    self.is_writable = false;
                    0
                }
                ErrorKind::PermissionDenied => {
                    return Err(Fault::SendRefused(error.raw_os_error().unwrap_or(libc::EPERM)));
                }
                _ => return Err(Fault::Lost(self.peer)),
            },
        };
        let is_complete = frame.written + written == head.len() + payload.len();
        frame.written += written;
        self.written += written as u64;
        Ok(is_complete)
    }
}

impl Payload {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Borrowed(region) => bytes_of(region),
            Self::Owned(bytes) => bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr};

    use allhands_matching::Kind;
    use allhands_schedule::Header;
    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn a_small_send_that_is_done_has_left_the_socket() {
        let [listener, socket] = [(); 2].map(|()| Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
        listener.set_recv_buffer_size(32 << 10).unwrap();
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        listener.listen(1).unwrap();
        socket.set_tcp_mss(1000).unwrap();
        socket.set_tcp_nodelay(true).unwrap();
        socket.connect(&listener.local_addr().unwrap()).unwrap();
        socket.set_nonblocking(true).unwrap();

        static PAYLOAD: [u8; 400] = [0; 400];
        // SAFETY: a static is always readable, and a send only reads.
        let data = unsafe { Region::new(PAYLOAD.as_ptr(), PAYLOAD.len()) };
        let envelope = Envelope { kind: Kind::Eager, header: Header::default(), len: data.len() };
        let mut writer = Writer::new(1);
        let mut done = 0;
        while writer.send(&socket, &envelope, data, Some(done), &mut Vec::new()) == Ok(Transfer::Done) {
            assert_eq!(os::unsent_bytes(&socket).unwrap(), 0, "after {done} sends");
            done += 1;
        }
        assert!(done >= 10 && os::unsent_bytes(&socket).unwrap() > 0, "{done} sends");
    }
}
