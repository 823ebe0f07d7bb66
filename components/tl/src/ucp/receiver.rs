//! How a worker hands over the active messages that arrive while it is polled.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Takes the messages that a worker delivers.
pub(super) trait Receiver {
    /// Says whether it keeps the descriptor.
    fn accept(&mut self, head: &[u8], arrival: Arrival) -> bool;

    /// Learns that accepting a message has panicked, so that the message may be lost.
    fn note_loss(&mut self, head: &[u8]);

    /// For UCX's callback, where a panic would abort the process.
    fn accept_without_unwinding(&mut self, head: &[u8], arrival: Arrival) -> bool {
        catch_unwind(AssertUnwindSafe(|| self.accept(head, arrival))).unwrap_or_else(|_| {
            self.note_loss(head);
            false
        })
    }
}

pub(super) enum Arrival<'a> {
    /// The data is here. With a descriptor it can be kept where it is.
    Eager(&'a [u8], Option<Descriptor>),
    /// This many bytes are still in the sender's memory.
    Rendezvous(usize, Descriptor),
}

/// A message that UCX keeps until it is fetched or released. That of an eager one is the address of its data.
pub(super) struct Descriptor(pub *mut c_void);

// SAFETY: it is only ever used through the worker, or read while the worker keeps it.
unsafe impl Send for Descriptor {}
