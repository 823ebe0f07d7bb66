//! One rank's [`Transport`]: the calls of the contract, and the poll that drives the two halves.

use allhands_schedule::{
    Borrowed, Chunk, Destination, Fault, Header, Lane, OperationId, Pending, Probe, Rank, Received, Region, SendBuffer,
    Sent, Source, Status, Token, Traffic, Transport,
};
use slab::Slab;

use crate::closed_teams::ClosedTeams;
use crate::mailbox::Mailbox;
use crate::operations::{Operations, State};
use crate::peers::Peers;
use crate::{Data, Event, Link, Memory, Next, Placement, SendBuffers};

/// One poll gives this many of the awaited peers a turn, besides those that the link reports.
const TURNS_IN_POLL: usize = 16;

struct Buffer {
    region: Region,
    /// Its handle, and the pending sends from it.
    users: u32,
}

/// Matching and flow control over one link.
pub struct Endpoint<L> {
    pub(crate) link: L,
    pub(crate) peers: Peers,
    pub(crate) operations: Operations,
    pub(crate) closed_teams: ClosedTeams,
    /// The unexpected messages and the requests that all peers have together.
    pub(crate) early_entries: usize,
    pub(crate) mailbox: Mailbox,
    /// Kept so that a poll for any source allocates nothing.
    pub(crate) senders: Vec<Rank>,
    send_buffers: Slab<Buffer>,
}

impl<L: Link> Endpoint<L> {
    /// For a job of this many ranks.
    pub fn new(link: L, ranks: usize) -> Self {
        Self {
            link,
            peers: Peers::new(ranks),
            operations: Operations::default(),
            closed_teams: ClosedTeams::default(),
            early_entries: 0,
            mailbox: Mailbox::default(),
            senders: Vec::new(),
            send_buffers: Slab::new(),
        }
    }

    /// The link.
    #[inline]
    pub fn link(&self) -> &L {
        &self.link
    }

    /// The link, for what is none of the endpoint's business, such as closing.
    pub fn link_mut(&mut self) -> &mut L {
        &mut self.link
    }

    /// Whether some operation's handle has not been given back.
    pub fn has_operations(&self) -> bool {
        !self.operations.is_empty()
    }

    /// Whether all that a peer has sent has been read, and nothing more will come.
    pub fn has_lost(&self, peer: Rank) -> bool {
        self.peers.peek(peer).is_some_and(|peer| peer.fault.is_some())
    }

    /// A poll in which every awaited peer has its turn, after which no pending operation has overlooked anything.
    pub fn poll_all(&mut self) {
        self.link.poll();
        self.take_turns(usize::MAX);
    }

    pub(crate) fn visit(&mut self, peer: Rank) {
        self.flush(peer);
        self.read_while_awaited(peer);
    }

    #[inline(never)]
    fn take_turns(&mut self, most: usize) {
        if self.mailbox.awaits_any_source() {
            self.read_from_any();
        }
        for _ in 0..self.peers.active_count().min(most) {
            if let Some(peer) = self.peers.next_turn() {
                self.visit(peer);
            }
        }
        while let Some(event) = self.link.next_event() {
            self.handle_event(event);
        }
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Ready(peer) => self.visit(peer),
            Event::Sent(id, outcome) => self.operations.end(id, State::Sent(outcome)),
            Event::Fetched(id, outcome) => {
                let State::Fetching { payload } = self.operations[id].state else {
                    unreachable!("a link ends only the fetches that it was given")
                };
                self.operations.end(id, State::Received(outcome.map(|placement| (placement, payload))));
            }
        }
    }
}

impl<L: Link + SendBuffers> Endpoint<L> {
    #[inline(never)]
    fn post_any_send(&mut self, to: Rank, header: Header, source: Source, token: Token) -> Result<Status<Sent>, Fault> {
        let (region, memory) = match source {
            Source::Host(region) => (region, Memory::Host),
            Source::UntilReleased(region) => (region, Memory::UntilReleased),
            Source::SingleCopy(region) => (region, Memory::SingleCopy),
            Source::Device(region) => (region, Memory::Device),
            Source::Buffer(buffer) => (self.send_buffers[buffer.0 as usize].region, Memory::Host),
        };
        let Some(id) = self.start_send(to, &header, Data { region, memory }, token)? else {
            return Ok(Status::Complete(Sent));
        };
        if let Source::Buffer(buffer) = source {
            self.send_buffers[buffer.0 as usize].users += 1;
            self.operations[id].buffer = Some(buffer.0);
        }
        self.test_send(Pending::new(id))
    }

    /// A probe that looks past other messages.
    #[inline(never)]
    fn search(&mut self, from: Rank, header: Header, len: usize) -> Result<Probe, Fault> {
        match self.find(from, &header.tag)? {
            Some(message) if message.is_readable => {
                self.accept(from, &message, header.signature, len)?;
                Ok(Probe::Arrived(Chunk { from, payload: message.payload }))
            }
            Some(message) => {
                self.keep_unexpected(from, message);
                Ok(Probe::MustPost)
            }
            None if self.needs_request(from, len) => Ok(Probe::MustPost),
            None => Ok(Probe::NotYet),
        }
    }

    fn release_buffer(&mut self, id: u32) {
        let buffer = &mut self.send_buffers[id as usize];
        buffer.users -= 1;
        if buffer.users == 0 {
            self.link.give_back(self.send_buffers.remove(id as usize).region);
        }
    }
}

impl<L: Link + SendBuffers> Transport for Endpoint<L> {
    #[inline(always)]
    fn post_send(&mut self, to: Rank, header: &Header, source: Source, token: Token) -> Result<Status<Sent>, Fault> {
        if let Source::Host(region) | Source::UntilReleased(region) = source
            && self.try_send(to, header, region)
        {
            return Ok(Status::Complete(Sent));
        }
        self.post_any_send(to, *header, source, token)
    }

