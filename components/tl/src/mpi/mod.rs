//! The link between nodes that stands on an MPI's point-to-point, and so reaches any network that the MPI does.
//!
//! Each message starts with a head, which a probe for any source finds. A short payload comes
//! with its head. A long one is *offered*: most of it follows under a tag of its own, and stays with the MPI until it is fetched
//! into its destination. An MPI cannot cancel a send, so a sender that gives up sends a withdrawal, on which the
//! receiver takes the payload into a buffer. That happens when the receiver next waits for the network.
//!
//! No receive is for any source: MPICH 5.0 over UCX never completes one whose message has already arrived.
//!
//! Dropping the link is collective, and leaves no message in the MPI.

mod calls;
mod head;
mod receiving;
mod sending;

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;

use allhands_matching::{Data, Envelope, Event, Link, Message, Placement, Share, Transfer};
use allhands_schedule::{Borrowed, Destination, Fault, OperationId, Rank, Region};
pub use calls::{MessagePassing, RequestId};
use foldhash::HashMap;
use head::Head;
use slab::Slab;

use crate::Network;
use crate::buffer::{BufferPool, lend};

/// The most heads that are on their way in. The others wait in the MPI.
const MAX_HEADS_ARRIVING: u64 = 16;

/// What the MPI is doing for the link.
enum Request {
    /// With its place among all heads that have been matched.
    Head {
        buffer: Vec<u8>,
        place: u64,
    },
    HeadSend {
        to: Rank,
        buffer: Vec<u8>,
        operation: Option<OperationId>,
    },
    PayloadSend {
        to: Rank,
        head: Head,
        operation: OperationId,
    },
    /// Into a destination.
    Fetch(OperationId),
    /// Into memory of the link's. The payload may have been released since.
    Buffering {
        buffer: Vec<u8>,
        len: usize,
        payload: Option<usize>,
        operation: Option<OperationId>,
    },
    Sum,
}

enum Payload {
    /// With the bytes that came with its head.
    Offered {
        serial: u64,
        len: usize,
        start: Vec<u8>,
    },
    Buffering(RequestId),
    Buffered(Vec<u8>, usize),
}

#[derive(Default)]
struct Peer {
    messages: VecDeque<Message>,
    fault: Option<Fault>,
    /// Its payloads that are still with the MPI, by their tags.
    offers: HashMap<u32, usize>,
    heads_sent: u64,
    heads_in_flight: usize,
    payloads_sent: u64,
}

/// The MPI link.
pub struct Mpi {
    calls: Box<dyn MessagePassing>,
    rank: Rank,
    ranks: usize,
    share: Share,
    peers: HashMap<Rank, Peer>,
    requests: Slab<Request>,
    payloads: Slab<Payload>,
    spare: BufferPool,
    head_buffers: Vec<Vec<u8>>,
    heads_matched: u64,
    heads_received: u64,
    /// By their places. The MPI matches heads in that order, which is each sender's, but may complete them in another.
    early_heads: BTreeMap<u64, Vec<u8>>,
    events: Vec<Event>,
    /// Kept so that a poll allocates nothing.
    ended: Vec<RequestId>,
}

impl Mpi {
    /// Each peer may be its `share` ahead.
    pub fn new(calls: Box<dyn MessagePassing>, rank: Rank, ranks: usize, share: Share) -> Self {
        Self {
            calls,
            rank,
            ranks,
            share,
            peers: HashMap::default(),
            requests: Slab::new(),
            payloads: Slab::new(),
            spare: BufferPool::default(),
            head_buffers: Vec::new(),
            heads_matched: 0,
            heads_received: 0,
            early_heads: BTreeMap::new(),
            events: Vec::new(),
            ended: Vec::new(),
        }
    }

    fn peer(&mut self, rank: Rank) -> &mut Peer {
        self.peers.entry(rank).or_default()
    }

    fn end(&mut self, request: RequestId) {
        match self.requests.remove(request) {
            Request::Head { buffer, place } => drop(self.early_heads.insert(place, buffer)),
            Request::HeadSend { to, buffer, operation } => {
                self.peer(to).heads_in_flight -= 1;
                self.spare.give(buffer);
                self.events.extend(operation.map(|operation| Event::Sent(operation, Ok(()))));
            }
            Request::PayloadSend { operation, .. } => self.events.push(Event::Sent(operation, Ok(()))),
            Request::Fetch(operation) => self.events.push(Event::Fetched(operation, Ok(Placement::InDestination))),
            Request::Buffering { buffer, payload: None, .. } => self.spare.give(buffer),
            Request::Buffering { buffer, len, payload: Some(payload), operation } => {
                self.payloads[payload] = Payload::Buffered(buffer, len);
                self.events.extend(operation.map(|operation| Event::Fetched(operation, Ok(Placement::Readable))));
            }
            Request::Sum => {}
        }
    }
}

