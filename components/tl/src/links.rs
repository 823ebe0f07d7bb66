//! Sends each peer's traffic through shared memory if it is on this node, and through the network otherwise.
//!
//! Polling a network costs a system call or more, so that happens only while it has transfers, or when someone finds
//! nothing there. A call within the node does not pay for it. Where a network can look at one peer for less, the first peer
//! that is waited for in a round gets that instead.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use allhands_kernels::Store;
use allhands_matching::{
    Data, Envelope, Event, Link, Message, Next, Obstacle, Placement, SendBuffers, Share, ShortLink, Transfer,
};
use allhands_schedule::{Borrowed, Destination, Fault, Lane, MAX_MESSAGE_BYTES, OperationId, Rank, Region, Traffic};
use foldhash::HashMap;

use crate::buffer::BufferPool;
use crate::doorbell::Doorbell;
use crate::loopback::Loopback;
use crate::shm::{self, Shm};

/// A link between nodes.
pub trait Network: Link + Send {
    /// Whether it has work that goes on without a call to `send` or `receive`.
    fn has_transfers(&self) -> bool;

    /// Lets the next `receive` find what a peer has sent without a poll, and says whether this network can do that.
    fn look_at(&mut self, _peer: Rank) -> bool {
        false
    }

    /// A descriptor that is readable when there is news since the latest [`prepare_to_sleep`](Self::prepare_to_sleep).
    fn descriptor(&self) -> Option<OwnedFd>;

    /// Polls, and says whether the descriptor will tell of everything that this rank now waits for.
    fn prepare_to_sleep(&mut self) -> bool;

    /// Whether the link to a peer is up, so that it will itself report when the peer's data has run out.
    fn is_connected(&self, peer: Rank) -> bool;

    /// For a rank that closes: the peers whose hosts may still lack the data of a send that has completed.
    fn undelivered(&mut self) -> Vec<Rank>;

    /// Whether a thread of ours may use it while the program's own threads run.
    fn allows_progress_thread(&self) -> bool {
        true
    }
}

/// What has been asked of the network since the latest poll of all links.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Asked {
    Nothing,
    OnePeer(Rank),
    AllPeers,
}

/// All links of one context.
pub struct Links {
    rank: Rank,
    loopback: Loopback,
    shm: Shm,
    network: Option<Box<dyn Network>>,
    asked: Asked,
    doorbell: Arc<Doorbell>,
    spare: BufferPool,
    /// The send buffers on the heap that are handed out, by their addresses.
    send_buffers: HashMap<usize, Vec<u8>>,
    send_buffer_store: Store,
}

impl Links {
    /// `network` must be there if any peer is missing from `shm`.
    pub fn new(rank: Rank, shm: Shm, network: Option<Box<dyn Network>>) -> Self {
        Self {
            doorbell: Arc::new(Doorbell::open(network.as_ref().and_then(|network| network.descriptor()))),
            rank,
            loopback: Loopback::default(),
            shm,
            network,
            asked: Asked::Nothing,
            spare: BufferPool::default(),
            send_buffers: HashMap::default(),
            send_buffer_store: Store::Cached,
        }
    }

    /// What this rank's threads sleep on.
    pub fn doorbell(&self) -> Arc<Doorbell> {
        self.doorbell.clone()
    }

    /// From now on the node's ranks ring the doorbell. Says whether that and the network will tell of all news.
    pub fn announce_sleep(&mut self) -> bool {
        self.shm.sleep_words.announce_sleep(&self.doorbell);
        self.network.as_mut().is_none_or(|network| network.prepare_to_sleep()) && self.doorbell.is_open()
    }

    /// Follows the last thread's waking.
    pub fn announce_waking(&mut self) {
        self.shm.sleep_words.announce_waking();
        self.doorbell.drain();
    }

    /// See [`Network::is_connected`]. Shared memory never reports anything.
    pub fn is_connected(&self, peer: Rank) -> bool {
        self.network.as_ref().is_some_and(|network| network.is_connected(peer))
    }

    /// See [`Network::undelivered`]. What is in shared memory outlasts its sender.
    pub fn undelivered(&mut self) -> Vec<Rank> {
        self.network.as_mut().map(|network| network.undelivered()).unwrap_or_default()
    }

    /// See [`Network::allows_progress_thread`].
    pub fn allows_progress_thread(&self) -> bool {
        self.network.as_ref().is_none_or(|network| network.allows_progress_thread())
    }

    /// How the send buffer that was taken last is best written.
    #[inline]
    pub fn send_buffer_store(&self) -> Store {
        self.send_buffer_store
    }

    fn network(&self) -> &dyn Network {
        self.network.as_deref().expect("a context that spans nodes has a network")
    }

