//! One worker with its connections, its inbox and its transfers: all that is behind the link's lock.
//!
//! The link's methods end here. The progress thread calls only [`State::poll`], which never frees a payload that can be
//! read, so a caller may go on reading one without the lock.

use std::time::{Duration, Instant};

use allhands_matching::{self as matching, Data, Envelope, Event, Memory, Message, Placement};
use allhands_schedule::{Destination, Fault, OperationId, Rank, Region};
use foldhash::{HashMap, HashSet};

use super::connection::Connection;
use super::head::Head;
use super::inbox::{Inbox, Payload};
use super::request::Request;
use super::transfers::{Direction, Transfer, Transfers};
use super::worker::{Buffer, Start, Worker};

/// The most turns that the worker gets in a row.
const MAX_TURNS: usize = 16;
/// The longest that closing the endpoints may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct State {
    /// `None` once it has been destroyed, after which every peer is lost.
    worker: Option<Worker>,
    pub inbox: Inbox,
    pub transfers: Transfers,
    connections: HashMap<Rank, Connection>,
    /// The peers whose endpoints were closed to end cancelled transfers.
    cut_off: HashSet<Rank>,
    rank: Rank,
    addresses: Vec<Box<[u8]>>,
    link_timeout: Duration,
    /// How often the worker has been polled.
    pub polls: u64,
}

impl State {
    /// # Safety
    /// Each address is some worker's.
    pub unsafe fn new(mut worker: Worker, rank: Rank, addresses: Vec<Box<[u8]>>, link_timeout: Duration) -> Self {
        let mut inbox = Inbox::new(addresses.len());
        // UCX 1.22 reads the routing table once, for its first endpoint. If an interface is down just then, it never
        // has a route there, and crashes when a peer connects. So the first is made now, to this rank itself.
        // SAFETY: as the caller promises.
        if let Some(endpoint) = unsafe { worker.connect(&addresses[rank as usize]) } {
            wait_briefly(&worker, &mut inbox, vec![worker.flush(&endpoint)]);
            wait_briefly(&worker, &mut inbox, vec![worker.disconnect(endpoint)]);
        }
        Self {
            worker: Some(worker),
            inbox,
            transfers: Transfers::default(),
            connections: HashMap::default(),
            cut_off: HashSet::default(),
            rank,
            addresses,
            link_timeout,
            polls: 0,
        }
    }

    /// Says whether anything happened.
    pub fn poll(&mut self) -> bool {
        self.polls += 1;
        let Some(worker) = &mut self.worker else { return false };
        let turns = (0..MAX_TURNS).take_while(|_| worker.progress(&mut self.inbox)).count();
        for offer in self.inbox.withdrawn.drain(..) {
            worker.release(offer);
        }
        while let Some((key, has_succeeded)) = self.worker.as_mut().and_then(Worker::next_ended) {
            self.end(key, has_succeeded);
        }
        turns > 0
    }

    /// Goes on connecting to a peer. Says whether that is done, unless it has failed.
    pub fn connect(&mut self, peer: Rank) -> Result<bool, Fault> {
        let (connection, _) = self.connection(peer)?;
        if connection.is_connecting() {
            Ok(false)
        } else {
            connection.endpoint().map(|_| true).ok_or(Fault::Lost(peer))
        }
    }

    pub fn send(
        &mut self,
        to: Rank,
        envelope: &Envelope,
        data: Data,
        operation: Option<OperationId>,
    ) -> Result<matching::Transfer, Fault> {
        let buffer = Buffer { region: data.region, is_on_device: data.memory == Memory::Device };
        self.send_head(to, Head::new(self.rank, envelope), buffer, operation)
    }

    /// It connects too, since only an endpoint shows that a peer has failed.
    pub fn receive(&mut self, from: Rank) -> Result<Option<Message>, Fault> {
        match self.inbox.next(from)? {
            None if self.connection(from)?.0.is_dead() => Err(Fault::Lost(from)),
            message => Ok(message),
        }
    }

