//! Chooses how chunks are written, by trying both ways now and then.
//!
//! Ordinary stores win where writer and reader share a cache. Where they do not, each line must first be taken back
//! from the reader, and streaming stores are two or three times faster. Under a hypervisor that changes within minutes.
//!
//! The outbox calls `begin` before each write and `end` after it. A trial times one write of the favoured kind, and
//! then a comparable one of the other kind. The choice is the sender's own, and changes no result.

use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use allhands_kernels::Store;

/// Below this size, the fence after streaming stores costs more than they can save.
const SMALLEST_STREAMED: usize = 2048;
/// It takes this many trials in a row to overturn a settled choice.
const SETTLED: i8 = 2;
/// The writes between two trials.
const SETTLED_INTERVAL: u32 = 128;
const UNSETTLED_INTERVAL: u32 = 4;
/// A trial that finds no second write like its first among this many is given up.
const MAX_TRIAL_WRITES: u32 = 8;

/// Two writes are comparable if they have the same length and come the same way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Write {
    pub len: usize,
    pub is_send_buffer: bool,
}

#[derive(Default)]
pub(super) struct StoreChooser {
    /// Above zero, streaming is ahead.
    score: i8,
    /// The writes until the next trial begins, or until the current one is given up.
    countdown: u32,
    /// The first half of a trial: a write of the usual kind, and how long it took.
    first: Option<(Write, Duration)>,
    timing: Option<(Write, Instant)>,
}

impl StoreChooser {
    /// The kind for a write that starts now.
    #[inline]
    pub fn begin(&mut self, write: Write) -> Store {
        if write.len < SMALLEST_STREAMED {
            return Store::Cached;
        }
        let is_second_half = self.first.is_some_and(|(first, _)| first == write);
        if is_second_half || self.countdown == 0 {
            self.first = self.first.filter(|_| is_second_half);
            self.timing = Some((write, Instant::now()));
        } else {
            self.countdown -= 1;
        }
        if (self.score > 0) != is_second_half { Store::Streaming } else { Store::Cached }
    }

    /// Whether a peer should read a shared buffer where it lies. Its owner writes it with ordinary stores, so
    /// where those are slow to read, a streamed copy is faster. The answer is also no while a trial is due or running,
    /// because only a copy can be timed.
    #[inline]
    pub fn prefers_zero_copy(&mut self, len: usize) -> bool {
        if len < SMALLEST_STREAMED {
            return true;
        }
        let prefers = self.score <= 0 && self.countdown > 0 && self.first.is_none();
        self.countdown -= u32::from(prefers);
        prefers
    }

    /// The write that began last is done.
    #[inline]
    pub fn end(&mut self) {
        if let Some((write, start)) = self.timing.take() {
            // Otherwise the clock is read while the stores are still on their way.
            fence(Ordering::SeqCst);
            self.record(write, start.elapsed());
        }
    }

    fn record(&mut self, write: Write, took: Duration) {
        let Some((_, usual)) = self.first.take() else {
            self.first = Some((write, took));
            self.countdown = MAX_TRIAL_WRITES;
            return;
        };
        let (streaming, cached) = if self.score > 0 { (usual, took) } else { (took, usual) };
        // Streaming also sends the reader to main memory, so it must win clearly here.
        self.score = (self.score + if cached > streaming * 6 / 5 { 1 } else { -1 }).clamp(1 - SETTLED, SETTLED);
        let is_settled = self.score == SETTLED || self.score == 1 - SETTLED;
        self.countdown = if is_settled { SETTLED_INTERVAL } else { UNSETTLED_INTERVAL };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Write = Write { len: 1 << 16, is_send_buffer: false };

    /// How many of 2,000 writes are streamed, if each kind takes as long as given.
    fn streamed(chooser: &mut StoreChooser, cached_micros: u64, streaming_micros: u64) -> usize {
        let write = |_: &usize| {
            let is_streamed = chooser.begin(WRITE) == Store::Streaming;
            if chooser.timing.take().is_some() {
                chooser
                    .record(WRITE, Duration::from_micros(if is_streamed { streaming_micros } else { cached_micros }));
            }
            is_streamed
        };
        (0..2000).filter(write).count()
    }

    #[test]
    fn the_choice_follows_the_machine_both_ways() {
        let mut chooser = StoreChooser::default();
        assert!(streamed(&mut chooser, 2, 3) < 40);
        assert!(streamed(&mut chooser, 12, 3) > 1800);
        assert!(streamed(&mut chooser, 2, 3) < 200);
    }
}
