//! What this rank sends to one peer.
//!
//! The protocol calls [`Link::connect`] until the link is no longer connecting, then [`Link::post`] for each message,
//! and [`Link::reap`] to learn which have gone. A link that fails after it has connected stays failed.
//!
//! UCX cannot take a send back, short of closing the endpoint that other calls need. So it only ever gets copies,
//! and a call can be cancelled at any time. The copies are pooled, so UCX registers their memory once.

use std::collections::VecDeque;
use std::time::Duration;

use allhands_schedule::{Fault, Rank, Tag};

use super::connecting::{Connecting, Outcome};
use super::envelope::{ENVELOPE_BYTES, Envelope};
use super::request::Request;
use super::worker::{Endpoint, Worker};
use crate::buffer::BufferPool;
use crate::os::coarse_clock;

/// How long a peer's last data gets to arrive after the endpoint has failed, as it does when the peer closes.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);

enum State {
    Connecting(Connecting),
    Connected(Endpoint),
    /// No attempt to connect succeeded in time, or the link has been closed.
    Unreachable,
}

struct PendingSend {
    /// An acknowledgement has none.
    tag: Option<Tag>,
    request: Request,
    head: Vec<u8>,
    payload: Vec<u8>,
}

/// It must outlive the worker, which may be reading its copies.
pub(super) struct Link {
    peer: Rank,
    state: State,
    /// The position of the next chunk.
    pub sent: u64,
    /// The position in the latest acknowledgement to the peer.
    pub acknowledged: u64,
    pending: VecDeque<PendingSend>,
    failed_at: Option<Duration>,
}

impl Link {
    pub fn new(peer: Rank, connect_timeout: Duration) -> Self {
        let state = State::Connecting(Connecting::new(connect_timeout));
        Self { peer, state, sent: 0, acknowledged: 0, pending: VecDeque::new(), failed_at: None }
    }

    /// Goes on connecting, unless that is over.
    ///
    /// # Safety
    /// `address` is some worker's.
    pub unsafe fn connect(&mut self, worker: &mut Worker, address: &[u8]) {
        let State::Connecting(connecting) = &mut self.state else { return };
        // SAFETY: as the caller promises.
        match unsafe { connecting.advance(worker, address) } {
            Outcome::Pending => {}
            Outcome::Connected(endpoint) => self.state = State::Connected(endpoint),
            Outcome::TimedOut => self.state = State::Unreachable,
        }
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.state, State::Connecting(_))
    }

    /// The endpoint, if it is connected and has not failed.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        match &self.state {
            State::Connected(endpoint) if !endpoint.has_failed() => Some(endpoint),
            _ => None,
        }
    }

    /// Whether it failed so long ago that nothing more will come from the peer.
    pub fn is_dead(&mut self) -> bool {
        if self.is_connecting() || self.endpoint().is_some() {
            return false;
        }
        let now = coarse_clock();
        now - *self.failed_at.get_or_insert(now) >= DRAIN_TIMEOUT
    }

    pub fn post(
        &mut self,
        worker: &Worker,
        pool: &mut BufferPool,
        envelope: Envelope,
        data: &[u8],
    ) -> Result<(), Fault> {
        let endpoint = self.endpoint().ok_or(Fault::Lost(self.peer))?;
        let mut head = pool.take(ENVELOPE_BYTES)?;
        head[..ENVELOPE_BYTES].copy_from_slice(&envelope.encode());
        let mut payload = pool.take(data.len())?;
        payload[..data.len()].copy_from_slice(data);
        // SAFETY: the memory stays in `pending` until the request has ended.
        let request = unsafe { worker.send(endpoint, &head[..ENVELOPE_BYTES], &payload[..data.len()]) };
        self.pending.push_back(PendingSend { tag: envelope.chunk.map(|header| header.tag), request, head, payload });
        Ok(())
    }

    /// Takes back the memory of the oldest sends that have ended. A failed chunk stays, and fails all after it.
    pub fn reap(&mut self, worker: &Worker, pool: &mut BufferPool) {
        while let Some(send) = self.pending.front_mut()
            && worker.test(&mut send.request)
            && (send.request == Request::Succeeded || send.tag.is_none())
        {
            pool.give(std::mem::take(&mut send.head));
            pool.give(std::mem::take(&mut send.payload));
            self.pending.pop_front();
        }
    }

    /// Whether UCX had finished with all chunks of a stream at the latest [`reap`](Self::reap).
    pub fn has_sent(&mut self, tag: Tag) -> Result<bool, Fault> {
        if self.pending.iter().rev().all(|send| send.tag != Some(tag)) {
            return Ok(true);
        }
        let is_lost = self.pending[0].request == Request::Failed || self.is_dead();
        if is_lost { Err(Fault::Lost(self.peer)) } else { Ok(false) }
    }

    /// Starts to close the endpoint, if there is one.
    pub fn close(&mut self, worker: &Worker) -> Option<Request> {
        let endpoint = match std::mem::replace(&mut self.state, State::Unreachable) {
            State::Connecting(connecting) => connecting.into_endpoint(worker)?,
            State::Connected(endpoint) => endpoint,
            State::Unreachable => return None,
        };
        Some(worker.disconnect(endpoint))
    }
}
