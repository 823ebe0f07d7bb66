//! The receiving half of an endpoint.
//!
//! A message meets its receive when the later of the two comes. Until then it is *unexpected*, or the receive is
//! *posted*. Every posted receive whose message cannot come eagerly has been requested, which is why no backlog can
//! hold up another team.

use allhands_schedule::{Destination, Fault, Header, OperationId, Rank, Tag, Token};

use crate::flow::cost;
use crate::operations::State;
use crate::{Endpoint, Envelope, Kind, Link, Message, Next, Placement};

impl<L: Link> Endpoint<L> {
    /// Takes a message that is simply the next, while flow control has nothing to do.
    #[inline(always)]
    pub(crate) fn try_receive(&mut self, from: Rank, header: &Header, len: usize) -> Next {
        let cost = cost(len);
        let Some(peer) = self.peers.known(from) else { return Next::Unknown };
        if !peer.share.holds(cost) || !peer.may_receive_at_once(cost) {
            return Next::Unknown;
        }
        let next = self.link.try_receive(from, &Envelope { kind: Kind::Eager, header: *header, len });
        if let Next::Taken(_) = next {
            peer.inflow.arrive_and_take(cost);
        }
        next
    }

    /// Reads a peer's messages until one has this tag. That one still counts against the share.
    pub(crate) fn find(&mut self, from: Rank, tag: &Tag) -> Result<Option<Message>, Fault> {
        let peer = self.peers.get(from, &self.link);
        if !peer.unexpected.is_empty()
            && let Some(message) = peer.unexpected.remove(tag)
        {
            self.early_entries -= 1;
            return Ok(Some(message));
        }
        while let Some(message) = self.next_message(from)? {
            if message.envelope.header.tag == *tag && message.envelope.kind.has_data() {
                return Ok(Some(message));
            }
            self.dispatch(from, message);
        }
        Ok(None)
    }

    /// Takes a message for a receive, which frees its part of the share. One that does not fit is dropped.
    pub(crate) fn accept(&mut self, from: Rank, message: &Message, signature: u64, len: usize) -> Result<(), Fault> {
        self.return_credit(from, message);
        if message.envelope.header.signature == signature && message.envelope.len == len {
            return Ok(());
        }
        let _ = self.link.release(from, message.payload);
        Err(Fault::Mismatch(from))
    }

    /// Whether a message of this length cannot come until it is requested.
    pub(crate) fn needs_request(&mut self, from: Rank, len: usize) -> bool {
        let peer = self.peers.get(from, &self.link);
        peer.inflow.has_stalled() || !peer.share.holds(cost(len))
    }

    /// Keeps a receive whose message has not arrived.
    pub(crate) fn post(&mut self, from: Rank, header: &Header, destination: Destination, token: Token) -> OperationId {
        let is_requested = self.needs_request(from, destination.bytes());
        let id = self.operations.insert(from, header, token, State::Posted { destination, is_requested });
        assert!(self.peers.get(from, &self.link).posted.insert(header.tag, id).is_none(), "two receives have one tag");
        self.peers.activate(from);
        if is_requested {
            self.send_control(from, Kind::Request, *header);
        }
        id
    }

    /// Gives an accepted message to its receive.
    pub(crate) fn deliver(&mut self, id: OperationId, message: &Message, destination: Destination) {
        let payload = message.payload;
        let fetched = match message.is_readable {
            true => Ok(Some(Placement::Readable)),
            false => self.link.fetch(self.operations[id].peer, payload, destination, id),
        };
        match fetched.transpose() {
            Some(outcome) => self.operations.end(id, State::Received(outcome.map(|placement| (placement, payload)))),
            None => self.operations[id].state = State::Fetching { payload },
        }
    }

    /// Reads a peer's messages for as long as an operation waits for one.
    pub(crate) fn read_while_awaited(&mut self, from: Rank) {
        while self.peers.get(from, &self.link).is_awaited() || self.mailbox.awaits_any_source() {
            match self.next_message(from) {
                Ok(Some(message)) => self.dispatch(from, message),
                Ok(None) => return,
                Err(fault) => return self.fail_awaiting(from, fault),
            }
        }
    }

