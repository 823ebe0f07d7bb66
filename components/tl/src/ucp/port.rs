//! A worker with its links and its inbox.
//!
//! A worker takes in whatever any peer sends, so a fast peer could run ahead without limit. A sender therefore stays
//! within a [`WINDOW`] of the latest receipt, and a receiver gives receipts only while it waits for that sender.

use std::time::{Duration, Instant};

use allhands_schedule::{Fault, Header, Message, Rank, Sent, Tag};
use foldhash::HashMap;

use super::envelope::{Envelope, weight};
use super::inbox::Inbox;
use super::link::Link;
use super::message::Request;
use super::worker::Worker;
use crate::buffer::BufferPool;

const WINDOW: u64 = 8 << 20;
/// The most turns that the worker gets in a row.
const TURNS: usize = 16;
/// The longest that each of the two steps of closing may take.
const CLOSING: Duration = Duration::from_secs(1);

pub(super) struct Port {
    /// First, so that it is dropped before the memory that it may still use.
    worker: Worker,
    pub inbox: Inbox,
    links: HashMap<Rank, Link>,
    pool: BufferPool,
    rank: Rank,
    addresses: Vec<Box<[u8]>>,
    /// How often the worker has been polled.
    pub polls: u64,
}

impl Port {
    /// # Safety
    /// Each address is some worker's.
    pub unsafe fn new(worker: Worker, rank: Rank, addresses: Vec<Box<[u8]>>, unexpected_limit: usize) -> Self {
        let inbox = Inbox::new(addresses.len(), unexpected_limit);
        Self { worker, inbox, links: HashMap::default(), pool: BufferPool::default(), rank, addresses, polls: 0 }
    }

    /// Says whether anything happened.
    pub fn poll(&mut self) -> bool {
        self.polls += 1;
        (0..TURNS).take_while(|_| self.inbox.poll(&self.worker)).count() > 0
    }

    /// A chunk that UCX has not finished with counts as lent, so that its call goes on making progress.
    pub fn send(&mut self, to: Rank, header: &Header, data: &[u8]) -> Result<Sent, Fault> {
        let (from, receipt) = (self.rank, self.inbox.source(to).receipt);
        let (link, worker, pool) = self.link(to);
        if link.sent.saturating_sub(receipt) >= WINDOW && !link.has_failed() {
            return Ok(Sent::NotYet);
        }
        link.post(worker, pool, Envelope { from, position: link.sent, chunk: Some(*header) }, data)?;
        link.sent += weight(data.len());
        Ok(if self.has_sent(to, header.tag)? { Sent::Done } else { Sent::Lent })
    }

    pub fn has_sent(&mut self, to: Rank, tag: Tag) -> Result<bool, Fault> {
        let (link, worker, pool) = self.link(to);
        link.reap(worker, pool);
        link.has_sent(tag)
    }

    pub fn receive(&mut self, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        match self.inbox.parked.oldest(from, tag) {
            None => self.wait_for(from).map(|()| None),
            message => Ok(message),
        }
    }

    /// Lets a peer send more, or says why it will not. It connects too, so that UCX watches the way between the two.
    fn wait_for(&mut self, peer: Rank) -> Result<(), Fault> {
        let (from, source) = (self.rank, self.inbox.source(peer));
        let position = source.fault.map_or(Ok(source.received), Err)?;
        let (link, worker, pool) = self.link(peer);
        if position - link.acknowledged >= WINDOW / 2 && !link.has_failed() {
            link.reap(worker, pool);
            link.post(worker, pool, Envelope { from, position, chunk: None }, &[])?;
            link.acknowledged = position;
        }
        if link.is_dead() { Err(Fault::Lost(peer)) } else { Ok(()) }
    }

    fn link(&mut self, peer: Rank) -> (&mut Link, &Worker, &mut BufferPool) {
        // SAFETY: the maker of the port vouched for the addresses.
        let connect = || Link::new(peer, unsafe { self.worker.connect(&self.addresses[peer as usize]) });
        (self.links.entry(peer).or_insert_with(connect), &self.worker, &mut self.pool)
    }

    fn await_briefly(&mut self, mut requests: Vec<Request>) {
        let started = Instant::now();
        while !requests.is_empty() && started.elapsed() < CLOSING {
            if !self.poll() {
                std::thread::yield_now();
            }
            requests.retain_mut(|request| !request.has_ended(&self.worker));
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        let endpoints: Vec<_> = self.links.values_mut().filter_map(|link| link.endpoint.take()).collect();
        let working = endpoints.iter().filter(|endpoint| !endpoint.has_failed());
        self.await_briefly(working.map(|endpoint| self.worker.flush(endpoint)).collect());
        self.await_briefly(endpoints.into_iter().map(|endpoint| self.worker.disconnect(endpoint)).collect());
    }
}
