//! The words in pinned memory through which a route's work on the GPU and the host tell each other how things stand.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::enqueue::has_reached;
use crate::error::Result;
use crate::memory::Pinned;
use crate::{Context, Enqueuer};

/// The most ranks that can share windows.
pub const MAX_MEMBERS: usize = 16;

// The places of the fields of `Status` in `kernels/windows.cu`, and of one more.
const ABORT: usize = 0;
const FAULT: usize = 1;
const FAULTY_CALL: usize = 2;
const FINISHED: usize = 3;
const HAS_MOVED: usize = 4;
const AWAITED: usize = 5;
const AWAITS_ALL: usize = AWAITED + MAX_MEMBERS;

/// Numbers the calls on a route that are not captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u32);

impl Ticket {
    /// It is just before a wrap, so that every job tests that.
    pub const FIRST: Self = Self(u32::MAX - 63);

    /// The one after it.
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// The one before it.
    pub fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }

    /// Whether it is `other` or a later one.
    pub fn has_reached(self, other: Self) -> bool {
        has_reached(self.0, other.0)
    }
}

/// Why a kernel has stopped by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelFault {
    /// Another kernel was using the windows.
    Overlap,
    /// This member has made another call.
    Mismatch(usize),
}

/// Reading it calls no CUDA function, so it is safe on any thread at any time.
pub struct Status(Pinned);

impl Status {
    /// For a route on which nothing has run.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let status = Self(Pinned::new(context, (AWAITS_ALL + 1) * size_of::<AtomicU32>())?);
        for index in 0..=AWAITS_ALL {
            status.0.word(index).store(if index == FINISHED { Ticket::FIRST.previous().0 } else { 0 }, Release);
        }
        Ok(status)
    }

    /// Whether the GPU is done with a call, with or without success.
    pub fn has_finished(&self, ticket: Ticket) -> bool {
        Ticket(self.0.word(FINISHED).load(Acquire)).has_reached(ticket)
    }

    /// What has stopped a kernel, unless that was an abort, and the label of its call.
    pub fn fault(&self) -> Option<(KernelFault, u32)> {
        let fault = match self.0.word(FAULT).load(Acquire) {
            0 => return None,
            1 => KernelFault::Overlap,
            code => KernelFault::Mismatch(code as usize - 2),
        };
        Some((fault, self.0.word(FAULTY_CALL).load(Relaxed)))
    }

    /// Whether the results of calls can no longer be trusted.
    pub fn has_failed(&self) -> bool {
        self.fault().is_some() || self.0.word(ABORT).load(Acquire) != 0
    }

    /// Ends the kernels' waits, now and later.
    pub fn abort(&self) {
        self.0.word(ABORT).store(1, Release);
    }

    /// Whether any wait has ended since the last question.
    pub fn take_has_moved(&self) -> bool {
        self.0.word(HAS_MOVED).load(Relaxed) != 0 && self.0.word(HAS_MOVED).swap(0, Relaxed) != 0
    }

    /// The label of the call that waits for a member's window.
    pub fn call_awaiting(&self, member: usize) -> Option<u32> {
        Some(self.0.word(AWAITED + member).load(Relaxed)).filter(|label| *label != 0)
    }

    /// The label of the call that is within [`around`](Self::around).
    pub fn call_awaiting_all(&self) -> Option<u32> {
        Some(self.0.word(AWAITS_ALL).load(Relaxed)).filter(|label| *label != 0)
    }

    /// Shows the work that `enqueue` adds as waiting for all members, since that cannot say more.
    pub fn around(&self, stream: &Enqueuer, label: u32, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        stream.write(self.0.word(AWAITS_ALL), label)?;
        enqueue()?;
        stream.write(self.0.word(AWAITS_ALL), 0)?;
        stream.write(self.0.word(HAS_MOVED), 1)
    }

    /// Ends a call at this point of the stream.
    pub fn finish(&self, stream: &Enqueuer, ticket: Ticket) -> Result<()> {
        stream.write(self.0.word(FINISHED), ticket.0)
    }

    /// Makes the stream's later work follow a call on another.
    pub fn follow(&self, stream: &Enqueuer, ticket: Ticket) -> Result<()> {
        stream.wait_until(self.0.word(FINISHED), ticket.0)
    }

    pub(crate) fn address(&self) -> usize {
        self.0.address
    }
}
