//! The transport between nodes that needs nothing installed.
//!
//! Two ranks share one connection. The lower one opens it when it first has something to send to the other or to
//! receive from it, so there is never a race between two. A [`Connector`] does the connecting and the handshake, away
//! from the thread that makes progress.

mod connection;
mod frame;

use allhands_schedule::{Fault, Header, Message, Rank, Region, Sent, Tag, Transport};
use connection::Connection;
use foldhash::{HashMap, HashSet};
use socket2::Socket;

use crate::router::Network;
use crate::unexpected::UnexpectedQueue;

/// Opens connections between the ranks of a job, without blocking its caller.
pub trait Connector: Send {
    /// Starts to connect to a peer, and goes on trying until that works.
    fn connect(&self, peer: Rank);

    /// A non-blocking connection that is ready for data, whichever end has asked for it.
    fn next_connection(&self) -> Option<(Rank, Socket)>;
}

/// The TCP transport.
pub struct Tcp {
    rank: Rank,
    connector: Box<dyn Connector>,
    connections: HashMap<Rank, Connection>,
    dialled: HashSet<Rank>,
    unexpected: UnexpectedQueue,
    overflow: Vec<u8>,
    pass: u64,
}

impl Tcp {
    /// Holds at most `unexpected_limit` bytes that no task has consumed.
    pub fn new(rank: Rank, connector: Box<dyn Connector>, unexpected_limit: usize) -> Self {
        Self {
            rank,
            connector,
            connections: HashMap::default(),
            dialled: HashSet::default(),
            unexpected: UnexpectedQueue::new(unexpected_limit),
            overflow: vec![0; 4096],
            pass: 1,
        }
    }

    #[cold]
    fn connect(&mut self, peer: Rank) {
        while let Some((peer, socket)) = self.connector.next_connection() {
            self.connections.entry(peer).or_insert_with(|| Connection::new(peer, socket));
        }
        if self.rank < peer && self.dialled.insert(peer) {
            self.connector.connect(peer);
        }
    }
}

impl Transport for Tcp {
    fn send(&mut self, to: Rank, header: &Header, data: Region, _allow_zero_copy: bool) -> Result<Sent, Fault> {
        match self.connections.get_mut(&to) {
            Some(connection) => connection.send(header, data),
            None => {
                self.connect(to);
                Ok(Sent::NotYet)
            }
        }
    }

    fn receive(&mut self, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        let Some(connection) = self.connections.get_mut(&from) else {
            self.connect(from);
            return Ok(None);
        };
        connection.found = tag;
        loop {
            let message = self.unexpected.oldest(from, tag);
            if message.is_some() || connection.drained_in_pass == self.pass {
                return Ok(message);
            }
            if !connection.read(&mut self.overflow, &mut self.unexpected)? {
                connection.drained_in_pass = self.pass;
            }
        }
    }

    fn release(&mut self, from: Rank) -> Result<(), Fault> {
        if let Some(connection) = self.connections.get(&from) {
            self.unexpected.drop_oldest(from, connection.found);
        }
        Ok(())
    }

    fn cancel(&mut self, call: u64) {
        for connection in self.connections.values_mut() {
            connection.cancel(call);
        }
        self.unexpected.cancel(call);
    }
}

impl Network for Tcp {
    fn begin_pass(&mut self) {
        self.pass += 1;
    }

    fn is_connected(&self, peer: Rank) -> bool {
        self.connections.contains_key(&peer)
    }
}
