//! Carries the messages of all negotiations on one stream for each peer, so that any negotiation clears away stale ones.

use std::collections::VecDeque;

use allhands_schedule::{CallId, Fault, Header, Rank, Region, Sent, Tag, Transport};
use foldhash::{HashMap, HashSet};

use super::message::Message;
use crate::wire::{Reader, Writer};

/// Calls have digests for names, so none has this one.
const STREAM: Tag = Tag { call: u64::from_be_bytes(*b"GPUnotes"), fragment: 0, lane: 0 };
/// A message goes in pieces that any transport takes. A piece's signature says how many follow it.
const PIECE_BYTES: usize = 16 << 10;

pub(super) struct Envelope {
    pub from: Rank,
    pub signature: u64,
    pub message: Message,
}

#[derive(Default)]
struct Inbox {
    is_open: bool,
    envelopes: VecDeque<Envelope>,
}

pub(super) struct Channel {
    me: Rank,
    inboxes: HashMap<u64, Inbox>,
    unsent: HashMap<Rank, VecDeque<(Vec<u8>, u64)>>,
    /// The peers for whose pieces the transport still needs calls.
    in_transit: HashSet<Rank>,
    unfinished: HashMap<Rank, Vec<u8>>,
}

impl Channel {
    pub fn new(me: Rank) -> Self {
        Self {
            me,
            inboxes: HashMap::default(),
            unsent: HashMap::default(),
            in_transit: HashSet::default(),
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
        let bytes = message.encode(Writer(Vec::with_capacity(512)).words([call.name, call.signature])).0;
        let pieces =
            bytes.chunks(PIECE_BYTES).map(<[u8]>::to_vec).rev().zip(0..bytes.len().div_ceil(PIECE_BYTES) as u32);
        self.unsent.entry(to).or_default().extend(pieces.rev().map(|(piece, following)| (piece, following.into())));
    }

    pub fn has_unsent(&self, peer: Rank) -> bool {
        self.unsent.get(&peer).is_some_and(|pieces| !pieces.is_empty())
    }

    pub fn is_in_transit(&self, peer: Rank) -> bool {
        self.in_transit.contains(&peer)
    }

    /// Stops waiting for what is in transit to a peer that has gone.
    pub fn write_off(&mut self, peer: Rank) {
        self.in_transit.remove(&peer);
    }

    /// Sends what it can. A peer that cannot be reached is the roll call's business.
    pub fn flush(&mut self, transport: &mut dyn Transport, peers: &[Rank]) {
        for peer in peers {
            let Some(pieces) = self.unsent.get_mut(peer) else { continue };
            while let Some((piece, following)) = pieces.front() {
                // SAFETY: the piece stays in the queue, unchanged, until the transport is done with it.
                let data = unsafe { Region::new(piece.as_ptr(), piece.len()) };
                match transport.send(*peer, &Header { tag: STREAM, signature: *following }, data, false) {
                    Ok(Sent::Done) => {}
                    Ok(Sent::InFlight) => drop(self.in_transit.insert(*peer)),
                    Ok(Sent::NotYet) | Err(_) => break,
                }
                pieces.pop_front();
            }
            if self.is_in_transit(*peer) && transport.is_send_complete(*peer, STREAM) != Ok(false) {
                self.in_transit.remove(peer);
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
            let mut reader = Reader(&bytes);
            let ([name, signature], message) =
                reader.words().zip(Message::decode(&mut reader)).ok_or(Fault::Garbled(from))?;
            self.deliver(name, Envelope { from, signature, message });
        }
    }

    /// Only a greeting can come before its call is posted here. Anything else then means that the negotiation is over.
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
    struct Lender {
        pieces: usize,
        is_done: bool,
    }

    impl Transport for Lender {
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
    fn a_lent_note_is_sent_once_and_is_in_transit_until_it_is_returned() {
        let mut channel = Channel::new(0);
        let mut transport = Lender::default();
        channel.post(1, CallId::default(), Message::Done);
        for is_done in [false, false, true] {
            transport.is_done = is_done;
            channel.flush(&mut transport, &[1]);
            assert_eq!((transport.pieces, channel.has_unsent(1), channel.is_in_transit(1)), (1, false, !is_done));
        }
    }
}
