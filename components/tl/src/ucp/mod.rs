//! The transport between nodes that stands on UCX, for InfiniBand, RoCE and whatever else UCX drives.
//!
//! Each chunk is one active message, and UCX picks its protocol. At set-up each rank opens a [`Worker`], the ranks
//! exchange its address, and [`Ucp::new`] takes it over. From then on callers and a progress thread take turns at
//! the worker, under one lock. An endpoint is made when a peer is first needed. UCX never gets a pointer to a user's
//! buffer, so a call can be cancelled at any time.

mod connecting;
mod context;
mod envelope;
mod ffi;
mod inbox;
mod library;
mod link;
mod progress_thread;
mod protocol;
mod receiver;
mod request;
mod worker;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allhands_schedule::{Fault, Header, Message, Rank, Region, Sent, Tag, Transport};
pub use context::{Findings, has_rdma_hardware, probe};
use foldhash::HashMap;
use progress_thread::ProgressThread;
use protocol::Protocol;
pub use worker::Worker;

use crate::Network;
use crate::buffer::bytes_of;

/// The UCX transport.
pub struct Ucp {
    /// First, so that it has stopped when the worker closes.
    _progress_thread: ProgressThread,
    protocol: Arc<Mutex<Protocol>>,
    /// For each peer, the tag of the latest message that was handed out.
    found: HashMap<Rank, Tag>,
    has_polled_this_pass: bool,
}

impl Ucp {
    /// Holds at most `unexpected_limit` bytes that no task has consumed. A first connection that fails is tried again
    /// for `link_timeout`.
    ///
    /// # Safety
    /// `addresses` holds each rank's [`Worker::address`]. UCX cannot check them.
    pub unsafe fn new(
        worker: Worker,
        rank: Rank,
        addresses: Vec<Box<[u8]>>,
        unexpected_limit: usize,
        link_timeout: Duration,
    ) -> io::Result<Self> {
        // SAFETY: as the caller promises.
        let protocol = unsafe { Protocol::new(worker, rank, addresses, unexpected_limit, link_timeout) };
        let protocol = Arc::new(Mutex::new(protocol));
        Ok(Self {
            _progress_thread: ProgressThread::start(protocol.clone())?,
            protocol,
            found: HashMap::default(),
            has_polled_this_pass: false,
        })
    }

    /// If the attempt comes to nothing, polls the worker and tries again, unless that was done in this pass.
    fn try_with_poll<T>(&mut self, attempt: impl Fn(&mut Protocol) -> T, is_nothing: impl Fn(&T) -> bool) -> T {
        let mut protocol = lock(&self.protocol);
        let outcome = attempt(&mut protocol);
        if !is_nothing(&outcome) || std::mem::replace(&mut self.has_polled_this_pass, true) {
            return outcome;
        }
        protocol.poll();
        attempt(&mut protocol)
    }
}

impl Transport for Ucp {
    fn send(&mut self, to: Rank, header: &Header, data: Region, _allow_zero_copy: bool) -> Result<Sent, Fault> {
        self.try_with_poll(|protocol| protocol.send(to, header, bytes_of(&data)), |sent| *sent == Ok(Sent::NotYet))
    }

    fn receive(&mut self, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        let look = |protocol: &mut Protocol| protocol.receive(from, tag);
        let message = self.try_with_poll(look, |message| !matches!(message, Ok(Some(_))))?;
        if message.is_some() {
            self.found.insert(from, tag);
        }
        Ok(message)
    }

    fn release(&mut self, from: Rank) -> Result<(), Fault> {
        if let Some(tag) = self.found.get(&from) {
            lock(&self.protocol).inbox.unexpected.drop_oldest(from, *tag);
        }
        Ok(())
    }

    fn is_send_complete(&mut self, to: Rank, tag: Tag) -> Result<bool, Fault> {
        self.try_with_poll(|protocol| protocol.has_sent(to, tag), |has_sent| *has_sent == Ok(false))
    }

    fn cancel(&mut self, call: u64) {
        lock(&self.protocol).inbox.unexpected.cancel(call);
    }
}

impl Network for Ucp {
    fn begin_pass(&mut self) {
        self.has_polled_this_pass = false;
    }

    /// UCX does not watch an idle endpoint, so only the control plane notices that a peer has closed.
    fn is_connected(&self, _peer: Rank) -> bool {
        false
    }
}

fn lock(protocol: &Mutex<Protocol>) -> MutexGuard<'_, Protocol> {
    protocol.lock().unwrap_or_else(PoisonError::into_inner)
}
