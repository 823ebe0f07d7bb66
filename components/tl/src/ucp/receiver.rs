//! How a worker hands over the active messages that arrive while it is polled.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::request::Request;

/// Takes the messages that a worker delivers.
pub(super) trait Receiver {
    /// A payload that is not taken is dropped.
    fn accept(&mut self, head: &[u8], payload: Payload);

    /// Learns that accepting a message has panicked, so that the message may be lost.
    fn note_loss(&mut self, head: &[u8]);

    /// For UCX's callback, where a panic would abort the process.
    fn accept_without_unwinding(&mut self, head: &[u8], payload: Payload) {
        if catch_unwind(AssertUnwindSafe(|| self.accept(head, payload))).is_err() {
            self.note_loss(head);
        }
    }
}

pub(super) enum Payload<'a> {
    Eager(&'a [u8]),
    /// Still in the sender's memory. `fetch` starts to bring it here.
    Rendezvous {
        len: usize,
        fetch: &'a mut dyn FnMut(*mut [u8]) -> Request,
    },
}

impl Payload<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Eager(bytes) => bytes.len(),
            Self::Rendezvous { len, .. } => *len,
        }
    }

    /// # Safety
    /// `into` is left alone until the request has ended or the worker is gone.
    pub unsafe fn take(self, into: &mut [u8]) -> Request {
        match self {
            Self::Eager(bytes) => {
                into.copy_from_slice(bytes);
                Request::Succeeded
            }
            Self::Rendezvous { fetch, .. } => fetch(into),
        }
    }
}