    pub fn fetch(
        &mut self,
        from: Rank,
        id: usize,
        destination: Destination,
        operation: OperationId,
    ) -> Result<Option<Placement>, Fault> {
        let Inbox { payloads, spare, .. } = &mut self.inbox;
        let (descriptor, worker) = match (payloads.remove(id), &mut self.worker) {
            (Payload::Offered { descriptor, .. }, Some(worker)) => (descriptor, worker),
            (Payload::Gone(fault), _) => return Err(fault),
            _ => unreachable!("only an offer is fetched, and none outlasts the worker"),
        };
        let (region, direction) = match destination {
            Destination::Host(region) | Destination::Device(region) => (region, Direction::FetchToDestination),
            Destination::Chunk(len) => {
                let Ok(mut buffer) = spare.take(len) else {
                    worker.release(descriptor);
                    return Err(Fault::OutOfMemory);
                };
                // SAFETY: the buffer stays among the payloads until the transfer has ended.
                let region = unsafe { Region::new(buffer.as_mut_ptr(), len) };
                assert_eq!(payloads.insert(Payload::Buffered(buffer, len)), id, "a slab fills its newest gap first");
                (region, Direction::FetchToBuffer(id))
            }
        };
        let transfer = Transfer { peer: from, operation: Some(operation), direction, is_cancelled: false };
        let into = Buffer { region, is_on_device: matches!(destination, Destination::Device(_)) };
        // SAFETY: the endpoint has checked the length, and the operation keeps its destination until it has ended.
        match unsafe { worker.fetch(descriptor, into, self.transfers.running.vacant_key()) } {
            Start::Running => {
                self.transfers.running.insert(transfer);
                Ok(None)
            }
            start => self.placement(transfer, start == Start::Succeeded).map(Some),
        }
    }

    /// Where a readable payload is. It stays there until it is released or the worker is destroyed.
    pub fn locate(&self, id: usize) -> (*const u8, usize) {
        match &self.inbox.payloads[id] {
            Payload::Buffered(buffer, len) => (buffer.as_ptr(), *len),
            Payload::Kept(descriptor, len) => (descriptor.0.cast(), *len),
            Payload::Offered { .. } | Payload::Gone(_) => panic!("the payload has not been fetched"),
        }
    }

    pub fn release(&mut self, id: usize) {
        match (self.inbox.payloads.remove(id), &self.worker) {
            (Payload::Buffered(buffer, _), _) => self.inbox.spare.give(buffer),
            (Payload::Kept(descriptor, _) | Payload::Offered { descriptor, .. }, Some(worker)) => {
                worker.release(descriptor);
            }
            _ => {}
        }
    }

    pub fn abort(&mut self, operation: OperationId) {
        if let Some(Transfer { peer, direction: Direction::Send(head), .. }) = self.transfers.cancel(operation) {
            let nothing = Buffer { region: Region::default(), is_on_device: false };
            // If this fails, so does the send.
            let _ = self.send_head(peer, head.withdrawal(), nothing, None);
        }
    }

    /// Closes the endpoints of peers that hold cancelled transfers up. UCX may have put a fetch on an endpoint of its
    /// own, which only the worker's end reaches, so that is the last resort.
    pub fn end_overdue_transfers(&mut self) {
        while let Some(peer) = self.transfers.next_overdue() {
            if !self.cut_off.insert(peer) {
                return self.destroy_worker();
            }
            if let Ok((connection, worker)) = self.connection(peer)
                && let Some(close) = connection.close(worker)
            {
                worker.free(close);
            }
        }
    }

    pub fn undelivered(&mut self) -> Vec<Rank> {
        let Some(worker) = &self.worker else { return Vec::new() };
        let connections = self.connections.iter_mut();
        connections.filter_map(|(peer, connection)| (!connection.is_flushed(worker)).then_some(*peer)).collect()
    }

