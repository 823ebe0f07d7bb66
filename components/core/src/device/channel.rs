//! Carries the messages of all negotiations over the data transports.
//!
//! A negotiation calls `open`, then in each turn `collect`, `take`, `post` and `flush`, and its run calls `close`. All
//! negotiations share one stream for each peer, so that any of them clears away the stale messages of others. Messages
//! from one peer arrive whole and in order.

use std::collections::VecDeque;

use allhands_schedule::{
    CallId, Chunk, Destination, Fault, Header, Pending, Probe, Rank, Received, Sent, Source, Status, Tag, Token,
    Transport,
};
use foldhash::HashMap;

use super::message::Message;

/// Teams and calls have digests for names, so none has this one.
const STREAM: u64 = u64::from_be_bytes(*b"GPU-msgs");
/// The channel tests its operations in every turn, so nobody is to be woken.
const NO_REQUEST: Token = Token { owner: u32::MAX, place: 0, task: 0 };
/// A receive must know its length, so a message goes in pieces of one size. A piece's first byte is the length of what
/// follows, and a piece that is not full is the message's last.
const PIECE_BYTES: usize = 256;

type Piece = [u8; PIECE_BYTES];

pub(super) struct Envelope {
    pub from: Rank,
    pub signature: u64,
    pub message: Message,
}

#[derive(Default)]
struct Peer {
    unposted: VecDeque<Piece>,
    sends: VecDeque<Pending<Sent>>,
    pieces_sent: u32,
    receive: Option<Pending<Received>>,
    pieces_received: u32,
    /// The first pieces of a message whose last is still to come.
    unfinished: Vec<u8>,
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
    peers: HashMap<Rank, Peer>,
}

impl Channel {
    pub fn new(me: Rank) -> Self {
        Self { me, inboxes: HashMap::default(), peers: HashMap::default() }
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
        let unposted = &mut self.peers.entry(to).or_default().unposted;
        for start in (0..=bytes.len()).step_by(PIECE_BYTES - 1) {
            let part = &bytes[start..bytes.len().min(start + PIECE_BYTES - 1)];
            let mut piece = [0; PIECE_BYTES];
            piece[0] = part.len() as u8;
            piece[1..][..part.len()].copy_from_slice(part);
            unposted.push_back(piece);
        }
    }

    /// Whether some message to a peer still needs this rank's calls.
    pub fn has_unsent(&self, peer: Rank) -> bool {
        self.peers.get(&peer).is_some_and(|peer| !peer.unposted.is_empty() || !peer.sends.is_empty())
    }

    /// Stops waiting for the messages to a peer that has gone.
    pub fn give_up_on(&mut self, transport: &mut dyn Transport, peer: Rank) {
        let peer = self.peers.entry(peer).or_default();
        peer.unposted.clear();
        for send in &peer.sends {
            transport.cancel(send.id());
        }
    }