/// Memory of the link's own, for a request that keeps it.
fn region_of<T>(memory: &mut [T]) -> Region {
    // SAFETY: the callers leave the memory alone until the MPI has ended the request.
    unsafe { Region::new(memory.as_mut_ptr().cast(), size_of_val(memory)) }
}

impl Link for Mpi {
    fn share(&self, _: Rank) -> Share {
        self.share
    }

    fn send(
        &mut self,
        to: Rank,
        envelope: &Envelope,
        data: Data,
        operation: Option<OperationId>,
    ) -> Result<Transfer, Fault> {
        self.start_send(to, envelope, data.region, operation)
    }

    fn receive(&mut self, from: Rank) -> Result<Option<Message>, Fault> {
        let peer = self.peer(from);
        match (peer.messages.pop_front(), peer.fault) {
            (None, Some(fault)) => Err(fault),
            (message, _) => Ok(message),
        }
    }

    fn find_senders(&mut self, senders: &mut Vec<Rank>) {
        let has_news = |peer: &Peer| !peer.messages.is_empty() || peer.fault.is_some();
        senders.extend(self.peers.iter().filter(|(_, peer)| has_news(peer)).map(|(rank, _)| *rank));
    }

    fn fetch(
        &mut self,
        from: Rank,
        payload: u64,
        destination: Destination,
        operation: OperationId,
    ) -> Result<Option<Placement>, Fault> {
        let outcome = self.start_fetch(from, payload as usize, destination, operation);
        outcome.inspect_err(|_| self.drop_payload(from, payload as usize))
    }

    fn read(&self, _: Rank, payload: u64) -> Borrowed<'_> {
        let Payload::Buffered(buffer, len) = &self.payloads[payload as usize] else {
            unreachable!("only a readable payload is read")
        };
        lend(&buffer[..*len])
    }

    fn release(&mut self, from: Rank, payload: u64) -> Result<(), Fault> {
        self.drop_payload(from, payload as usize);
        Ok(())
    }

    /// A fetch ends by itself, since its send has been started.
    fn abort(&mut self, _: Rank, operation: OperationId) {
        self.abort_send(operation);
    }

    fn poll(&mut self) {
        while self.heads_matched - self.heads_received < MAX_HEADS_ARRIVING && self.match_head() {}
        if self.requests.is_empty() {
            return;
        }
        let mut ended = std::mem::take(&mut self.ended);
        self.calls.test(&mut ended);
        for request in ended.drain(..) {
            self.end(request);
        }
        self.ended = ended;
        while let Some(buffer) = self.early_heads.remove(&(self.heads_received + 1)) {
            self.take_head(&buffer);
            self.head_buffers.push(buffer);
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop()
    }
}

impl Network for Mpi {
    fn has_transfers(&self) -> bool {
        !self.requests.is_empty()
    }

    fn descriptor(&self) -> Option<OwnedFd> {
        None
    }

    fn prepare_to_sleep(&mut self) -> bool {
        false
    }

    /// An MPI does not say when a peer has gone, so only the control plane notices.
    fn is_connected(&self, _: Rank) -> bool {
        false
    }

    /// `MPI_Finalize` sees to that.
    fn undelivered(&mut self) -> Vec<Rank> {
        self.poll();
        Vec::new()
    }

    fn allows_progress_thread(&self) -> bool {
        self.calls.is_thread_safe()
    }
}

/// An MPI may hang or complain at its end if a message is left, so each rank learns how many are for it.
impl Drop for Mpi {
    fn drop(&mut self) {
        let sent_to = |rank| self.peers.get(&rank).map_or(0, |peer| peer.heads_sent);
        let mut sent: Vec<u64> = (0..self.ranks as Rank).map(sent_to).collect();
        let mut expected = [0u64];
        let request = self.requests.insert(Request::Sum);
        self.calls.sum_counts(region_of(&mut sent), region_of(&mut expected), request);
        while self.has_transfers() || self.heads_received < expected[0] {
            self.poll();
            self.drop_offers();
            std::thread::yield_now();
        }
    }
}
