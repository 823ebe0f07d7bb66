//! Carries the messages of all negotiations over the data transports.
//!
//! A negotiation calls `open`, then in each turn `collect`, `take`, `post` and `flush`, and its run calls `close`. All
//! negotiations share one stream for each peer, so that any of them clears away the stale messages of others. Messages
//! from one peer arrive whole and in order.

use std::collections::VecDeque;

use allhands_schedule::{CallId, Fault, Header, Rank, Region, Sent, Tag, Transport};
use foldhash::{HashMap, HashSet};

use super::message::Message;

/// Calls have digests for names, so none has this one.
const STREAM: Tag = Tag { call: u64::from_be_bytes(*b"GPU-msgs"), fragment: 0, lane: 0 };
/// A message goes in pieces that any transport takes.
const PIECE_BYTES: usize = 16 << 10;

pub(super) struct Envelope {
    pub from: Rank,
    pub signature: u64,
    pub message: Message,
}

struct Piece {
    bytes: Vec<u8>,
    /// How many more the message has. It travels as the signature.
    following: u64,
}

#[derive(Default)]
struct Inbox {
    is_open: bool,
    envelopes: VecDeque<Envelope>,
}

pub(super) struct Channel {
    me: Rank,
    /// By the name of the call.
    inboxes: HashMap<u64, Inbox>,
    unsent: HashMap<Rank, VecDeque<Piece>>,
    /// The peers for whose pieces the transport still needs calls.
    in_flight: HashSet<Rank>,
    /// The first pieces of a message whose last is still to come.
    unfinished: HashMap<Rank, Vec<u8>>,
}

impl Channel {
    pub fn new(me: Rank) -> Self {
        Self {
            me,
            inboxes: HashMap::default(),
            unsent: HashMap::default(),
            in_flight: HashSet::default(),
            unfinished: HashMap::default(),
        }
    }

    pub fn open(&mut self, name: u64) {
        self.inboxes.entry(name).or_default().is_open = true;
    }

    pub fn close(&mut self, name: u64) {
        self.inboxes.remove(&name);
    }

    pub fn take(&mut self, name: u64) -> Option<Envelope> {
        self.inboxes.get_mut(&name)?.envelopes.pop_front()
    }

    pub fn post(&mut self, to: Rank, call: CallId, message: Message) {
        if to == self.me {
            return self.deliver(call.name, Envelope { from: to, signature: call.signature, message });
        }
        let bytes = message.encode(call);
        let queue = self.unsent.entry(to).or_default();
        let mut following = bytes.len().div_ceil(PIECE_BYTES) as u64;
        for piece in bytes.chunks(PIECE_BYTES) {
            following -= 1;
            queue.push_back(Piece { bytes: piece.to_vec(), following });
        }
    }

    pub fn has_unsent(&self, peer: Rank) -> bool {
        self.unsent.get(&peer).is_some_and(|pieces| !pieces.is_empty())
    }

    pub fn has_in_flight(&self, peer: Rank) -> bool {
        self.in_flight.contains(&peer)
    }

    /// Stops waiting for what is in flight to a peer that has gone.
    pub fn forget_in_flight(&mut self, peer: Rank) {
        self.in_flight.remove(&peer);
    }

    /// Sends what it can. Errors are ignored, since the status query finds a peer that cannot be reached.
    pub fn flush(&mut self, transport: &mut dyn Transport, peers: &[Rank]) {
        for peer in peers {
            let Some(pieces) = self.unsent.get_mut(peer) else { continue };
            while let Some(Piece { bytes, following }) = pieces.front() {
                // SAFETY: the piece stays in the queue, unchanged, until the transport is done with it.
                let data = unsafe { Region::new(bytes.as_ptr(), bytes.len()) };
                match transport.send(*peer, &Header { tag: STREAM, signature: *following }, data, false) {
                    Ok(Sent::Done) => {}
                    Ok(Sent::InFlight) => {
                        self.in_flight.insert(*peer);
                    }
                    Ok(Sent::NotYet) | Err(_) => break,
                }
                pieces.pop_front();
            }
            if self.has_in_flight(*peer) && transport.is_send_complete(*peer, STREAM) != Ok(false) {
                self.in_flight.remove(peer);
            }
        }
    }

    /// Sorts all that a peer has sent into the inboxes.
    pub fn collect(&mut self, transport: &mut dyn Transport, from: Rank) -> Result<(), Fault> {
        loop {
            let piece = match transport.receive(from, STREAM) {
                Ok(Some(piece)) => piece,
                Ok(None) | Err(Fault::Lost(_)) => return Ok(()),
                Err(fault) => return Err(fault),
            };
            let mut bytes = self.unfinished.remove(&from).unwrap_or_default();
            if !piece.data.is_empty() {
                // SAFETY: a message is readable until its release.
                bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(piece.data.start(), piece.data.len()) });
            }
            transport.release(from)?;
            if piece.signature > 0 {
                self.unfinished.insert(from, bytes);
                continue;
            }
            let (call, message) = Message::decode(&bytes).ok_or(Fault::Garbled(from))?;
            self.deliver(call.name, Envelope { from, signature: call.signature, message });
        }
    }

    /// Only Hello can come before its call is posted here. Anything else then means that the negotiation is over.
    fn deliver(&mut self, name: u64, envelope: Envelope) {
        if envelope.message == Message::Hello || self.inboxes.get(&name).is_some_and(|inbox| inbox.is_open) {
            self.inboxes.entry(name).or_default().envelopes.push_back(envelope);
        } else {
            self.close(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use allhands_schedule::Message as Chunk;

    use super::*;

    /// Copies every piece, and needs calls until it is told otherwise.
    #[derive(Default)]
    struct CopyingTransport {
        pieces: usize,
        is_done: bool,
    }

    impl Transport for CopyingTransport {
        fn send(&mut self, _: Rank, _: &Header, _: Region, _: bool) -> Result<Sent, Fault> {
            self.pieces += 1;
            Ok(Sent::InFlight)
        }

        fn receive(&mut self, _: Rank, _: Tag) -> Result<Option<Chunk>, Fault> {
            Ok(None)
        }

        fn release(&mut self, _: Rank) -> Result<(), Fault> {
            Ok(())
        }

        fn is_send_complete(&mut self, _: Rank, _: Tag) -> Result<bool, Fault> {
            Ok(self.is_done)
        }
    }

    #[test]
    fn a_message_in_flight_is_sent_once_and_tracked_until_the_send_completes() {
        let mut channel = Channel::new(0);
        let mut transport = CopyingTransport::default();
        channel.post(1, CallId::default(), Message::Done);
        for is_done in [false, false, true] {
            transport.is_done = is_done;
            channel.flush(&mut transport, &[1]);
            assert_eq!((transport.pieces, channel.has_unsent(1), channel.has_in_flight(1)), (1, false, !is_done));
        }
    }
}