    /// Sends what it can. Errors of a link are ignored, since the status query finds a peer that cannot be reached.
    pub fn flush(&mut self, transport: &mut dyn Transport, peers: &[Rank]) -> Result<(), Fault> {
        for rank in peers {
            let Some(peer) = self.peers.get_mut(rank) else { continue };
            while let Some(piece) = peer.unposted.front() {
                let buffer = transport.take_send_buffer(&[], PIECE_BYTES, true)?.ok_or(Fault::OutOfMemory)?;
                // SAFETY: the buffer has this length, and nothing else uses it yet.
                unsafe { transport.fill(&buffer).start().copy_from_nonoverlapping(piece.as_ptr(), PIECE_BYTES) };
                let send = transport.post_send(*rank, &header(peer.pieces_sent), Source::Buffer(&buffer), NO_REQUEST);
                transport.return_send_buffer(buffer);
                if let Ok(Status::Pending(send)) = send {
                    peer.sends.push_back(send);
                }
                peer.pieces_sent = peer.pieces_sent.wrapping_add(1);
                peer.unposted.pop_front();
            }
            while let Some(send) = peer.sends.pop_front() {
                if let Ok(Status::Pending(send)) = transport.test_send(send) {
                    peer.sends.push_front(send);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Sorts all that a peer has sent into the inboxes.
    pub fn collect(&mut self, transport: &mut dyn Transport, from: Rank) -> Result<(), Fault> {
        loop {
            let peer = self.peers.entry(from).or_default();
            let chunk = match peer.next_piece(transport, from) {
                Ok(Some(chunk)) => chunk,
                Ok(None) | Err(Fault::Lost(_)) => return Ok(()),
                Err(fault) => return Err(fault),
            };
            // SAFETY: the transport has checked the length.
            let piece = unsafe { transport.read(&chunk).start().cast::<Piece>().read() };
            transport.release(chunk)?;
            peer.pieces_received = peer.pieces_received.wrapping_add(1);
            peer.unfinished.extend_from_slice(&piece[1..][..usize::from(piece[0])]);
            if usize::from(piece[0]) < PIECE_BYTES - 1 {
                let bytes = std::mem::take(&mut peer.unfinished);
                let (call, message) = Message::decode(&bytes).ok_or(Fault::Garbled(from))?;
                self.deliver(call.name, Envelope { from, signature: call.signature, message });
            }
        }
    }

    /// Only Hello and an early offer can come before their call is posted here, or after its negotiation has ended.
    /// In that case their sender follows them up with another message, which clears them away.
    fn deliver(&mut self, name: u64, envelope: Envelope) {
        let inbox = self.inboxes.entry(name).or_default();
        let is_kept = match envelope.message {
            Message::Hello | Message::EarlyOffer(_) => true,
            Message::Withdraw => false,
            _ => inbox.is_open,
        };
        if is_kept {
            inbox.envelopes.push_back(envelope);
        } else {
            inbox.envelopes.retain(|earlier| earlier.from != envelope.from);
        }
        if !inbox.is_open && inbox.envelopes.is_empty() {
            self.close(name);
        }
    }
}

impl Peer {
    /// A receive is posted only if it must be, since it would stay after the negotiation, and keep the peer polled.
    fn next_piece(&mut self, transport: &mut dyn Transport, from: Rank) -> Result<Option<Chunk>, Fault> {
        let header = header(self.pieces_received);
        let receive = match self.receive.take() {
            Some(receive) => transport.test_receive(receive)?,
            None => match transport.probe(from, &header, PIECE_BYTES)? {
                Probe::Arrived(chunk) => return Ok(Some(chunk)),
                Probe::NotYet => return Ok(None),
                Probe::MustPost => {
                    transport.post_receive(from, &header, Destination::Chunk(PIECE_BYTES), NO_REQUEST)?
                }
            },
        };
        match receive {
            Status::Complete(Received::Chunk(chunk)) => return Ok(Some(chunk)),
            Status::Complete(Received::InDestination) => unreachable!("it has no destination"),
            Status::Pending(receive) => self.receive = Some(receive),
        }
        Ok(None)
    }
}

fn header(piece: u32) -> Header {
    Header { tag: Tag { team: STREAM, call: STREAM, fragment: 0, lane: 0, chunk: piece }, signature: 0 }
}

#[cfg(test)]
mod tests {
    use super::super::offer::Offer;
    use super::*;

    #[test]
    fn a_withdrawn_offer_is_gone_whether_or_not_its_call_has_been_posted() {
        for is_open in [false, true] {
            let mut channel = Channel::new(0);
            if is_open {
                channel.open(7);
            }
            let early = || Message::EarlyOffer(Offer::default());
            for (from, message) in [(1, early()), (2, early()), (1, Message::Withdraw)] {
                channel.deliver(7, Envelope { from, signature: 0, message });
            }
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| channel.take(7)).map(|envelope| envelope.from)), [2]);
            channel.deliver(7, Envelope { from: 2, signature: 0, message: Message::Withdraw });
            assert_eq!(channel.inboxes.len(), usize::from(is_open));
        }
    }
}
