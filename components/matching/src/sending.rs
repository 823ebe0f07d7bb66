//! The sending half of an endpoint.
//!
//! A send is *waiting* until it has credit or a request, *queued* until the link has room, and then *in flight* or
//! done. Most skip all that. An eager send takes its credit when it is queued, and the queue keeps its order, so the
//! message that uses the credit up is the last to leave.

use allhands_schedule::{Fault, Header, OperationId, Rank, Region, Tag, Token};

use crate::flow::cost;
use crate::operations::State;
use crate::peers::Outgoing;
use crate::{Data, Endpoint, Envelope, Kind, Link, Memory, Transfer};

/// The entries for sends that have gone which a peer's `awaiting_credit` may have beyond one for each that has not.
const STALE_ENTRIES: usize = 64;

impl<L: Link> Endpoint<L> {
    /// Sends a small message that nothing holds up, and says whether it has.
    #[inline(always)]
    pub(crate) fn try_send(&mut self, to: Rank, header: &Header, data: Region) -> bool {
        let cost = cost(data.len());
        let envelope = Envelope { kind: Kind::Eager, header: *header, len: data.len() };
        let Some(peer) = self.peers.known(to).filter(|peer| peer.may_send_at_once(cost)) else { return false };
        let is_sent = self.link.try_send(to, &envelope, data);
        if is_sent {
            peer.outflow.sent += cost;
        }
        is_sent
    }

    /// Gives the operation, unless the send is done.
    pub(crate) fn start_send(
        &mut self,
        to: Rank,
        header: &Header,
        data: Data,
        token: Token,
    ) -> Result<Option<OperationId>, Fault> {
        let len = data.region.len();
        let peer = self.peers.get(to, &self.link);
        if peer.may_send_at_once(cost(len)) {
            let envelope = Envelope { kind: Kind::Eager, header: *header, len };
            let transfer = self.link.send(to, &envelope, data, Some(self.operations.next_id()))?;
            if transfer != Transfer::Busy {
                peer.outflow.sent += cost(len);
                let is_in_flight = transfer == Transfer::InFlight;
                return Ok(is_in_flight.then(|| self.operations.insert(to, header, token, State::InFlight)));
            }
        }
        Ok(Some(self.hold_send(to, header, data, token)))
    }

    #[inline(never)]
    fn hold_send(&mut self, to: Rank, header: &Header, data: Data, token: Token) -> OperationId {
        let id = self.operations.insert(to, header, token, State::Waiting(data));
        let peer = self.peers.get(to, &self.link);
        assert!(peer.waiting.insert(header.tag, id).is_none(), "two sends have one tag");
        if peer.requests.remove(&header.tag) {
            self.early_entries -= 1;
            self.queue(to, id, Kind::Requested);
        } else if peer.share.holds(cost(data.region.len())) {
            peer.awaiting_credit.push_back(self.operations.reference(id));
            self.spend_credit(to);
        }
        self.peers.activate(to);
        self.visit(to);
        id
    }

    pub(crate) fn handle_request(&mut self, from: Rank, tag: Tag) {
        let peer = self.peers.get(from, &self.link);
        if let Some(&id) = peer.waiting.get(&tag) {
            self.queue(from, id, Kind::Requested);
        } else if !self.closed_teams.contains(tag.team) && peer.requests.insert(tag) {
            self.early_entries += 1;
        }
    }

    pub(crate) fn handle_credit(&mut self, from: Rank, limit: u64) {
        self.peers.get(from, &self.link).outflow.raise_limit(limit);
        self.spend_credit(from);
    }

    pub(crate) fn send_control(&mut self, to: Rank, kind: Kind, header: Header) {
        self.peers.get(to, &self.link).outgoing.push_back(Outgoing::Control(Envelope { kind, header, len: 0 }));
        self.peers.activate(to);
        self.flush(to);
    }

    /// Hands the link what is outgoing, until it is busy.
    pub(crate) fn flush(&mut self, to: Rank) {
        while let Some(&next) = self.peers.get(to, &self.link).outgoing.front()
            && self.hand_over(to, next)
        {
            self.peers.get(to, &self.link).outgoing.pop_front();
        }
    }

    /// Ends a send that the link does not have.
    pub(crate) fn withdraw_send(&mut self, id: OperationId, fault: Fault) {
        let operation = &self.operations[id];
        let peer = self.peers.get(operation.peer, &self.link);
        peer.waiting.remove(&operation.header.tag);
        if let State::Queued(data, Kind::Eager) = operation.state {
            peer.outflow.sent -= cost(data.region.len());
        }
        let to = operation.peer;
        self.operations.end(id, State::Sent(Err(fault)));
        self.spend_credit(to);
    }

    /// Says whether the entry is dealt with.
    fn hand_over(&mut self, to: Rank, outgoing: Outgoing) -> bool {
        let reference = match outgoing {
            Outgoing::Send(reference) => reference,
            // If this fails the peer has gone, which the operations that need it find out for themselves.
            Outgoing::Control(envelope) => {
                let nothing = Data { region: Region::default(), memory: Memory::Host };
                return self.link.send(to, &envelope, nothing, None) != Ok(Transfer::Busy);
            }
        };
        let Some(State::Queued(data, kind)) = self.operations.state_of(reference) else { return true };
        let id = reference.id;
        let envelope = Envelope { kind, header: self.operations[id].header, len: data.region.len() };
        match self.link.send(to, &envelope, data, Some(id)) {
            Ok(Transfer::Busy) => return false,
            Ok(Transfer::InFlight) => self.operations[id].state = State::InFlight,
            Ok(Transfer::Done) => self.operations.end(id, State::Sent(Ok(()))),
            Err(fault) => self.withdraw_send(id, fault),
        }
        true
    }

    fn spend_credit(&mut self, to: Rank) {
        while let peer = self.peers.get(to, &self.link)
            && peer.outflow.has_credit()
            && let Some(oldest) = peer.awaiting_credit.pop_front()
        {
            if let Some(State::Waiting(data)) = self.operations.state_of(oldest) {
                peer.outflow.sent += cost(data.region.len());
                self.queue(to, oldest.id, Kind::Eager);
            }
        }
    }

    /// Lets a waiting send go.
    fn queue(&mut self, to: Rank, id: OperationId, kind: Kind) {
        let operation = &mut self.operations[id];
        let State::Waiting(data) = operation.state else { unreachable!("only a waiting send is queued") };
        operation.state = State::Queued(data, kind);
        let peer = self.peers.get(to, &self.link);
        peer.waiting.remove(&operation.header.tag);
        peer.outgoing.push_back(Outgoing::Send(self.operations.reference(id)));
        if peer.awaiting_credit.len() > 2 * peer.waiting.len() + STALE_ENTRIES {
            peer.awaiting_credit.retain(|send| matches!(self.operations.state_of(*send), Some(State::Waiting(_))));
        }
    }
}