    fn network_mut(&mut self) -> &mut dyn Network {
        self.network.as_deref_mut().expect("a context that spans nodes has a network")
    }

    /// Says whether it has polled, which it does once between two polls of all links.
    fn poll_network(&mut self) -> bool {
        let is_due = std::mem::replace(&mut self.asked, Asked::AllPeers) != Asked::AllPeers;
        if is_due {
            self.network_mut().poll();
        }
        is_due
    }

    /// Says whether it is worth trying to receive again.
    fn ask_for_news(&mut self, peer: Rank) -> bool {
        if self.asked == Asked::Nothing && self.network_mut().look_at(peer) {
            self.asked = Asked::OnePeer(peer);
            return true;
        }
        self.asked != Asked::OnePeer(peer) && self.poll_network()
    }

    fn send_outside_shm(
        &mut self,
        to: Rank,
        envelope: &Envelope,
        data: Data,
        operation: Option<OperationId>,
    ) -> Result<Transfer, Fault> {
        if to == self.rank {
            return self.loopback.send(envelope, data.region).map(|()| Transfer::Done);
        }
        match self.network_mut().send(to, envelope, data, operation)? {
            Transfer::Busy if self.poll_network() => self.network_mut().send(to, envelope, data, operation),
            transfer => Ok(transfer),
        }
    }

    #[inline(never)]
    fn read_outside_shm(&self, from: Rank, payload: u64) -> Borrowed<'_> {
        if from == self.rank { self.loopback.read(payload) } else { self.network().read(from, payload) }
    }

    #[inline(never)]
    fn release_outside_shm(&mut self, from: Rank, payload: u64) -> Result<(), Fault> {
        if from == self.rank {
            self.loopback.release(payload);
            return Ok(());
        }
        self.network_mut().release(from, payload)
    }

    fn receive_outside_shm(&mut self, from: Rank) -> Result<Option<Message>, Fault> {
        if from == self.rank {
            return Ok(self.loopback.receive());
        }
        match self.network_mut().receive(from)? {
            None if self.ask_for_news(from) => self.network_mut().receive(from),
            message => Ok(message),
        }
    }
}

impl Link for Links {
    fn share(&self, peer: Rank) -> Share {
        match self.shm.index(peer) {
            Some(_) => self.shm.share,
            None if peer == self.rank => Loopback::share(),
            None => self.network().share(peer),
        }
    }

    fn send(
        &mut self,
        to: Rank,
        envelope: &Envelope,
        data: Data,
        operation: Option<OperationId>,
    ) -> Result<Transfer, Fault> {
        let Some(peer) = self.shm.index(to) else { return self.send_outside_shm(to, envelope, data, operation) };
        let transfer = self.shm.outbox.send(peer, envelope, data, operation)?;
        if transfer != Transfer::Busy {
            self.shm.sleep_words.wake(peer, &self.doorbell);
        }
        Ok(transfer)
    }

    fn receive(&mut self, from: Rank) -> Result<Option<Message>, Fault> {
        match self.shm.index(from) {
            Some(peer) => self.shm.inbox.receive(peer, from),
            None => self.receive_outside_shm(from),
        }
    }

    fn find_senders(&mut self, senders: &mut Vec<Rank>) {
        senders.extend(self.loopback.has_message().then_some(self.rank));
        senders.extend(self.shm.senders());
        if self.network.is_some() {
            self.poll_network();
            self.network_mut().find_senders(senders);
        }
    }

    #[inline(always)]
    fn try_send(&mut self, to: Rank, envelope: &Envelope, data: Region) -> bool {
        self.shm.index(to).is_some_and(|peer| self.send_short(peer as u32, || *envelope, data))
    }

    #[inline(always)]
    fn try_receive(&mut self, from: Rank, expected: &Envelope) -> Next {
        match self.shm.index(from) {
            Some(peer) => self.shm.inbox.try_receive(peer, expected),
            None => Next::Unknown,
        }
    }

    fn fetch(
        &mut self,
        from: Rank,
        payload: u64,
        destination: Destination,
        operation: OperationId,
    ) -> Result<Option<Placement>, Fault> {
        let Some(peer) = self.shm.index(from) else {
            return self.network_mut().fetch(from, payload, destination, operation);
        };
        let outcome = self.shm.inbox.fetch(peer, from, payload, destination, operation);
        self.shm.sleep_words.wake(peer, &self.doorbell);
        outcome
    }