    fn send_head(
        &mut self,
        to: Rank,
        head: Head,
        data: Buffer,
        operation: Option<OperationId>,
    ) -> Result<matching::Transfer, Fault> {
        let key = self.transfers.running.vacant_key();
        let (connection, worker) = self.connection(to)?;
        if connection.is_connecting() {
            return Ok(matching::Transfer::Busy);
        }
        let endpoint = connection.endpoint().ok_or(Fault::Lost(to))?;
        // SAFETY: an operation keeps its data until its event, and a control message has none.
        match unsafe { worker.send(endpoint, head, data, key) } {
            Start::Succeeded => Ok(matching::Transfer::Done),
            Start::Failed => Err(Fault::Lost(to)),
            Start::Running => {
                let direction = Direction::Send(head);
                self.transfers.running.insert(Transfer { peer: to, operation, direction, is_cancelled: false });
                Ok(matching::Transfer::InFlight)
            }
        }
    }

    fn end(&mut self, key: usize, has_succeeded: bool) {
        let transfer = self.transfers.end(key);
        let Some(operation) = transfer.operation else { return };
        let event = match transfer.direction {
            // UCX takes an offer that was dropped for one that was fetched.
            Direction::Send(_) if transfer.is_cancelled => Event::Sent(operation, Err(Fault::Cancelled)),
            Direction::Send(_) if has_succeeded => Event::Sent(operation, Ok(())),
            Direction::Send(_) => Event::Sent(operation, Err(Fault::Lost(transfer.peer))),
            _ => Event::Fetched(operation, self.placement(transfer, has_succeeded)),
        };
        self.inbox.events.push(event);
    }

    /// The outcome of a fetch that has ended.
    fn placement(&mut self, fetch: Transfer, has_succeeded: bool) -> Result<Placement, Fault> {
        match (fetch.direction, has_succeeded) {
            (Direction::FetchToBuffer(_), true) => return Ok(Placement::Readable),
            (_, true) => return Ok(Placement::InDestination),
            (Direction::FetchToBuffer(id), false) => self.release(id),
            (_, false) => {}
        }
        Err(Fault::Lost(fetch.peer))
    }

    fn connection(&mut self, peer: Rank) -> Result<(&mut Connection, &mut Worker), Fault> {
        let worker = self.worker.as_mut().ok_or(Fault::Lost(peer))?;
        let connection = self.connections.entry(peer).or_insert_with(|| Connection::new(self.link_timeout));
        // SAFETY: the caller of `new` vouched for the addresses.
        unsafe { connection.connect(worker, &self.addresses[peer as usize]) };
        Ok((connection, worker))
    }

    /// Afterwards UCX touches no memory of any operation. The payloads that have arrived stay readable.
    #[cold]
    fn destroy_worker(&mut self) {
        // A peer's wire-up request must still find its endpoint. Otherwise UCX makes another for the reply, and 1.13
        // aborts if the worker ends before that has connected.
        self.poll();
        let Some(worker) = self.worker.take() else { return };
        let closes = self.connections.values_mut().filter_map(|connection| connection.close(&worker)).collect();
        wait_briefly(&worker, &mut self.inbox, closes);
        for (_, payload) in &mut self.inbox.payloads {
            let left = match payload {
                Payload::Kept(descriptor, len) => {
                    // SAFETY: the worker keeps the data until the descriptor is released.
                    let bytes = unsafe { std::slice::from_raw_parts(descriptor.0.cast::<u8>(), *len) };
                    let mut buffer = bytes.to_vec();
                    buffer.resize(len.next_power_of_two(), 0);
                    Payload::Buffered(buffer, *len)
                }
                Payload::Offered { from, .. } => Payload::Gone(Fault::Lost(*from)),
                Payload::Buffered(..) | Payload::Gone(_) => continue,
            };
            if let Payload::Kept(descriptor, _) | Payload::Offered { descriptor, .. } = std::mem::replace(payload, left)
            {
                self.inbox.withdrawn.push(descriptor);
            }
        }
        for descriptor in self.inbox.withdrawn.drain(..) {
            worker.release(descriptor);
        }
        drop(worker);
        for key in self.transfers.running.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.end(key, false);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.destroy_worker();
    }
}

fn wait_briefly(worker: &Worker, inbox: &mut Inbox, mut requests: Vec<Request>) {
    let started = Instant::now();
    while !requests.is_empty() && started.elapsed() < CLOSE_TIMEOUT {
        if !worker.progress(inbox) {
            std::thread::yield_now();
        }
        requests.retain_mut(|request| !worker.test(request));
    }
}
