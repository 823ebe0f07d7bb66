//! A communicator's latest small blocking calls. Working out a call's request costs as much as running it, and most
//! programs make the same few calls again and again.

use std::cell::UnsafeCell;

use allhands_core::Request;

const KEPT_CALLS: usize = 8;

/// The arguments that are not arrays, as far as a repetition must have the same.
pub type Key = [usize; 7];

pub struct RecentCall {
    pub key: Key,
    pub request: Request,
    pub buffers: KeptBuffers,
    /// What the summary counts.
    pub bytes: usize,
}

pub enum KeptBuffers {
    /// Any input and output with these lengths will do.
    Contiguous([usize; 2]),
    /// The same memory: each block's count and displacement, and the serial of its datatype.
    Typed(Vec<[usize; 3]>),
}

#[derive(Default)]
pub struct RecentCalls(UnsafeCell<Calls>);

#[derive(Default)]
pub struct Calls {
    kept: Vec<RecentCall>,
    oldest: usize,
}

// SAFETY: the contents are reached only through `get`.
unsafe impl Sync for RecentCalls {}

impl RecentCalls {
    /// # Safety
    /// The result is used only within one blocking collective on the communicator. The standard allows one at a time.
    #[inline]
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn get(&self) -> &mut Calls {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0.get() }
    }
}

impl Calls {
    #[inline]
    pub fn with_key(&self, key: &Key) -> impl Iterator<Item = &RecentCall> {
        self.kept.iter().filter(move |call| call.key.iter().zip(key).all(|(kept, wanted)| kept == wanted))
    }

    pub fn keep(&mut self, call: RecentCall) {
        if self.kept.len() < KEPT_CALLS {
            return self.kept.push(call);
        }
        self.kept[self.oldest] = call;
        self.oldest = (self.oldest + 1) % KEPT_CALLS;
    }
}
