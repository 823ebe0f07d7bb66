//! Sends each peer's traffic through shared memory if it is on this node, and through the network otherwise.
//!
//! Progress calls `begin_pass` before each pass over the running calls, whose schedules then use the router as their
//! [`Transport`]. A peer's route never changes, so its chunks keep their order.

use allhands_kernels::Store;
use allhands_schedule::{Fault, Header, Lane, Message, Rank, Region, Sent, Tag, Transport};

use crate::buffer::{BufferPool, region_of};
use crate::shm::Shm;

/// A transport between nodes.
pub trait Network: Transport + Send {
    /// Marks a new pass over the running tasks. Within one pass, a link that had nothing is not asked again.
    fn begin_pass(&mut self);

    /// Whether the link to a peer is up, so that it will itself report when the peer's data has run out.
    fn is_connected(&self, peer: Rank) -> bool;
}

/// All transports of one context. A rank's data for itself never gets here: plans copy it.
pub struct Router {
    shm: Shm,
    network: Option<Box<dyn Network>>,
    spare: BufferPool,
    /// The send buffers on the heap that are handed out.
    send_buffers: Vec<Vec<u8>>,
}

impl Router {
    /// `network` must be there if any peer is missing from `shm`.
    pub fn new(shm: Shm, network: Option<Box<dyn Network>>) -> Self {
        Self { shm, network, spare: BufferPool::default(), send_buffers: Vec::new() }
    }

    /// See [`Network::begin_pass`].
    #[inline]
    pub fn begin_pass(&mut self) {
        if let Some(network) = &mut self.network {
            network.begin_pass();
        }
    }

    /// See [`Network::is_connected`]. Shared memory never reports anything.
    pub fn is_connected(&self, peer: Rank) -> bool {
        self.network.as_ref().is_some_and(|network| network.is_connected(peer))
    }

    /// See [`Executor::take_send_buffer`](allhands_schedule::Executor::take_send_buffer). Also says how the memory is
    /// best written.
    #[inline]
    pub fn take_send_buffer(
        &mut self,
        targets: &[Lane],
        len: usize,
        required: bool,
    ) -> Result<Option<(Region, Store)>, Fault> {
        if targets.iter().any(|lane| self.shm.index(lane.rank).is_some())
            && let Some(chunk) = self.shm.outbox.take_send_buffer(len)?
        {
            return Ok(Some(chunk));
        }
        if !required {
            return Ok(None);
        }
        let mut buffer = self.spare.take(len)?;
        let region = region_of(&mut buffer, len);
        self.send_buffers.push(buffer);
        Ok(Some((region, Store::Cached)))
    }

    /// See [`Executor::return_send_buffer`](allhands_schedule::Executor::return_send_buffer).
    #[inline]
    pub fn return_send_buffer(&mut self, region: Region) {
        if !self.shm.outbox.return_send_buffer(region)
            && let Some(place) = self.send_buffers.iter().rposition(|buffer| buffer.as_ptr().addr() == region.address())
        {
            self.spare.give(self.send_buffers.swap_remove(place));
        }
    }

    fn network(&mut self) -> &mut dyn Network {
        self.network.as_deref_mut().expect("a context that spans nodes has a network")
    }
}

impl Transport for Router {
    #[inline(always)]
    fn send(&mut self, to: Rank, header: &Header, data: Region, allow_zero_copy: bool) -> Result<Sent, Fault> {
        match self.shm.index(to) {
            Some(peer) => self.shm.outbox.send(peer, header, data, allow_zero_copy),
            None => self.network().send(to, header, data, allow_zero_copy),
        }
    }

    #[inline(always)]
    fn receive(&mut self, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        match self.shm.index(from) {
            Some(peer) => self.shm.inbox.receive(peer, from, tag),
            None => self.network().receive(from, tag),
        }
    }

    #[inline(always)]
    fn release(&mut self, from: Rank) -> Result<(), Fault> {
        match self.shm.index(from) {
            Some(peer) => self.shm.inbox.release(peer, from),
            None => self.network().release(from),
        }
    }

    fn is_send_complete(&mut self, to: Rank, tag: Tag) -> Result<bool, Fault> {
        match self.shm.index(to) {
            Some(peer) => Ok(self.shm.outbox.is_send_complete(peer, tag)),
            None => self.network().is_send_complete(to, tag),
        }
    }

    fn cancel(&mut self, call: u64) {
        self.shm.outbox.revoke(call);
        self.shm.inbox.unexpected.cancel(call);
        if let Some(network) = &mut self.network {
            network.cancel(call);
        }
    }
}
