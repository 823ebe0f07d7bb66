//! The endpoint's part in point-to-point messages.
//!
//! A rank numbers the short messages and the offers that it sends to a peer, since a link keeps no order. The receiver
//! puts them in that order again, and then gives each to its receive or leaves it in the mailbox. A short message
//! counts against its sender's share until it is matched. An offer counts against nothing, so a backlog never hides the
//! message that a receive waits for; its stream is paced like any other.

use allhands_schedule::{
    Chunk, Destination, Fault, Header, MatchKey, Matched, Offer, OperationId, Pending, PointToPoint, Probe, Rank,
    Received, Region, Sent, Status, Streaming, Tag, Token, Transport,
};

use crate::flow::cost;
use crate::operations::State;
use crate::{Data, Endpoint, Envelope, Kind, Link, Memory, Message, SendBuffers, ShortLink, Transfer};

/// An offer's signature has its length in this many bits, and its window above them.
const LEN_BITS: u32 = 56;

#[inline(always)]
fn header(key: MatchKey, sequence: u64) -> Header {
    let tag = Tag { team: key.team, call: key.tag, fragment: (sequence >> 32) as u32, lane: sequence as u32, chunk: 0 };
    Header { tag, signature: 0 }
}

#[inline(always)]
fn key_of(Header { tag, .. }: &Header) -> MatchKey {
    MatchKey { team: tag.team, tag: tag.call }
}

#[inline(always)]
fn sequence_of(Header { tag, .. }: &Header) -> u64 {
    u64::from(tag.fragment) << 32 | u64::from(tag.lane)
}

/// It is unique between two ranks in one direction. A collective's name is a digest, and as likely to be any other.
fn stream_name(sequence: u64) -> u64 {
    !sequence
}

fn offer_in(header: &Header) -> Option<Offer> {
    let streaming = Streaming { chunk: header.tag.chunk as usize, window: (header.signature >> LEN_BITS) as usize };
    let len = (header.signature & ((1 << LEN_BITS) - 1)) as usize;
    (streaming.chunk > 0 && streaming.window > 0).then_some(Offer { len, streaming })
}

impl<L: Link + SendBuffers> PointToPoint for Endpoint<L> {
    fn send_short(
        &mut self,
        to: Rank,
        key: MatchKey,
        data: Region,
        token: Token,
    ) -> Result<Option<Status<Sent>>, Fault> {
        let peer = self.peers.get(to, &self.link);
        if !peer.may_send_at_once(cost(data.len())) {
            return Ok(None);
        }
        let envelope = Envelope { kind: Kind::Short, header: header(key, peer.messages_sent), len: data.len() };
        let data = Data { region: data, memory: Memory::Host };
        let status = match self.link.send(to, &envelope, data, Some(self.operations.next_id()))? {
            Transfer::Busy => return Ok(None),
            Transfer::Done => Status::Complete(Sent),
            Transfer::InFlight => {
                Status::Pending(Pending::new(self.operations.insert(to, &envelope.header, token, State::InFlight)))
            }
        };
        peer.outflow.sent += cost(envelope.len);
        peer.messages_sent += 1;
        Ok(Some(status))
    }

    #[inline(always)]
    fn try_send_short(&mut self, to: Rank, key: MatchKey, data: Region) -> bool {
        let cost = cost(data.len());
        let Some(peer) = self.peers.known(to).filter(|peer| peer.may_send_at_once(cost)) else { return false };
        let envelope = Envelope { kind: Kind::Short, header: header(key, peer.messages_sent), len: data.len() };
        let is_sent = self.link.try_send(to, &envelope, data);
        if is_sent {
            peer.outflow.sent += cost;
            peer.messages_sent += 1;
        }
        is_sent
    }

    fn send_offer(&mut self, to: Rank, key: MatchKey, Offer { len, streaming }: Offer) -> u64 {
        let peer = self.peers.get(to, &self.link);
        let sequence = peer.messages_sent;
        peer.messages_sent += 1;
        let tag = Tag { chunk: streaming.chunk as u32, ..header(key, sequence).tag };
        let signature = (streaming.window as u64) << LEN_BITS | len as u64;
        self.send_control(to, Kind::Offer, Header { tag, signature });
        stream_name(sequence)
    }

    fn post_match(&mut self, from: Option<Rank>, key: MatchKey, token: Token) -> Pending<Matched> {
        let id = self.operations.insert(from.unwrap_or(0), &header(key, 0), token, State::Unmatched { from });
        if let Some((sender, message)) = self.mailbox.take_message(key, from) {
            self.give_to_receive(id, sender, &message);
            return Pending::new(id);
        }
        self.mailbox.add_receive(key, from, self.operations[id].serial, id);
        if let Some(sender) = from {
            self.peers.get(sender, &self.link).unmatched_receives += 1;
            self.peers.activate(sender);
            self.read_while_awaited(sender);
        }
        Pending::new(id)
    }

    fn test_match(&mut self, receive: Pending<Matched>) -> Result<Status<Matched>, Fault> {
        if let State::Offered = self.operations[receive.id()].state {
            let operation = self.operations.remove(receive.id());
            let from = operation.peer;
            let offer = offer_in(&operation.header).ok_or(Fault::Garbled(from))?;
            let name = stream_name(sequence_of(&operation.header));
            return Ok(Status::Complete(Matched::Offered { from, name, offer }));
        }
        match self.test_receive(Pending::new(receive.id()))? {
            Status::Pending(_) => Ok(Status::Pending(receive)),
            Status::Complete(Received::Chunk(chunk)) => Ok(Status::Complete(Matched::Short(chunk))),
            Status::Complete(Received::InDestination) => unreachable!("a short message is fetched as a chunk"),
        }
    }

