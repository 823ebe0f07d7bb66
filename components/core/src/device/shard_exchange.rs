//! The middle round of a plain post's hierarchy: this rank's host sums its shard along its [`Rail`].
//!
//! Fragments go through a ring of pinned memory, so their copies overlap the network's work on the others. Without that
//! memory the same plans run on the cache of pages, and give the same bits.

use std::collections::VecDeque;
use std::ops::Range;

use allhands_cuda::{Copies, Error, HostCopy};
use allhands_schedule::{Executor, PointToPoint, Progress, Region};

use super::call_context::CallContext;
use super::error::PostError;
use super::host_steps::HostSteps;
use super::marker::Marker;
use super::rail::{Rail, fragment_len};
use super::staging::through_pages;
use super::state::DeviceState;
use crate::plan::Steps;

const RING_FRAGMENTS: usize = 3;
const LARGEST_FRAGMENT: usize = 8 << 20;

pub(super) struct ShardExchange {
    rail: Rail,
    /// Its addresses on the GPU.
    shard: Range<usize>,
    fragment_len: usize,
    ring: Option<HostCopy>,
    page_copies: Copies,
    /// For each fragment that is on its way to the ring, from the next to be summed on.
    arrivals: VecDeque<Marker>,
    /// How many fragments have been summed.
    summed: usize,
    host: HostSteps,
    /// After all copies so far.
    end: Marker,
}

impl ShardExchange {
    pub fn new(cx: &CallContext, rail: Rail, shard: Range<usize>, ranks_on_node: usize) -> Result<Self, PostError> {
        let fragment_len = fragment_len(cx.prepared.call.shape.bytes, ranks_on_node).min(LARGEST_FRAGMENT);
        Ok(Self {
            ring: cx.state.host_copy(cx.offered()?.worker, shard.len().min(RING_FRAGMENTS * fragment_len))?,
            rail,
            shard,
            fragment_len,
            page_copies: Copies::default(),
            arrivals: VecDeque::new(),
            summed: 0,
            host: HostSteps::default(),
            end: Marker::default(),
        })
    }

    /// Whether the GPU has the whole sum.
    pub fn is_done(&mut self, state: &mut DeviceState) -> Result<bool, Error> {
        Ok(self.fragment(self.summed).is_empty() && self.end.has_passed(state)?)
    }

    /// Says whether it has moved.
    pub fn advance(
        &mut self,
        cx: &mut CallContext,
        steps: &mut Steps,
        host: &mut impl Executor<Transport: PointToPoint>,
    ) -> Result<bool, PostError> {
        if self.host.is_empty() && !self.begin_fragment(cx)? {
            return Ok(false);
        }
        let progress = match self.ring {
            Some(_) => self.host.advance(steps, host)?,
            None => through_pages(cx.state, cx.offered()?, &mut self.page_copies, false, host, |staged| {
                self.host.advance(steps, staged)
            })?,
        };
        if self.host.is_empty() {
            self.end_fragment(cx)?;
        }
        Ok(progress != Progress::Blocked)
    }

    /// Says whether there is a next fragment, and the host can have it.
    fn begin_fragment(&mut self, cx: &mut CallContext) -> Result<bool, PostError> {
        self.fill_ring(cx)?;
        let fragment = self.fragment(self.summed);
        if fragment.is_empty() || !self.arrivals.front_mut().map_or(Ok(true), |arrival| arrival.has_passed(cx.state))? {
            return Ok(false);
        }
        let start = self.place_in_ring(self.summed).unwrap_or(fragment.start);
        // SAFETY: it is this post's, and only the staged executor gets an address on the GPU.
        let data = unsafe { Region::new(std::ptr::with_exposed_provenance(start), fragment.len()) };
        let policy = cx.prepared.layout.policy(&cx.state.job);
        self.host.add(self.rail.allreduce(policy, (cx.prepared.call.shape, cx.id), self.summed, data));
        Ok(true)
    }

    fn end_fragment(&mut self, cx: &mut CallContext) -> Result<(), PostError> {
        let placement = cx.offered()?;
        let worker = &mut cx.state.workers[placement.worker];
        let fragment = self.fragment(self.summed);
        match self.place_in_ring(self.summed) {
            // SAFETY: both are this post's, which waits for the worker's stream before it ends.
            Some(place) => unsafe { worker.copy(place, fragment.start, fragment.len()) }?,
            None => worker.write_back(placement.view().owner)?,
        }
        self.end = Marker::new(cx.state, placement.worker)?;
        self.arrivals.pop_front();
        self.summed += 1;
        Ok(())
    }

    fn fill_ring(&mut self, cx: &mut CallContext) -> Result<(), PostError> {
        let worker = cx.offered()?.worker;
        for number in self.summed + self.arrivals.len()..self.summed + RING_FRAGMENTS {
            let fragment = self.fragment(number);
            let Some(place) = self.place_in_ring(number).filter(|_| !fragment.is_empty()) else { break };
            // SAFETY: as for the copy back, which this follows on the stream if that was from the same place.
            unsafe { cx.state.workers[worker].copy(fragment.start, place, fragment.len()) }?;
            self.arrivals.push_back(Marker::new(cx.state, worker)?);
        }
        Ok(())
    }

    /// It is empty past the shard's end.
    fn fragment(&self, number: usize) -> Range<usize> {
        let start_of = |number| self.shard.end.min(self.shard.start + number * self.fragment_len);
        start_of(number)..start_of(number + 1)
    }

    fn place_in_ring(&self, number: usize) -> Option<usize> {
        self.ring.as_ref().map(|ring| ring.address() + number % RING_FRAGMENTS * self.fragment_len)
    }
}
