//! Flow control over one worker, its links and its inbox.
//!
//! The transport calls `send`, `has_sent` and `receive`, and `poll` when they find nothing to do. A worker takes in
//! whatever any peer sends, so a fast peer could run ahead without limit. A sender therefore stays within a [`WINDOW`]
//! of the latest acknowledgement, and a receiver acknowledges only while it waits for that sender.

use std::time::{Duration, Instant};

use allhands_schedule::{Fault, Header, Message, Rank, Sent, Tag};
use foldhash::HashMap;

use super::envelope::{Envelope, window_bytes};
use super::inbox::Inbox;
use super::link::Link;
use super::request::Request;
use super::worker::Worker;
use crate::buffer::BufferPool;

const WINDOW: u64 = 8 << 20;
/// The most turns that the worker gets in a row.
const MAX_TURNS: usize = 16;
/// The longest that each of the two steps of closing may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Protocol {
    /// First, so that it is dropped before the memory that it may still use.
    worker: Worker,
    pub inbox: Inbox,
    links: HashMap<Rank, Link>,
    pool: BufferPool,
    rank: Rank,
    addresses: Vec<Box<[u8]>>,
    link_timeout: Duration,
    /// How often the worker has been polled.
    pub polls: u64,
}

impl Protocol {
    /// # Safety
    /// Each address is some worker's.
    pub unsafe fn new(
        worker: Worker,
        rank: Rank,
        addresses: Vec<Box<[u8]>>,
        unexpected_limit: usize,
        link_timeout: Duration,
    ) -> Self {
        let inbox = Inbox::new(addresses.len(), unexpected_limit);
        let mut protocol = Self {
            worker,
            inbox,
            links: HashMap::default(),
            pool: BufferPool::default(),
            rank,
            addresses,
            link_timeout,
            polls: 0,
        };
        protocol.load_routes();
        protocol
    }

    /// UCX 1.22 reads the routing table once, for its first endpoint. If an interface is down just then, it never has a
    /// route there, and crashes when a peer connects. So the first endpoint is made at set-up, to this rank itself.
    fn load_routes(&mut self) {
        // SAFETY: the caller of `new` vouched for the addresses.
        if let Some(endpoint) = unsafe { self.worker.connect(&self.addresses[self.rank as usize]) } {
            self.wait_while_closing(vec![self.worker.flush(&endpoint)]);
            self.wait_while_closing(vec![self.worker.disconnect(endpoint)]);
        }
    }

    /// Says whether anything happened.
    pub fn poll(&mut self) -> bool {
        self.polls += 1;
        (0..MAX_TURNS).take_while(|_| self.inbox.poll(&self.worker)).count() > 0
    }

    /// A chunk that UCX has not finished with is in flight, so that its call goes on making progress.
    pub fn send(&mut self, to: Rank, header: &Header, data: &[u8]) -> Result<Sent, Fault> {
        let from = self.rank;
        let acknowledged = self.inbox.peer(to).acknowledged;
        let (link, worker, pool) = self.link(to);
        let is_window_full = link.sent.saturating_sub(acknowledged) >= WINDOW;
        if link.is_connecting() || is_window_full && link.endpoint().is_some() {
            return Ok(Sent::NotYet);
        }
        link.post(worker, pool, Envelope { from, position: link.sent, chunk: Some(*header) }, data)?;
        link.sent += window_bytes(data.len());
        Ok(if self.has_sent(to, header.tag)? { Sent::Done } else { Sent::InFlight })
    }

    pub fn has_sent(&mut self, to: Rank, tag: Tag) -> Result<bool, Fault> {
        let (link, worker, pool) = self.link(to);
        link.reap(worker, pool);
        link.has_sent(tag)
    }

    pub fn receive(&mut self, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        match self.inbox.unexpected.oldest(from, tag) {
            None => self.wait_for(from).map(|()| None),
            message => Ok(message),
        }
    }

    /// Lets a peer send more, or says why it will not. It connects too, which the acknowledgements need.
    fn wait_for(&mut self, peer: Rank) -> Result<(), Fault> {
        let from = self.rank;
        let state = self.inbox.peer(peer);
        if let Some(fault) = state.fault {
            return Err(fault);
        }
        let position = state.received;
        let (link, worker, pool) = self.link(peer);
        if position - link.acknowledged >= WINDOW / 2 && link.endpoint().is_some() {
            link.reap(worker, pool);
            link.post(worker, pool, Envelope { from, position, chunk: None }, &[])?;
            link.acknowledged = position;
        }
        if link.is_dead() { Err(Fault::Lost(peer)) } else { Ok(()) }
    }

    fn link(&mut self, peer: Rank) -> (&mut Link, &Worker, &mut BufferPool) {
        let link = self.links.entry(peer).or_insert_with(|| Link::new(peer, self.link_timeout));
        // SAFETY: the caller of `new` vouched for the addresses.
        unsafe { link.connect(&mut self.worker, &self.addresses[peer as usize]) };
        (link, &self.worker, &mut self.pool)
    }

    fn wait_while_closing(&mut self, mut requests: Vec<Request>) {
        let started = Instant::now();
        while !requests.is_empty() && started.elapsed() < CLOSE_TIMEOUT {
            if !self.poll() {
                std::thread::yield_now();
            }
            requests.retain_mut(|request| !self.worker.test(request));
        }
    }
}

impl Drop for Protocol {
    fn drop(&mut self) {
        let endpoints = self.links.values().filter_map(Link::endpoint);
        let flushes = endpoints.map(|endpoint| self.worker.flush(endpoint)).collect();
        self.wait_while_closing(flushes);
        let closes = self.links.values_mut().filter_map(|link| link.close(&self.worker)).collect();
        self.wait_while_closing(closes);
    }
}
