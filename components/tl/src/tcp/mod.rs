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
use crate::parked::Parked;

/// The TCP transport.
pub struct Tcp {
    mesh: Arc<Mesh>,
    connections: HashMap<Rank, Connection>,
    dialled: HashSet<Rank>,
    parked: Parked,
    overflow: Vec<u8>,
    round: u64,
}

impl Tcp {
    /// Holds at most `unexpected_limit` bytes that no task has consumed.
    pub fn new(mesh: Arc<Mesh>, unexpected_limit: usize) -> Self {
        let (connections, dialled, parked) = (HashMap::default(), HashSet::default(), Parked::new(unexpected_limit));
        Self { mesh, connections, dialled, parked, overflow: vec![0; 4096], round: 1 }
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
    fn send(&mut self, to: Rank, header: &Header, data: Region, _may_lend: bool) -> Result<Sent, Fault> {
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
            let message = self.parked.oldest(from, tag);
            if message.is_some() || connection.dry_in == self.round {
                return Ok(message);
            }
            if !connection.read(&mut self.overflow, &mut self.parked)? {
                connection.dry_in = self.round;
            }
        }
    }

    fn release(&mut self, from: Rank) -> Result<(), Fault> {
        if let Some(connection) = self.connections.get(&from) {
            self.parked.drop_oldest(from, connection.found);
        }
        Ok(())
    }

    fn cancel(&mut self, call: u64) {
        self.connections.values_mut().for_each(|connection| connection.cancel(call));
        self.parked.forget(call);
    }
}

impl Network for Tcp {
    fn begin_round(&mut self) {
        self.round += 1;
    }

    fn is_connected(&self, peer: Rank) -> bool {
        self.connections.contains_key(&peer)
    }
}
