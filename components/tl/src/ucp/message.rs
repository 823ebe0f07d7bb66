//! Messages on their way into or out of a worker.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::ffi::{UCS_ERR_LAST, UCS_INPROGRESS, UCS_OK, ucs_status_ptr_t};
use super::worker::Worker;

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
    Here(&'a [u8]),
    /// Still in the sender's memory, for UCX's rendezvous protocol to fetch.
    Offered {
        worker: &'a Worker,
        offer: *mut c_void,
        len: usize,
        is_fetched: &'a mut bool,
    },
}

impl Payload<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Here(bytes) => bytes.len(),
            Self::Offered { len, .. } => *len,
        }
    }

    /// # Safety
    /// `into` is left alone until the request has ended or the worker is gone.
    pub unsafe fn take(self, into: &mut [u8]) -> Request {
        match self {
            Self::Here(bytes) => {
                into.copy_from_slice(bytes);
                Request::Succeeded
            }
            Self::Offered { worker, offer, is_fetched, .. } => {
                *is_fetched = true;
                // SAFETY: a payload exists only during its delivery, and the caller vouches for the memory.
                unsafe { worker.fetch(offer, into) }
            }
        }
    }
}

/// An operation of a worker. One that is dropped while it runs is freed with the worker.
#[derive(PartialEq)]
pub(super) enum Request {
    Running(*mut c_void),
    Succeeded,
    Failed,
}

// SAFETY: the handle is only ever used through the worker.
unsafe impl Send for Request {}

impl Request {
    /// UCX answers with null, a small negative status or a handle.
    pub fn new(answer: ucs_status_ptr_t) -> Self {
        match answer.addr() as isize {
            0 => Self::Succeeded,
            status if (isize::from(UCS_ERR_LAST)..0).contains(&status) => Self::Failed,
            _ => Self::Running(answer),
        }
    }

    /// Brings it up to date. `worker` is the one that it came from.
    pub fn has_ended(&mut self, worker: &Worker) -> bool {
        let Self::Running(handle) = *self else { return true };
        // SAFETY: the handle is the worker's, and is forgotten once it has been freed.
        unsafe {
            *self = match (worker.call().ucp_request_check_status)(handle) {
                UCS_INPROGRESS => return false,
                UCS_OK => Self::Succeeded,
                _ => Self::Failed,
            };
            (worker.call().ucp_request_free)(handle);
        }
        true
    }
}