    fn post_receive(
        &mut self,
        from: Rank,
        header: &Header,
        destination: Destination,
        token: Token,
    ) -> Result<Status<Received>, Fault> {
        let found = match self.try_receive(from, header, destination.bytes()) {
            Next::Taken(payload) => return Ok(Status::Complete(Received::Chunk(Chunk { from, payload }))),
            Next::Nothing => None,
            Next::Unknown => self.find(from, &header.tag)?,
        };
        let Some(message) = found else {
            return Ok(Status::Pending(Pending::new(self.post(from, header, destination, token))));
        };
        self.accept(from, &message, header.signature, destination.bytes())?;
        if message.is_readable {
            return Ok(Status::Complete(Received::Chunk(Chunk { from, payload: message.payload })));
        }
        let id = self.operations.insert(from, header, token, State::Fetching { payload: message.payload });
        self.deliver(id, &message, destination);
        self.test_receive(Pending::new(id))
    }

    #[inline(always)]
    fn probe(&mut self, from: Rank, header: &Header, len: usize) -> Result<Probe, Fault> {
        match self.try_receive(from, header, len) {
            Next::Taken(payload) => Ok(Probe::Arrived(Chunk { from, payload })),
            Next::Nothing => Ok(Probe::NotYet),
            Next::Unknown => self.search(from, *header, len),
        }
    }

    #[inline]
    fn poll(&mut self) {
        self.link.poll();
        if self.link.may_have_events() || self.peers.active_count() > 0 || self.mailbox.awaits_any_source() {
            self.take_turns(TURNS_IN_POLL);
        }
    }

    #[inline]
    fn next_completion(&mut self) -> Option<Token> {
        self.operations.completions.pop_front()
    }

    fn test_send(&mut self, send: Pending<Sent>) -> Result<Status<Sent>, Fault> {
        let State::Sent(outcome) = self.operations[send.id()].state else { return Ok(Status::Pending(send)) };
        if let Some(buffer) = self.operations.remove(send.id()).buffer {
            self.release_buffer(buffer);
        }
        outcome.map(|()| Status::Complete(Sent))
    }

    fn test_receive(&mut self, receive: Pending<Received>) -> Result<Status<Received>, Fault> {
        let State::Received(outcome) = self.operations[receive.id()].state else {
            return Ok(Status::Pending(receive));
        };
        let from = self.operations.remove(receive.id()).peer;
        Ok(Status::Complete(match outcome? {
            (Placement::InDestination, _) => Received::InDestination,
            (Placement::Readable, payload) => Received::Chunk(Chunk { from, payload }),
        }))
    }

    fn cancel(&mut self, id: OperationId) {
        let operation = &self.operations[id];
        match operation.state {
            State::Waiting(_) | State::Queued(..) => self.withdraw_send(id, Fault::Cancelled),
            State::InFlight | State::Fetching { .. } => self.link.abort(operation.peer, id),
            State::Posted { .. } => {
                self.peers.get(operation.peer, &self.link).posted.remove(&operation.header.tag);
                self.operations.end(id, State::Received(Err(Fault::Cancelled)));
            }
            State::Unmatched { .. } => self.fail_unmatched(id, Fault::Cancelled),
            State::Offered | State::Sent(_) | State::Received(_) => {}
        }
    }

    #[inline(always)]
    fn read(&self, chunk: &Chunk) -> Borrowed<'_> {
        self.link.read(chunk.from, chunk.payload)
    }

    #[inline(always)]
    fn release(&mut self, chunk: Chunk) -> Result<(), Fault> {
        self.link.release(chunk.from, chunk.payload)
    }

    #[inline]
    fn prefers_single_copy(&mut self, to: Rank, len: usize, traffic: Traffic) -> bool {
        self.link.prefers_single_copy(to, len, traffic)
    }

    fn take_send_buffer(
        &mut self,
        targets: &[Lane],
        len: usize,
        is_required: bool,
    ) -> Result<Option<SendBuffer>, Fault> {
        // SAFETY: the region stays in `send_buffers`, and in the sends that count as its users, until it is returned.
        let region = unsafe { self.link.take(targets, len, is_required) }?;
        Ok(region.map(|region| SendBuffer(self.send_buffers.insert(Buffer { region, users: 1 }) as u32)))
    }

    #[inline]
    fn fill(&self, buffer: &SendBuffer) -> Borrowed<'_> {
        Borrowed::new(self.send_buffers[buffer.0 as usize].region)
    }

    fn return_send_buffer(&mut self, buffer: SendBuffer) {
        self.release_buffer(buffer.0);
    }

    fn reaches_device_memory(&self, peer: Rank) -> bool {
        self.link.reaches_device_memory(peer)
    }

    fn close_team(&mut self, team: u64) {
        if !self.closed_teams.insert(team) {
            return;
        }
        for (sender, message) in self.mailbox.take_messages_of_team(team) {
            self.discard_unmatched(sender, &message);
        }
        if self.early_entries == 0 {
            return;
        }
        for rank in self.peers.iter().map(|peer| peer.rank).collect::<Vec<_>>() {
            let peer = self.peers.get(rank, &self.link);
            let requests = peer.requests.extract_if(|tag| tag.team == team).count();
            let messages: Vec<_> = peer.unexpected.extract_if(|tag, _| tag.team == team).collect();
            self.early_entries -= requests + messages.len();
            for (_, message) in messages {
                self.discard(rank, &message);
            }
        }
    }
}
