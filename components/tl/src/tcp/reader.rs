//! The receiving direction of a connection.
//!
//! `receive` gives a message as soon as its envelope is here, and leaves a large payload in the socket. If `fetch`
//! comes next, that is read straight into its destination. If `receive` comes next, the payload is in the way, and
//! goes to a buffer. So at most one payload of a connection is incomplete.

use std::io::{ErrorKind, IoSliceMut, Read};
use std::ops::Range;

use allhands_matching::{Event, Message, Placement};
use allhands_schedule::{Borrowed, Destination, Fault, OperationId, Rank, Region};
use slab::Slab;
use socket2::Socket;
use zerocopy::FromBytes;

use crate::buffer::{BufferPool, destination_bytes, lend};
use crate::wire::WireEnvelope;

/// How much is read beyond what is asked for, so that an envelope and a small payload take one system call.
const READ_AHEAD: usize = 4096 + size_of::<WireEnvelope>();

struct Payload {
    /// Empty unless the data goes here.
    buffer: Vec<u8>,
    len: usize,
    is_complete: bool,
}

/// The payloads that the endpoint holds, of all connections.
#[derive(Default)]
pub(super) struct Payloads {
    held: Slab<Payload>,
    spare: BufferPool,
}

impl Payloads {
    pub fn read(&self, id: usize) -> Borrowed<'_> {
        let payload = &self.held[id];
        lend(&payload.buffer[..payload.len])
    }

    /// Says whether it was complete.
    pub fn remove(&mut self, id: usize) -> bool {
        let payload = self.held.remove(id);
        if !payload.buffer.is_empty() {
            self.spare.give(payload.buffer);
        }
        payload.is_complete
    }
}

/// Where the rest of a payload goes.
#[derive(Clone, Copy)]
enum Target {
    Undecided(usize),
    Buffer(usize),
    Destination(Region),
    Nowhere,
}

struct Incoming {
    target: Target,
    missing: Range<usize>,
    /// The receive that waits for it.
    operation: Option<OperationId>,
}

pub(super) struct Reader {
    peer: Rank,
    pub is_readable: bool,
    /// Whether the stream has ended after the data that is waiting, which a short read does not show.
    pub has_end: bool,
    ahead: Box<[u8; READ_AHEAD]>,
    /// The part of `ahead` that has not been dealt with.
    unread: Range<usize>,
    incoming: Option<Incoming>,
    /// Once reading has failed, it always does.
    fault: Option<Fault>,
}

impl Reader {
    pub fn new(peer: Rank) -> Self {
        let ahead = Box::new([0; READ_AHEAD]);
        Self { peer, is_readable: true, has_end: false, ahead, unread: 0..0, incoming: None, fault: None }
    }

    /// Whether `receive` may give something that it has not given before.
    pub fn has_news(&self) -> bool {
        self.fault.is_none() && (self.is_readable || self.has_end || !self.unread.is_empty())
    }

    pub fn receive(
        &mut self,
        socket: &Socket,
        payloads: &mut Payloads,
        events: &mut Vec<Event>,
    ) -> Result<Option<Message>, Fault> {
        if !self.finish_payload(socket, payloads, events)? {
            return Ok(None);
        }
        let envelope = loop {
            if let Ok((wire, _)) = WireEnvelope::read_from_prefix(&self.ahead[self.unread.clone()]) {
                self.unread.start += size_of::<WireEnvelope>();
                break wire.decode().ok_or_else(|| *self.fault.insert(Fault::Garbled(self.peer)))?;
            }
            if self.read(socket, &mut [])?.is_none() {
                return Ok(None);
            }
        };
        let len = envelope.len;
        let id = payloads.held.insert(Payload { buffer: Vec::new(), len, is_complete: false });
        self.incoming = Some(Incoming { target: Target::Undecided(id), missing: 0..len, operation: None });
        let is_readable = len <= self.unread.len() && self.finish_payload(socket, payloads, events)?;
        Ok(Some(Message { envelope, payload: id as u64, is_readable }))
    }

    pub fn fetch(
        &mut self,
        socket: &Socket,
        id: usize,
        destination: Destination,
        operation: OperationId,
        payloads: &mut Payloads,
    ) -> Result<Option<Placement>, Fault> {
        if payloads.held[id].is_complete {
            return Ok(Some(Placement::Readable));
        }
        let incoming = self.incoming.as_mut().expect("a payload that is incomplete is incoming");
        if let (Target::Undecided(_), Destination::Host(region)) = (incoming.target, destination) {
            payloads.remove(id);
            incoming.target = Target::Destination(region);
        }
        let placement = self.fill(socket, payloads).inspect_err(|_| self.give_up(payloads))?;
        if let Some(incoming) = &mut self.incoming {
            incoming.operation = Some(operation);
        }
        Ok(placement)
    }

