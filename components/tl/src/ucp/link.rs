//! What this rank sends to one peer.
//!
//! UCX cannot take a send back, short of closing the endpoint that other calls need. So it only ever gets copies,
//! and a call can be given up at any time. The copies are pooled, so UCX registers their memory once.

use std::collections::VecDeque;
use std::time::Duration;

use allhands_schedule::{Fault, Rank, Tag};

use super::envelope::{ENVELOPE_BYTES, Envelope};
use super::message::Request;
use super::worker::{Endpoint, Worker};
use crate::buffer::BufferPool;
use crate::os::coarse_clock;

/// How long a peer's last data gets to arrive after the way to it has failed, as it does when the peer closes.
const LAST_WORDS: Duration = Duration::from_millis(300);

struct Departure {
    tag: Option<Tag>,
    request: Request,
    memory: [Vec<u8>; 2],
}

/// It must outlive the worker, which may be reading its copies.
pub(super) struct Link {
    peer: Rank,
    /// `None` if UCX knows no way to the peer.
    pub endpoint: Option<Endpoint>,
    /// The position of the next chunk.
    pub sent: u64,
    /// The position in the latest receipt to the peer.
    pub acknowledged: u64,
    departures: VecDeque<Departure>,
    failed_at: Option<Duration>,
}

impl Link {
    pub fn new(peer: Rank, endpoint: Option<Endpoint>) -> Self {
        Self { peer, endpoint, sent: 0, acknowledged: 0, departures: VecDeque::new(), failed_at: None }
    }

    pub fn has_failed(&self) -> bool {
        self.endpoint.as_ref().is_none_or(Endpoint::has_failed)
    }

    /// Whether it failed so long ago that nothing more will come from the peer.
    pub fn is_dead(&mut self) -> bool {
        self.has_failed()
            && self.failed_at.get_or_insert_with(coarse_clock).saturating_add(LAST_WORDS) <= coarse_clock()
    }

    pub fn post(
        &mut self,
        worker: &Worker,
        pool: &mut BufferPool,
        envelope: Envelope,
        data: &[u8],
    ) -> Result<(), Fault> {
        let endpoint =
            self.endpoint.as_ref().filter(|endpoint| !endpoint.has_failed()).ok_or(Fault::Lost(self.peer))?;
        let mut memory = [pool.take(ENVELOPE_BYTES)?, pool.take(data.len())?];
        memory[0][..ENVELOPE_BYTES].copy_from_slice(&envelope.encode());
        memory[1][..data.len()].copy_from_slice(data);
        // SAFETY: the memory stays in `departures` until the request has ended.
        let request = unsafe { worker.send(endpoint, &memory[0][..ENVELOPE_BYTES], &memory[1][..data.len()]) };
        self.departures.push_back(Departure { tag: envelope.chunk.map(|header| header.tag), request, memory });
        Ok(())
    }

    /// Takes back the memory of the oldest sends that have ended. A failed chunk stays, and fails all after it.
    pub fn reap(&mut self, worker: &Worker, pool: &mut BufferPool) {
        while let Some(Departure { tag, request, memory }) = self.departures.front_mut()
            && request.has_ended(worker)
            && (*request == Request::Succeeded || tag.is_none())
        {
            memory.iter_mut().for_each(|buffer| pool.give(std::mem::take(buffer)));
            self.departures.pop_front();
        }
    }

    /// Whether UCX had finished with all chunks of a stream at the latest [`reap`](Self::reap).
    pub fn has_sent(&mut self, tag: Tag) -> Result<bool, Fault> {
        if self.departures.iter().rev().all(|departure| departure.tag != Some(tag)) {
            return Ok(true);
        }
        let is_lost = self.departures[0].request == Request::Failed || self.is_dead();
        if is_lost { Err(Fault::Lost(self.peer)) } else { Ok(false) }
    }
}