    #[inline(always)]
    fn probe_short(&mut self, from: Rank, key: MatchKey, fits: impl Fn(usize) -> bool) -> Result<Probe, Fault> {
        while self.mailbox.is_empty() {
            let Some(message) = self.next_message(from)? else { return Ok(Probe::NotYet) };
            let Envelope { kind, header, len } = &message.envelope;
            let peer = self.peers.get(from, &self.link);
            let is_next = sequence_of(header) == peer.messages_ordered && peer.overtakers.is_empty();
            if *kind == Kind::Short && message.is_readable && is_next && key_of(header) == key && fits(*len) {
                peer.messages_ordered += 1;
                self.return_credit(from, &message);
                return Ok(Probe::Arrived(Chunk { from, payload: message.payload }));
            }
            self.dispatch(from, message);
        }
        Ok(Probe::MustPost)
    }
}

impl<L: ShortLink> Endpoint<L> {
    /// Like [`try_send_short`](PointToPoint::try_send_short), for a message of any length that the link can copy at once.
    #[inline(never)]
    pub fn try_send_copy(&mut self, to: Rank, key: MatchKey, data: Region) -> bool {
        let len = data.len();
        let Some(address) = self.link.short_address(to, len).filter(|_| len > L::INLINE_BYTES) else { return false };
        let Some(peer) = self.peers.known(to).filter(|peer| peer.may_send_at_once(cost(len))) else { return false };
        let envelope = Envelope { kind: Kind::Short, header: header(key, peer.messages_sent), len };
        let is_sent = self.link.multicast(std::iter::once((address, envelope)), data);
        if is_sent {
            peer.outflow.sent += cost(len);
            peer.messages_sent += 1;
        }
        is_sent
    }
}

impl<L: Link> Endpoint<L> {
    /// Whether cancelling this receive would lose no message.
    pub fn is_unmatched(&self, receive: OperationId) -> bool {
        matches!(self.operations[receive].state, State::Unmatched { .. })
    }

    /// Takes a short message or an offer from the link, and matches all that are then in order.
    pub(crate) fn put_in_order(&mut self, from: Rank, message: Message) {
        if message.envelope.kind == Kind::Offer {
            let _ = self.link.release(from, message.payload);
        }
        let peer = self.peers.get(from, &self.link);
        let sequence = sequence_of(&message.envelope.header);
        if sequence != peer.messages_ordered {
            if sequence < peer.messages_ordered || peer.overtakers.insert(sequence, message).is_some() {
                peer.fault = Some(Fault::Garbled(from));
            }
            return;
        }
        let mut next = Some(message);
        while let Some(message) = next {
            self.match_message(from, message);
            let peer = self.peers.get(from, &self.link);
            peer.messages_ordered += 1;
            next = peer.overtakers.remove(&peer.messages_ordered);
        }
    }

    /// Gives the peers that have sent something a turn each, for as long as a receive takes any source.
    pub(crate) fn read_from_any(&mut self) {
        let mut senders = std::mem::take(&mut self.senders);
        self.link.find_senders(&mut senders);
        senders.sort_unstable_by_key(|sender| sender.wrapping_sub(self.mailbox.next_turn()));
        for sender in senders.drain(..) {
            self.read_while_awaited(sender);
        }
        self.senders = senders;
    }

    /// Ends a receive that has not been matched.
    pub(crate) fn fail_unmatched(&mut self, id: OperationId, fault: Fault) {
        self.remove_from_mailbox(id);
        self.operations.end(id, State::Received(Err(fault)));
    }

    /// A peer that has only closed its connection leaves others to send to a receive from any source. After any other
    /// fault a message for that may have been lost.
    pub(crate) fn fail_unmatched_from(&mut self, peer: Rank, fault: Fault) {
        let from_any = self.mailbox.receives_from(None).filter(|_| fault != Fault::Lost(peer));
        for id in self.mailbox.receives_from(Some(peer)).chain(from_any).collect::<Vec<_>>() {
            self.fail_unmatched(id, fault);
        }
    }

    /// Drops a message that no receive will take.
    pub(crate) fn discard_unmatched(&mut self, from: Rank, message: &Message) {
        if message.envelope.kind == Kind::Short {
            self.discard(from, message);
        }
    }

    fn match_message(&mut self, from: Rank, message: Message) {
        let header = &message.envelope.header;
        let key = key_of(header);
        match self.mailbox.receive_for(key, from) {
            Some(id) => {
                self.remove_from_mailbox(id);
                self.give_to_receive(id, from, &message);
            }
            None if self.closed_teams.contains(key.team) => self.discard_unmatched(from, &message),
            None => self.mailbox.add_message(key, from, sequence_of(header), message),
        }
    }

    fn remove_from_mailbox(&mut self, id: OperationId) {
        let operation = &self.operations[id];
        let State::Unmatched { from } = operation.state else { unreachable!("only an unmatched receive is there") };
        self.mailbox.remove_receive(key_of(&operation.header), from, operation.serial);
        if let Some(sender) = from {
            self.peers.get(sender, &self.link).unmatched_receives -= 1;
        }
    }

    fn give_to_receive(&mut self, id: OperationId, sender: Rank, message: &Message) {
        let operation = &mut self.operations[id];
        if let State::Unmatched { from: None } = operation.state {
            self.mailbox.end_turn(key_of(&operation.header), sender);
        }
        operation.peer = sender;
        operation.header = message.envelope.header;
        if message.envelope.kind == Kind::Offer {
            return self.operations.end(id, State::Offered);
        }
        self.return_credit(sender, message);
        self.deliver(id, message, Destination::Chunk(message.envelope.len));
    }
}
