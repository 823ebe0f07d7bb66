//! A communicator's latest small blocking calls. Working out a call's request costs as much as running it, and most
//! programs make the same few calls again and again.

use std::cell::UnsafeCell;
use std::num::NonZeroUsize;

use allhands_core::RepeatedCall;

/// The arguments that are not arrays, as far as a repetition must have the same. The first word stands for the function.
pub struct Key {
    words: [usize; 6],
    len: usize,
}

impl Key {
    #[inline(always)]
    pub fn new<const LEN: usize>(words: [usize; LEN]) -> Self {
        let mut all = [0; 6];
        all[..LEN].copy_from_slice(&words);
        Self { words: all, len: LEN }
    }

    #[inline(always)]
    pub fn matches(&self, kept: &Self) -> bool {
        self.words[..self.len].iter().zip(&kept.words).all(|(wanted, kept)| wanted == kept)
    }
}

pub struct RecentCall {
    pub key: Key,
    pub call: RepeatedCall,
    pub buffers: KeptBuffers,
    /// What the summary counts.
    pub bytes: usize,
    /// That of the latest call, if it alone tells the site.
    pub return_address: Option<NonZeroUsize>,
}

#[repr(u8)]
pub enum KeptBuffers {
    /// Any input and output with these lengths will do. The request has those at these addresses.
    Contiguous { lens: [usize; 2], addresses: [usize; 2] },
    /// The same memory: each block's count and displacement, and the serial of its datatype.
    Typed(Vec<[usize; 3]>),
}

#[derive(Default)]
pub struct RecentCalls(UnsafeCell<Calls>);

type Calls = allhands_core::RecentCalls<RecentCall>;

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