    pub(crate) fn keep_unexpected(&mut self, from: Rank, message: Message) {
        let peer = self.peers.get(from, &self.link);
        match peer.unexpected.insert(message.envelope.header.tag, message) {
            None => self.early_entries += 1,
            Some(duplicate) => {
                peer.fault = Some(Fault::Garbled(from));
                self.discard(from, &duplicate);
            }
        }
    }

    pub(crate) fn discard(&mut self, from: Rank, message: &Message) {
        let _ = self.link.release(from, message.payload);
        self.return_credit(from, message);
    }

    #[inline]
    pub(crate) fn next_message(&mut self, from: Rank) -> Result<Option<Message>, Fault> {
        let peer = self.peers.get(from, &self.link);
        if let Some(fault) = peer.fault {
            return Err(fault);
        }
        let message = self.link.receive(from).inspect_err(|fault| peer.fault = Some(*fault))?;
        if let Some(Message { envelope, .. }) = &message
            && envelope.kind.is_eager()
        {
            peer.inflow.arrived += cost(envelope.len);
            if peer.inflow.has_stalled() {
                self.request_all(from, envelope.header.tag);
            }
        }
        Ok(message)
    }

    #[inline(never)]
    pub(crate) fn dispatch(&mut self, from: Rank, message: Message) {
        let Header { tag, signature } = message.envelope.header;
        match message.envelope.kind {
            Kind::Eager | Kind::Requested => return self.match_data(from, message),
            Kind::Short | Kind::Offer => return self.put_in_order(from, message),
            Kind::Request => self.handle_request(from, tag),
            Kind::Credit => self.handle_credit(from, signature),
        }
        self.discard(from, &message);
        self.flush(from);
    }

    fn match_data(&mut self, from: Rank, message: Message) {
        let tag = message.envelope.header.tag;
        let Some(id) = self.peers.get(from, &self.link).posted.remove(&tag) else {
            // A message that was requested and has no receive is one whose receive was cancelled.
            let is_wanted = message.envelope.kind == Kind::Eager && !self.closed_teams.contains(tag.team);
            return if is_wanted { self.keep_unexpected(from, message) } else { self.discard(from, &message) };
        };
        let operation = &self.operations[id];
        let State::Posted { destination, .. } = operation.state else { unreachable!("only a receive is posted") };
        match self.accept(from, &message, operation.header.signature, destination.bytes()) {
            Ok(()) => self.deliver(id, &message, destination),
            Err(fault) => self.operations.end(id, State::Received(Err(fault))),
        }
    }

    #[inline]
    pub(crate) fn return_credit(&mut self, from: Rank, message: &Message) {
        let peer = self.peers.get(from, &self.link);
        if message.envelope.kind.is_eager()
            && let Some(limit) = peer.inflow.take(cost(message.envelope.len), peer.share)
        {
            self.send_control(from, Kind::Credit, Header { tag: Tag::default(), signature: limit });
        }
    }

    /// The sender has stalled with the message `last`, so all others that are awaited must be requested.
    #[cold]
    fn request_all(&mut self, from: Rank, last: Tag) {
        let posted = &self.peers.get(from, &self.link).posted;
        let mut receives: Vec<_> = posted.iter().filter(|(tag, _)| **tag != last).map(|(_, id)| *id).collect();
        receives.sort_unstable_by_key(|id| self.operations[*id].serial);
        for id in receives {
            let operation = &mut self.operations[id];
            if let State::Posted { is_requested, .. } = &mut operation.state
                && !std::mem::replace(is_requested, true)
            {
                let header = operation.header;
                self.send_control(from, Kind::Request, header);
            }
        }
    }

    #[cold]
    fn fail_awaiting(&mut self, from: Rank, fault: Fault) {
        let peer = self.peers.get(from, &self.link);
        for (_, id) in peer.posted.drain() {
            self.operations.end(id, State::Received(Err(fault)));
        }
        for (_, id) in peer.waiting.drain() {
            self.operations.end(id, State::Sent(Err(fault)));
        }
        self.fail_unmatched_from(from, fault);
    }
}
