//! Tells the ranks of a node which of them are asleep.
//!
//! Each rank has one word, which is zero while it is awake. Otherwise it names the rank's doorbell and numbers the
//! sleep, so that each peer rings once. A peer reads the word after it has published or freed a slot, but with no fence,
//! which would cost as much as a small call. So it can miss a sleep that begins while its own store is still on the
//! way. A rank therefore goes on polling for a moment after it has set its word, and no sleep is without a timeout.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence, fence};

use super::segment::{Segment, View};
use crate::doorbell::{Doorbell, NAME_BITS};

struct Word {
    shared: View<AtomicU64>,
    /// Its value at the latest look.
    seen: u64,
}

/// The default has no ranks.
#[derive(Default)]
pub(crate) struct SleepWords {
    words: Vec<Word>,
    me: usize,
    sleeps: u16,
}

impl SleepWords {
    pub(super) fn new(segment: &Arc<Segment>) -> Self {
        let words = (0..segment.layout.ranks).map(|rank| Word { shared: segment.sleep_word(rank), seen: 0 });
        Self { words: words.collect(), me: segment.me, sleeps: 0 }
    }

    pub fn announce_sleep(&mut self, doorbell: &Doorbell) {
        self.sleeps = self.sleeps.wrapping_add(1).max(1);
        self.set_own(u64::from(self.sleeps) << NAME_BITS | doorbell.name);
        fence(SeqCst);
    }

    pub fn announce_waking(&mut self) {
        self.set_own(0);
    }

    /// Follows each write that `peer` may be waiting for.
    #[inline(always)]
    pub fn wake(&mut self, peer: usize, doorbell: &Doorbell) {
        compiler_fence(SeqCst);
        let word = &mut self.words[peer];
        let value = word.shared.load(Relaxed);
        if value != word.seen {
            word.note_change(value, doorbell);
        }
    }

    fn set_own(&self, value: u64) {
        if let Some(own) = self.words.get(self.me) {
            own.shared.store(value, Relaxed);
        }
    }
}

impl Word {
    #[cold]
    fn note_change(&mut self, value: u64, doorbell: &Doorbell) {
        self.seen = value;
        if value != 0 {
            doorbell.ring_at(value % (1 << NAME_BITS));
        }
    }
}
