//! Makes the first connection to a peer, and tries again if the network is down just then.
//!
//! A connection calls [`Connecting::advance`] whenever a call needs the peer, and sends nothing before that has given it an
//! endpoint. So an endpoint that fails here has carried no data, and replacing it can neither lose nor repeat any.

use std::time::Duration;

use super::request::Request;
use super::worker::{Endpoint, Worker};
use crate::os::coarse_clock;

/// UCX logs each attempt that fails, so they are kept apart.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A longer gap between two calls of `advance` means that no call needed the peer. It does not count as waiting.
const IDLE_GAP: Duration = Duration::from_secs(1);

pub(super) enum Outcome {
    Pending,
    Connected(Endpoint),
    TimedOut,
}

pub(super) struct Connecting {
    attempt: Option<Attempt>,
    next_attempt: Duration,
    last_advance: Duration,
    /// How much longer calls may wait before a failed attempt is final.
    time_left: Duration,
}

struct Attempt {
    endpoint: Endpoint,
    /// It succeeds once the peer has answered.
    flush: Request,
}

impl Connecting {
    pub fn new(timeout: Duration) -> Self {
        let now = coarse_clock();
        Self { attempt: None, next_attempt: now, last_advance: now, time_left: timeout }
    }

    /// # Safety
    /// `address` is some worker's.
    pub unsafe fn advance(&mut self, worker: &mut Worker, address: &[u8]) -> Outcome {
        let now = coarse_clock();
        self.time_left = self.time_left.saturating_sub(IDLE_GAP.min(now - self.last_advance));
        self.last_advance = now;

        let mut attempt = match self.attempt.take() {
            Some(attempt) => attempt,
            None if now < self.next_attempt => return Outcome::Pending,
            // SAFETY: as the caller promises.
            None => match unsafe { worker.connect(address) } {
                Some(endpoint) => Attempt { flush: worker.flush(&endpoint), endpoint },
                None => return self.retry_later(now),
            },
        };
        let has_ended = worker.test(&mut attempt.flush);
        if attempt.flush == Request::Failed || attempt.endpoint.has_failed() {
            worker.free(attempt.flush);
            worker.free(worker.disconnect(attempt.endpoint));
            return self.retry_later(now);
        }
        if has_ended {
            return Outcome::Connected(attempt.endpoint);
        }
        self.attempt = Some(attempt);
        Outcome::Pending
    }

    /// Gives up, and leaves the endpoint of a running attempt for the caller to close.
    pub fn into_endpoint(self, worker: &Worker) -> Option<Endpoint> {
        let attempt = self.attempt?;
        worker.free(attempt.flush);
        Some(attempt.endpoint)
    }

    fn retry_later(&mut self, now: Duration) -> Outcome {
        self.next_attempt = now + RETRY_INTERVAL;
        if self.time_left.is_zero() { Outcome::TimedOut } else { Outcome::Pending }
    }
}
