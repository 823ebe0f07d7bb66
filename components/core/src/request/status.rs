//! What a request's handle points at.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use crate::point_to_point::Receipt;

// The values of `ucc_status_t`. Every error is negative.
pub(super) const DONE: i32 = 0;
pub(super) const RUNNING: i32 = 1;
pub(super) const READY: i32 = 2;

/// Where a request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It has not been posted.
    Ready,
    /// It has been posted, and its buffers are in use.
    Running,
    /// Its latest post is complete.
    Done,
    /// Its latest post has failed, and its buffers are free.
    Failed,
}

/// Who has a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Caller,
    /// The caller, whose release gives it to a [`KeptRequest`](crate::KeptRequest).
    CallerForKeeper,
    Keeper,
}

/// Who has a request, and the number of the latest claim to keep it.
#[derive(Clone, Copy)]
pub(crate) struct Custody {
    pub claim: u64,
    pub holder: Holder,
}

/// C programs hold only a pointer to this, and read the code at offset zero. So it also leads to the rest of the
/// request: `owner` holds the pool, and `index` is the place in it.
#[repr(C)]
pub(crate) struct RequestStatus<Owner> {
    code: AtomicI32,
    pub index: usize,
    pub owner: Arc<Owner>,
    /// The [`Receipt`] of a receive. It is here so that it can be read without the lock, and after the context has closed.
    receipt: [AtomicUsize; 2],
    /// A [`Custody`], with the holder in the lowest two bits.
    custody: AtomicU64,
}

impl<Owner> RequestStatus<Owner> {
    pub(super) fn new(owner: Arc<Owner>, index: usize) -> Self {
        Self { code: AtomicI32::new(READY), index, owner, receipt: Default::default(), custody: AtomicU64::new(0) }
    }

    #[inline]
    pub fn get(&self) -> Status {
        match self.code.load(Acquire) {
            DONE => Status::Done,
            RUNNING => Status::Running,
            READY => Status::Ready,
            _ => Status::Failed,
        }
    }

    #[inline]
    pub(super) fn set(&self, code: i32) {
        self.code.store(code, Release);
    }

    /// For a receive that is done.
    #[inline]
    pub fn receipt(&self) -> Receipt {
        Receipt { from: self.receipt[0].load(Relaxed), bytes: self.receipt[1].load(Relaxed) }
    }

    /// It comes before the code, which publishes it.
    #[inline]
    pub(super) fn set_receipt(&self, Receipt { from, bytes }: Receipt) {
        self.receipt[0].store(from, Relaxed);
        self.receipt[1].store(bytes, Relaxed);
    }

    #[inline(always)]
    pub fn custody(&self) -> Custody {
        let word = self.custody.load(Relaxed);
        let holder = match word % 4 {
            0 => Holder::Caller,
            1 => Holder::CallerForKeeper,
            _ => Holder::Keeper,
        };
        Custody { claim: word / 4, holder }
    }

    #[inline(always)]
    pub fn set_custody(&self, Custody { claim, holder }: Custody) {
        self.custody.store(claim * 4 + holder as u64, Relaxed);
    }

    /// What coll-trace shows as `req`.
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}
