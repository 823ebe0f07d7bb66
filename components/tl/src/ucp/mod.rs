//! The transport between nodes that stands on UCX, for InfiniBand, RoCE and whatever else UCX drives.
//!
//! Each chunk is one active message, and UCX picks its protocol. An endpoint is made when a peer is first needed.

mod context;
mod envelope;
mod ffi;
mod inbox;
mod library;
mod link;
mod message;
mod minder;
mod port;
mod worker;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allhands_schedule::{Fault, Header, Message, Rank, Region, Sent, Tag, Transport};
pub use context::{Findings, has_rdma_hardware, probe};
use foldhash::HashMap;
use minder::Minder;
use port::Port;
pub use worker::Worker;

use crate::Network;
use crate::buffer::bytes_of;

/// The UCX transport.
pub struct Ucp {
    /// First, so that it has stopped when the port closes.
    _minder: Minder,
    port: Arc<Mutex<Port>>,
    /// For each peer, the tag of the latest message that was handed out.
    found: HashMap<Rank, Tag>,
    has_polled_this_round: bool,
}

impl Ucp {
    /// Holds at most `unexpected_limit` bytes that no task has consumed.
    ///
    /// # Safety
    /// `addresses` holds each rank's [`Worker::address`]. UCX cannot check them.
    pub unsafe fn new(
        worker: Worker,
        rank: Rank,
        addresses: Vec<Box<[u8]>>,
        unexpected_limit: usize,
    ) -> io::Result<Self> {
        // SAFETY: as the caller promises.
        let port = Arc::new(Mutex::new(unsafe { Port::new(worker, rank, addresses, unexpected_limit) }));
        Ok(Self {
            _minder: Minder::start(port.clone())?,
            port,
            found: HashMap::default(),
            has_polled_this_round: false,
        })
    }

    /// If the attempt comes to nothing, polls the worker and tries again, unless that was done in this round.
    fn persist<T>(&mut self, attempt: impl Fn(&mut Port) -> T, is_nothing: impl Fn(&T) -> bool) -> T {
        let mut port = lock(&self.port);
        let outcome = attempt(&mut port);
        if !is_nothing(&outcome) || std::mem::replace(&mut self.has_polled_this_round, true) {
            return outcome;
        }
        port.poll();
        attempt(&mut port)
    }
}

impl Transport for Ucp {
    fn send(&mut self, to: Rank, header: &Header, data: Region, _may_lend: bool) -> Result<Sent, Fault> {
        self.persist(|port| port.send(to, header, bytes_of(&data)), |sent| *sent == Ok(Sent::NotYet))
    }

    fn receive(&mut self, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        let look = |port: &mut Port| port.receive(from, tag);
        let message = self.persist(look, |message| !matches!(message, Ok(Some(_))))?;
        if message.is_some() {
            self.found.insert(from, tag);
        }
        Ok(message)
    }

    fn release(&mut self, from: Rank) -> Result<(), Fault> {
        if let Some(tag) = self.found.get(&from) {
            lock(&self.port).inbox.parked.drop_oldest(from, *tag);
        }
        Ok(())
    }

    fn is_returned(&mut self, to: Rank, tag: Tag) -> Result<bool, Fault> {
        self.persist(|port| port.has_sent(to, tag), |has_sent| *has_sent == Ok(false))
    }

    fn cancel(&mut self, call: u64) {
        lock(&self.port).inbox.parked.forget(call);
    }
}

impl Network for Ucp {
    fn begin_round(&mut self) {
        self.has_polled_this_round = false;
    }

    /// Over RDMA, UCX may take long to notice that a peer has closed. The mesh knows sooner.
    fn is_connected(&self, _peer: Rank) -> bool {
        false
    }
}

fn lock(port: &Mutex<Port>) -> MutexGuard<'_, Port> {
    port.lock().unwrap_or_else(PoisonError::into_inner)
}
