//! One established connection, and its two directions.

use allhands_matching::Event;
use allhands_schedule::Rank;
use socket2::Socket;

use super::reader::{Payloads, Reader};
use super::writer::Writer;

pub(super) struct Connection {
    pub socket: Socket,
    pub reader: Reader,
    pub writer: Writer,
}

impl Connection {
    pub fn new(peer: Rank, socket: Socket) -> Self {
        Self { socket, reader: Reader::new(peer), writer: Writer::new(peer) }
    }

    /// Readiness is told once, so each direction remembers it until the socket would block.
    pub fn note(&mut self, readiness: &mio::event::Event) {
        self.reader.is_readable |= readiness.is_readable();
        self.reader.has_end |= readiness.is_read_closed() || readiness.is_error();
        self.writer.is_writable |= readiness.is_writable();
        self.writer.is_reset |= readiness.is_write_closed() || readiness.is_error();
    }

    /// Moves the transfers along, and says whether any are left.
    pub fn advance(&mut self, payloads: &mut Payloads, events: &mut Vec<Event>) -> bool {
        let is_writing = self.writer.advance(&self.socket, events);
        let is_reading = self.reader.advance(&self.socket, payloads, events);
        is_writing || is_reading
    }
}

impl Drop for Connection {
    /// A forked child may hold the socket open, and the peer would then never learn that no more data comes.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
    }
}
