//! The link between nodes that stands on UCX, for InfiniBand, RoCE and whatever else UCX drives.
//!
//! Each message is one active message, sent from the caller's memory. A large one goes by rendezvous: its offer is kept
//! until the receive is posted, and then fetched straight into the destination. At set-up each rank opens a [`Worker`],
//! the ranks exchange its address, and [`Ucp::new`] takes it over. From then on callers and a progress thread take
//! turns at the worker, under one lock. An endpoint is made when a peer is first needed.

mod completions;
mod connecting;
mod connection;
mod context;
mod ffi;
mod head;
mod inbox;
mod library;
mod progress_thread;
mod protocol;
mod receiver;
mod request;
mod state;
mod transfers;
mod worker;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use allhands_matching::{Data, Envelope, Event, Link, Message, Placement, Share, Transfer};
use allhands_schedule::{Borrowed, Destination, Fault, OperationId, Rank, Region};
pub use context::{Findings, has_rdma_hardware, probe};
use progress_thread::ProgressThread;
use state::State;
pub use worker::Worker;

use crate::Network;

/// The pause between two looks at a connection that is being made at set-up.
const REACH_PAUSE: Duration = Duration::from_micros(200);

/// What the settings say about the link.
#[derive(Clone, Copy)]
pub struct Options {
    /// How far each peer may be ahead.
    pub share: Share,
    /// For how long a first connection that fails is tried again.
    pub link_timeout: Duration,
    /// Whether GPU memory goes to UCX, if it [can take that](Findings::reaches_device_memory).
    pub takes_device_memory: bool,
}

/// The UCX link.
pub struct Ucp {
    /// First, so that it has stopped when the worker closes.
    _progress_thread: ProgressThread,
    state: Arc<Mutex<State>>,
    share: Share,
    reaches_device_memory: bool,
    /// These spare most polls the lock. They are as of the latest call.
    has_transfers: bool,
    events: Vec<Event>,
}

impl Ucp {
    /// Takes a worker over.
    ///
    /// # Safety
    /// `addresses` holds each rank's [`Worker::address`]. UCX cannot check them.
    pub unsafe fn new(worker: Worker, rank: Rank, addresses: Vec<Box<[u8]>>, options: Options) -> io::Result<Self> {
        let Options { share, link_timeout, takes_device_memory } = options;
        let reaches_device_memory = takes_device_memory && worker.findings().reaches_device_memory();
        // SAFETY: as the caller promises.
        let state = Arc::new(Mutex::new(unsafe { State::new(worker, rank, addresses, link_timeout) }));
        Ok(Self {
            _progress_thread: ProgressThread::start(state.clone())?,
            state,
            share,
            reaches_device_memory,
            has_transfers: false,
            events: Vec::new(),
        })
    }

    /// Connects to a peer, and says whether that has worked within `timeout`.
    pub fn reach(&mut self, peer: Rank, timeout: Duration) -> bool {
        let started = Instant::now();
        loop {
            self.poll();
            match lock(&self.state).connect(peer) {
                Ok(false) if started.elapsed() < timeout => {}
                outcome => return outcome == Ok(true),
            }
            std::thread::sleep(REACH_PAUSE);
        }
    }
}

impl Link for Ucp {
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
        let transfer = lock(&self.state).send(to, envelope, data, operation)?;
        self.has_transfers |= transfer == Transfer::InFlight;
        Ok(transfer)
    }

    fn receive(&mut self, from: Rank) -> Result<Option<Message>, Fault> {
        lock(&self.state).receive(from)
    }

    fn find_senders(&mut self, senders: &mut Vec<Rank>) {
        senders.extend(lock(&self.state).inbox.senders_with_news());
    }

    fn fetch(
        &mut self,
        from: Rank,
        payload: u64,
        destination: Destination,
        operation: OperationId,
    ) -> Result<Option<Placement>, Fault> {
        let placement = lock(&self.state).fetch(from, payload as usize, destination, operation)?;
        self.has_transfers |= placement.is_none();
        Ok(placement)
    }

    fn read(&self, _: Rank, payload: u64) -> Borrowed<'_> {
        let (start, len) = lock(&self.state).locate(payload as usize);
        // SAFETY: only a method that borrows the link mutably frees or moves a readable payload.
        Borrowed::new(unsafe { Region::new(start, len) })
    }

    fn release(&mut self, _: Rank, payload: u64) -> Result<(), Fault> {
        lock(&self.state).release(payload as usize);
        Ok(())
    }

    fn abort(&mut self, _: Rank, operation: OperationId) {
        lock(&self.state).abort(operation);
    }

    fn poll(&mut self) {
        let mut state = lock(&self.state);
        state.poll();
        state.end_overdue_transfers();
        self.events.append(&mut state.inbox.events);
        self.has_transfers = !state.transfers.running.is_empty();
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop()
    }

    fn reaches_device_memory(&self, _: Rank) -> bool {
        self.reaches_device_memory
    }
}

impl Network for Ucp {
    fn has_transfers(&self) -> bool {
        self.has_transfers
    }

    fn descriptor(&self) -> Option<OwnedFd> {
        None
    }

    fn prepare_to_sleep(&mut self) -> bool {
        false
    }

    /// UCX does not watch an idle endpoint, so only the control plane notices that a peer has closed.
    fn is_connected(&self, _peer: Rank) -> bool {
        false
    }

    fn undelivered(&mut self) -> Vec<Rank> {
        self.poll();
        lock(&self.state).undelivered()
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
