//! The arithmetic of flow control between one sender and one receiver.
//!
//! Both count the [`cost`] of all eager messages so far. The sender may start another while its count is below the
//! limit that it was granted, so the receiver holds at most a window and one message. The receiver knows both numbers,
//! and so can tell without being told when the sender has stalled: only then does it request small messages too.

use allhands_schedule::MAX_MESSAGE_BYTES;

/// What the bookkeeping of one message takes at its receiver, so that empty ones count too.
const OVERHEAD: u64 = 256;
/// More would not make a stream faster, and only lets a sender fill its receiver's memory.
const MAX_WINDOW: u64 = 4 << 20;

/// The memory that a message takes while it waits for its receive. Buffers come in powers of two.
#[inline]
pub(crate) fn cost(len: usize) -> u64 {
    len.next_power_of_two() as u64 + OVERHEAD
}

/// One sender's part of a receiver's budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    window: u64,
    /// The cost of the largest message that may go eagerly.
    largest: u64,
}

impl Share {
    /// An equal part of `budget` bytes for each of `senders`. With nothing, every message is requested.
    pub fn of(budget: usize, senders: usize) -> Self {
        let bytes = (budget / senders.max(1)) as u64;
        let largest = cost(MAX_MESSAGE_BYTES).min(bytes / 2);
        Self { window: MAX_WINDOW.min(bytes - largest), largest }
    }

    /// Whether a message of this cost can ever go eagerly.
    #[inline]
    pub(crate) fn holds(self, cost: u64) -> bool {
        cost <= self.largest
    }
}

/// The sender's side.
pub(crate) struct Outflow {
    pub sent: u64,
    limit: u64,
}

impl Outflow {
    pub fn new(share: Share) -> Self {
        Self { sent: 0, limit: share.window }
    }

    #[inline]
    pub fn has_credit(&self) -> bool {
        self.sent < self.limit
    }

    /// Credits may overtake each other.
    pub fn raise_limit(&mut self, limit: u64) {
        self.limit = self.limit.max(limit);
    }
}

/// The receiver's side.
pub(crate) struct Inflow {
    pub arrived: u64,
    /// What receives have taken, or what has been dropped.
    taken: u64,
    limit: u64,
}

impl Inflow {
    pub fn new(share: Share) -> Self {
        Self { arrived: 0, taken: 0, limit: share.window }
    }

    /// Whether the sender has used its credit up, and none of its eager messages is on the way.
    #[inline]
    pub fn has_stalled(&self) -> bool {
        self.arrived >= self.limit
    }

    /// Whether a message of this cost could arrive and be taken without a stall, and with no credit due.
    #[inline]
    pub fn is_far_from_limit(&self, cost: u64, share: Share) -> bool {
        self.arrived + cost + share.window / 2 < self.limit
    }

    /// Counts such a message.
    #[inline]
    pub fn arrive_and_take(&mut self, cost: u64) {
        self.arrived += cost;
        self.taken += cost;
    }

    /// Gives the new limit, if it is time to send one.
    #[inline]
    pub fn take(&mut self, cost: u64, share: Share) -> Option<u64> {
        self.taken += cost;
        let is_due = self.taken + share.window / 2 >= self.limit;
        is_due.then(|| {
            self.limit = self.taken + share.window;
            self.limit
        })
    }
}
