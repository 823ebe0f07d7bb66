//! The link between nodes that needs nothing installed.
//!
//! Two ranks share one connection. The lower one opens it when it first has something to send to the other or to
//! receive from it, so there is never a race between two. The higher one asks for that when it has a point-to-point
//! message, which the lower may not expect. A [`Connector`] does the connecting and the handshake, away from the thread
//! that makes progress. One `epoll` call tells which connections have news, and no other is touched.

mod connection;
mod reader;
mod writer;

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use allhands_matching::{Data, Envelope, Event, Link, Message, Placement, Share, Transfer};
use allhands_schedule::{Borrowed, Destination, Fault, OperationId, Rank};
use connection::Connection;
use foldhash::{HashMap, HashSet};
use mio::unix::SourceFd;
use mio::{Interest, Token};
use reader::Payloads;
use socket2::Socket;

use crate::Network;

/// The most connections that one poll hears about. The others are next.
const EVENTS_IN_POLL: usize = 64;

/// Opens connections between the ranks of a job, without blocking its caller.
pub trait Connector: Send {
    /// Starts to connect to a higher rank, or has a lower one connect to this, and goes on trying until that works.
    fn connect(&self, peer: Rank);

    /// A non-blocking connection that is ready for data, whichever end has asked for it.
    fn next_connection(&self) -> Option<(Rank, Socket)>;
}

/// The TCP link.
pub struct Tcp {
    rank: Rank,
    share: Share,
    connector: Box<dyn Connector>,
    /// The peers that the connector has been told of.
    wanted: HashSet<Rank>,
    /// Whether a connection has been missed since the latest sleep. No descriptor tells of a new one.
    awaits_connection: bool,
    connections: HashMap<Rank, Connection>,
    /// The peers whose connections may have a transfer going on.
    transferring: Vec<Rank>,
    epoll: mio::Poll,
    readiness: mio::Events,
    payloads: Payloads,
    events: Vec<Event>,
}

impl Tcp {
    /// Each peer may be its `share` ahead.
    pub fn new(rank: Rank, connector: Box<dyn Connector>, share: Share) -> io::Result<Self> {
        Ok(Self {
            rank,
            share,
            connector,
            wanted: HashSet::default(),
            awaits_connection: false,
            connections: HashMap::default(),
            transferring: Vec::new(),
            epoll: mio::Poll::new()?,
            readiness: mio::Events::with_capacity(EVENTS_IN_POLL),
            payloads: Payloads::default(),
            events: Vec::new(),
        })
    }

    /// Unless it `is_unexpected`, a lower rank will connect by itself.
    #[cold]
    fn connect(&mut self, peer: Rank, is_unexpected: bool) -> Result<(), Fault> {
        self.adopt_connections()?;
        if (self.rank < peer || is_unexpected) && !self.connections.contains_key(&peer) && self.wanted.insert(peer) {
            self.connector.connect(peer);
        }
        Ok(())
    }

    fn adopt_connections(&mut self) -> Result<(), Fault> {
        while let Some((peer, socket)) = self.connector.next_connection() {
            if !self.connections.contains_key(&peer) {
                let source = &mut SourceFd(&socket.as_raw_fd());
                let interest = Interest::READABLE | Interest::WRITABLE;
                self.epoll.registry().register(source, Token(peer as usize), interest).or(Err(Fault::OutOfMemory))?;
                self.connections.insert(peer, Connection::new(peer, socket));
            }
        }
        self.awaits_connection = true;
        Ok(())
    }

    fn note_transfer(&mut self, peer: Rank) {
        if !self.transferring.contains(&peer) {
            self.transferring.push(peer);
        }
    }
}

impl Link for Tcp {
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
        let Some(Connection { socket, writer, .. }) = self.connections.get_mut(&to) else {
            return self.connect(to, envelope.kind.is_point_to_point()).map(|()| Transfer::Busy);
        };
        let transfer = writer.send(socket, envelope, data.region, operation, &mut self.events)?;
        if transfer == Transfer::InFlight {
            self.note_transfer(to);
        }
        Ok(transfer)
    }

    fn receive(&mut self, from: Rank) -> Result<Option<Message>, Fault> {
        match self.connections.get_mut(&from) {
            Some(Connection { socket, reader, .. }) => reader.receive(socket, &mut self.payloads, &mut self.events),
            None => self.connect(from, false).map(|()| None),
        }
    }

    fn find_senders(&mut self, senders: &mut Vec<Rank>) {
        // A connection that cannot be watched is dropped, and its peer finds it lost.
        let _ = self.adopt_connections();
        senders.extend(self.connections.iter().filter(|(_, each)| each.reader.has_news()).map(|(peer, _)| *peer));
    }

    fn fetch(
        &mut self,
        from: Rank,
        payload: u64,
        destination: Destination,
        operation: OperationId,
    ) -> Result<Option<Placement>, Fault> {
        let Connection { socket, reader, .. } = self.connections.get_mut(&from).ok_or(Fault::Lost(from))?;
        let placement = reader.fetch(socket, payload as usize, destination, operation, &mut self.payloads)?;
        if placement.is_none() {
            self.note_transfer(from);
        }
        Ok(placement)
    }

    fn read(&self, _: Rank, payload: u64) -> Borrowed<'_> {
        self.payloads.read(payload as usize)
    }

    fn release(&mut self, from: Rank, payload: u64) -> Result<(), Fault> {
        let was_complete = self.payloads.remove(payload as usize);
        if !was_complete && let Some(connection) = self.connections.get_mut(&from) {
            connection.reader.discard(payload as usize);
        }
        Ok(())
    }

    fn abort(&mut self, peer: Rank, operation: OperationId) {
        if let Some(Connection { reader, writer, .. }) = self.connections.get_mut(&peer) {
            self.events.extend(reader.abort(operation, &mut self.payloads));
            self.events.extend(writer.abort(operation));
        }
    }

    fn poll(&mut self) {
        // An interrupted call has only found nothing.
        let _ = self.epoll.poll(&mut self.readiness, Some(Duration::ZERO));
        for readiness in &self.readiness {
            let peer = readiness.token().0 as Rank;
            if let Some(connection) = self.connections.get_mut(&peer) {
                connection.note(readiness);
                self.events.push(Event::Ready(peer));
            }
        }
        self.transferring.retain(|peer| {
            self.connections
                .get_mut(peer)
                .is_some_and(|connection| connection.advance(&mut self.payloads, &mut self.events))
        });
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop()
    }
}

impl Network for Tcp {
    fn has_transfers(&self) -> bool {
        !self.transferring.is_empty()
    }

    /// A read that finds data takes one system call, where asking first takes two.
    fn look_at(&mut self, peer: Rank) -> bool {
        self.connections.get_mut(&peer).map(|connection| connection.reader.is_readable = true).is_some()
    }

    fn descriptor(&self) -> Option<OwnedFd> {
        self.epoll.registry().as_fd().try_clone_to_owned().ok()
    }

    fn prepare_to_sleep(&mut self) -> bool {
        self.poll();
        let has_unsent = |peer| self.connections.get(peer).is_some_and(|connection| connection.writer.has_unsent());
        !std::mem::take(&mut self.awaits_connection) && !self.transferring.iter().any(has_unsent)
    }

    fn is_connected(&self, peer: Rank) -> bool {
        self.connections.contains_key(&peer)
    }

    fn undelivered(&mut self) -> Vec<Rank> {
        self.poll();
        let behind = self.connections.iter().filter(|(_, each)| !each.writer.is_delivered(&each.socket));
        behind.map(|(peer, _)| *peer).collect()
    }
}
