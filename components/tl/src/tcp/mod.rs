//! The transport between nodes that needs nothing installed.
//!
//! Two ranks share one connection. The lower one opens it when it first has something to send to the other or to
//! receive from it, so there is never a race between two. The [`Mesh`] does the connecting and the handshake, away
//! from the thread that makes progress.

mod connection;
mod frame;

use std::sync::Arc;

use allhands_schedule::{Fault, Header, Message, Rank, Region, Sent, Tag, Transport};
use connection::Connection;
use foldhash::{HashMap, HashSet};

use crate::Network;
use crate::mesh::Mesh;
use crate::unexpected::UnexpectedQueue;

/// The TCP transport.
pub struct Tcp {
    mesh: Arc<Mesh>,
    connections: HashMap<Rank, Connection>,
    dialled: HashSet<Rank>,
    unexpected: UnexpectedQueue,
    overflow: Vec<u8>,
    pass: u64,
}

impl Tcp {
    /// Holds at most `unexpected_limit` bytes that no task has consumed.
    pub fn new(mesh: Arc<Mesh>, unexpected_limit: usize) -> Self {
        Self {
            mesh,
            connections: HashMap::default(),
            dialled: HashSet::default(),
            unexpected: UnexpectedQueue::new(unexpected_limit),
            overflow: vec![0; 4096],
            pass: 1,
        }
    }

    #[cold]
    fn connect(&mut self, peer: Rank) {
        for (peer, socket) in self.mesh.take_data_sockets() {
            self.connections.entry(peer).or_insert_with(|| Connection::new(peer, socket));
        }
        if self.mesh.rank() < peer && self.dialled.insert(peer) {
            self.mesh.open_data_socket(peer);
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