    #[inline(always)]
    fn read(&self, from: Rank, payload: u64) -> Borrowed<'_> {
        match self.shm.index(from) {
            Some(peer) => self.shm.inbox.read(peer, payload),
            None => self.read_outside_shm(from, payload),
        }
    }

    #[inline(always)]
    fn release(&mut self, from: Rank, payload: u64) -> Result<(), Fault> {
        let Some(peer) = self.shm.index(from) else { return self.release_outside_shm(from, payload) };
        let outcome = self.shm.inbox.release(peer, from, payload);
        self.shm.sleep_words.wake(peer, &self.doorbell);
        outcome
    }

    fn abort(&mut self, peer: Rank, operation: OperationId) {
        match self.shm.index(peer) {
            Some(peer) => {
                self.shm.outbox.revoke(peer, operation);
                self.shm.outbox.events.extend(self.shm.inbox.cancel_fetch(operation));
            }
            None => self.network_mut().abort(peer, operation),
        }
    }

    #[inline]
    fn poll(&mut self) {
        self.shm.outbox.poll(|peer| self.shm.sleep_words.wake(peer, &self.doorbell));
        self.shm.inbox.poll(&mut self.shm.outbox.events);
        self.asked = Asked::Nothing;
        if self.network.as_ref().is_some_and(|network| network.has_transfers()) {
            self.poll_network();
        }
    }

    #[inline]
    fn may_have_events(&self) -> bool {
        !self.shm.outbox.events.is_empty() || self.network.is_some()
    }

    #[inline]
    fn next_event(&mut self) -> Option<Event> {
        self.shm.outbox.events.pop().or_else(|| self.network.as_mut()?.next_event())
    }

    #[inline]
    fn prefers_single_copy(&mut self, to: Rank, len: usize, traffic: Traffic) -> bool {
        self.shm.index(to).is_some_and(|peer| self.shm.outbox.prefers_single_copy(peer, len, traffic))
    }

    fn reaches_device_memory(&self, peer: Rank) -> bool {
        peer != self.rank && self.shm.index(peer).is_none() && self.network().reaches_device_memory(peer)
    }
}

/// Only shared memory has such messages.
impl ShortLink for Links {
    const INLINE_BYTES: usize = shm::INLINE;

    fn short_address(&self, peer: Rank, len: usize) -> Option<u32> {
        self.shm.index(peer).filter(|_| len <= MAX_MESSAGE_BYTES).map(|index| index as u32)
    }

    #[inline(always)]
    fn send_short(&mut self, to: u32, envelope: impl Fn() -> Envelope, data: Region) -> bool {
        let is_sent = self.shm.outbox.try_send(to as usize, envelope, data);
        if is_sent {
            self.shm.sleep_words.wake(to as usize, &self.doorbell);
        }
        is_sent
    }

    #[inline]
    fn multicast(&mut self, messages: impl Iterator<Item = (u32, Envelope)> + Clone, data: Region) -> bool {
        let is_sent = self.shm.outbox.multicast(messages.clone().map(|(to, envelope)| (to as usize, envelope)), data);
        if is_sent {
            messages.for_each(|(to, _)| self.shm.sleep_words.wake(to as usize, &self.doorbell));
        }
        is_sent
    }

    #[inline(always)]
    fn peek_short(&self, from: u32, expected: impl Fn() -> Envelope) -> Result<Borrowed<'_>, Obstacle> {
        self.shm.inbox.peek(from as usize, expected)
    }

    #[inline(always)]
    fn receive_short(
        &mut self,
        from: u32,
        expected: impl Fn() -> Envelope,
        read: impl FnOnce(Region),
    ) -> Result<(), Obstacle> {
        self.shm.inbox.peek_and_consume(from as usize, expected, read)?;
        self.shm.sleep_words.wake(from as usize, &self.doorbell);
        Ok(())
    }

    #[inline(always)]
    fn consume_short(&mut self, from: u32) {
        self.shm.inbox.consume(from as usize);
        self.shm.sleep_words.wake(from as usize, &self.doorbell);
    }
}

impl SendBuffers for Links {
    #[inline]
    unsafe fn take(&mut self, targets: &[Lane], len: usize, is_required: bool) -> Result<Option<Region>, Fault> {
        if let Some((chunk, store)) = self.shm.take_send_buffer(targets, len)? {
            self.send_buffer_store = store;
            return Ok(Some(chunk));
        }
        if !is_required {
            return Ok(None);
        }
        let mut buffer = self.spare.take(len)?;
        // SAFETY: the buffer is kept, untouched, until it is given back, and the caller uses it no longer.
        let region = unsafe { Region::new(buffer.as_mut_ptr(), len) };
        self.send_buffers.insert(region.address(), buffer);
        self.send_buffer_store = Store::Cached;
        Ok(Some(region))
    }

    #[inline]
    fn give_back(&mut self, buffer: Region) {
        if !self.shm.outbox.return_send_buffer(buffer)
            && let Some(buffer) = self.send_buffers.remove(&buffer.address())
        {
            self.spare.give(buffer);
        }
    }
}
