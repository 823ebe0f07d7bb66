//! This rank's endpoint to one peer.
//!
//! [`Connection::connect`] is called whenever the peer is needed, until it is no longer connecting. A connection that
//! fails after that stays failed: messages may have been lost with it.

use std::time::Duration;

use super::connecting::{Connecting, Outcome};
use super::request::Request;
use super::worker::{Endpoint, Worker};
use crate::os::coarse_clock;

/// How long a peer's last data gets to arrive after the endpoint has failed, as it does when the peer closes.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);

enum State {
    Connecting(Connecting),
    Connected(Endpoint),
    /// No attempt to connect succeeded in time, or it has been closed.
    Unreachable,
}

pub(super) struct Connection {
    state: State,
    failed_at: Option<Duration>,
    /// Begun as the rank closes.
    flush: Option<Request>,
}

impl Connection {
    pub fn new(timeout: Duration) -> Self {
        Self { state: State::Connecting(Connecting::new(timeout)), failed_at: None, flush: None }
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

    /// Whether all that was sent before the first such call has arrived, or never will.
    pub fn is_flushed(&mut self, worker: &Worker) -> bool {
        let Some(endpoint) = self.endpoint() else { return true };
        let flush = match self.flush {
            Some(ref mut flush) => flush,
            None => self.flush.insert(worker.flush(endpoint)),
        };
        worker.test(flush)
    }

    /// Starts to close the endpoint, if there is one. That ends all transfers on it.
    pub fn close(&mut self, worker: &Worker) -> Option<Request> {
        if let Some(flush) = self.flush.take() {
            worker.free(flush);
        }
        let endpoint = match std::mem::replace(&mut self.state, State::Unreachable) {
            State::Connecting(connecting) => connecting.into_endpoint(worker)?,
            State::Connected(endpoint) => endpoint,
            State::Unreachable => return None,
        };
        Some(worker.disconnect(endpoint))
    }
}