    /// Goes on with a payload that a receive waits for. Says whether one still does.
    pub fn advance(&mut self, socket: &Socket, payloads: &mut Payloads, events: &mut Vec<Event>) -> bool {
        let is_awaited = self.incoming.as_ref().is_some_and(|incoming| incoming.operation.is_some());
        is_awaited && self.finish_payload(socket, payloads, events) == Ok(false)
    }

    /// Learns that an incomplete payload has been removed.
    pub fn discard(&mut self, id: usize) {
        if let Some(incoming) = &mut self.incoming
            && matches!(incoming.target, Target::Undecided(own) | Target::Buffer(own) if own == id)
        {
            incoming.target = Target::Nowhere;
        }
    }

    /// Ends a receive at once, if it is this connection's.
    pub fn abort(&mut self, operation: OperationId, payloads: &mut Payloads) -> Option<Event> {
        self.incoming.as_ref().filter(|incoming| incoming.operation == Some(operation))?;
        self.give_up(payloads);
        Some(Event::Fetched(operation, Err(Fault::Cancelled)))
    }

    /// Forgets the incoming payload and its receive.
    fn give_up(&mut self, payloads: &mut Payloads) {
        let Some(incoming) = &mut self.incoming else { return };
        incoming.operation = None;
        if let Target::Undecided(id) | Target::Buffer(id) = std::mem::replace(&mut incoming.target, Target::Nowhere) {
            payloads.remove(id);
        }
    }

    /// Says whether no payload is incomplete any more, and tells the receive that waited for it.
    fn finish_payload(
        &mut self,
        socket: &Socket,
        payloads: &mut Payloads,
        events: &mut Vec<Event>,
    ) -> Result<bool, Fault> {
        let Some(Incoming { operation, .. }) = self.incoming else { return Ok(true) };
        let Some(outcome) = self.fill(socket, payloads).transpose() else { return Ok(false) };
        if let Some(operation) = operation {
            events.push(Event::Fetched(operation, outcome));
            self.give_up(payloads);
        }
        outcome.map(|_| true)
    }

    /// Reads as much of the incoming payload as there is, and says where it is once it is complete.
    fn fill(&mut self, socket: &Socket, payloads: &mut Payloads) -> Result<Option<Placement>, Fault> {
        let mut incoming = self.incoming.take().expect("a payload is incoming");
        let outcome = self.fill_target(socket, &mut incoming, payloads);
        if outcome != Ok(true) {
            self.incoming = Some(incoming);
            return outcome.map(|_| None);
        }
        let Target::Buffer(id) = incoming.target else { return Ok(Some(Placement::InDestination)) };
        payloads.held[id].is_complete = true;
        Ok(Some(Placement::Readable))
    }

    fn fill_target(
        &mut self,
        socket: &Socket,
        incoming: &mut Incoming,
        payloads: &mut Payloads,
    ) -> Result<bool, Fault> {
        let Incoming { target, missing, .. } = incoming;
        if let Target::Undecided(id) = *target {
            payloads.held[id].buffer = payloads.spare.take(missing.end)?;
            *target = Target::Buffer(id);
        }
        let mut bytes = match target {
            Target::Buffer(id) => Some(&mut payloads.held[*id].buffer[..]),
            Target::Destination(region) => Some(destination_bytes(region)),
            Target::Undecided(_) | Target::Nowhere => None,
        };
        while missing.start < missing.end {
            let space = bytes.as_deref_mut().map_or(&mut [][..], |bytes| &mut bytes[missing.clone()]);
            let at_hand = self.unread.len().min(missing.len());
            if at_hand > 0 {
                if let Some(space) = space.get_mut(..at_hand) {
                    space.copy_from_slice(&self.ahead[self.unread.start..][..at_hand]);
                }
                self.unread.start += at_hand;
                missing.start += at_hand;
            } else {
                let Some(read) = self.read(socket, space)? else { return Ok(false) };
                missing.start += read;
            }
        }
        Ok(true)
    }

    /// Reads once, into `space` and then ahead. Gives the bytes that went into `space`, unless there was nothing.
    fn read(&mut self, mut socket: &Socket, space: &mut [u8]) -> Result<Option<usize>, Fault> {
        if let Some(fault) = self.fault {
            return Err(fault);
        }
        if !self.is_readable && !self.has_end {
            return Ok(None);
        }
        self.ahead.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let direct = space.len();
        let room = direct + READ_AHEAD - self.unread.end;
        let parts = &mut [IoSliceMut::new(space), IoSliceMut::new(&mut self.ahead[self.unread.end..])];
        let read = match socket.read_vectored(parts) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(None),
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Ok(0) | Err(_) => return Err(*self.fault.insert(Fault::Lost(self.peer))),
            Ok(read) => read,
        };
        self.is_readable = read == room;
        self.unread.end += read.saturating_sub(direct);
        Ok((read > 0).then_some(read.min(direct)))
    }
}
