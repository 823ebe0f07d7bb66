//! Chooses how chunks are written, by trying other ways now and then.
//!
//! Ordinary stores must first fetch each line from the peer that read it last. A string copy only takes it away, and on
//! some processors is twice as fast. Where writer and reader share no cache, streaming stores are two or three times
//! faster than ordinary ones. Under a hypervisor that changes within minutes.
//!
//! The outbox calls `begin` before each write and `end` after it. A trial times one write of the favoured kind, and
//! then a comparable one of a rival kind. The choice is the sender's own, and changes no result. It has one for each
//! distance, and a chunk counts as written for its farthest reader.

use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use allhands_kernels::{Sink, Store};
use allhands_schedule::Region;

/// Below this size, the fence after streaming stores costs more than they can save.
const SMALLEST_STREAMED: usize = 2048;
const KINDS: [Store; 3] = [Store::Cached, Store::StringCopy, Store::Streaming];
/// A rival must win this many trials in a row.
const WINS_TO_TAKE_OVER: u8 = 2;
/// The writes between two trials. A choice is settled once it has beaten each rival.
const SETTLED_INTERVAL: u32 = 96;
const UNSETTLED_INTERVAL: u32 = 4;
/// A trial that finds no second write like its first among this many is given up.
const MAX_TRIAL_WRITES: u32 = 8;

/// Two writes are comparable if they have the same length and come the same way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Write {
    pub len: usize,
    pub is_send_buffer: bool,
}

/// How many of the levels within a node lie between two ranks: none if they share a cache, and three across sockets.
pub type Distance = usize;

/// A choice for each distance.
#[derive(Default)]
pub(super) struct Stores {
    choosers: [StoreChooser; 4],
    /// That of the latest write.
    latest: Distance,
}

impl Stores {
    /// The kind for a write that starts now.
    #[inline]
    pub fn begin(&mut self, distance: Distance, write: Write) -> Store {
        self.latest = distance;
        self.choosers[distance].begin(write)
    }

    /// The write that began last is done.
    #[inline]
    pub fn end(&mut self) {
        self.choosers[self.latest].end();
    }

    /// Fills a chunk.
    ///
    /// # Safety
    /// The chunk is as long as the data, and has no other user.
    #[inline]
    pub unsafe fn copy(&mut self, distance: Distance, data: Region, chunk: Region) {
        let store = self.begin(distance, Write { len: data.len(), is_send_buffer: false });
        // SAFETY: the caller's promise, and the data's maker vouched for its bytes.
        unsafe { allhands_kernels::copy(data.start(), Sink { at: chunk.start(), store }, None, data.len()) };
        self.end();
    }

    /// Whether a peer should read a shared buffer where it lies. Its owner writes it with ordinary stores, so
    /// where those are slow to read, a streamed copy is faster. The answer is also no while a trial is due or running,
    /// because only a copy can be timed.
    #[inline]
    pub fn prefers_zero_copy(&mut self, distance: Distance, len: usize) -> bool {
        self.choosers[distance].prefers_zero_copy(len)
    }
}

#[derive(Default)]
struct StoreChooser {
    /// A place in [`KINDS`].
    favoured: usize,
    /// The trials that the favoured kind has won. Its rivals take turns.
    wins: usize,
    /// The trials in a row that the current rival has won.
    rivals_wins: u8,
    /// The writes until the next trial begins, or until the current one is given up.
    countdown: u32,
    /// The first half of a trial: a write of the usual kind, and how long it took.
    first: Option<(Write, Duration)>,
    timing: Option<(Write, Instant)>,
}

impl StoreChooser {
    #[inline]
    fn begin(&mut self, write: Write) -> Store {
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
        KINDS[if is_second_half { self.rival() } else { self.favoured }]
    }

    #[inline]
    fn prefers_zero_copy(&mut self, len: usize) -> bool {
        if len < SMALLEST_STREAMED {
            return true;
        }
        let prefers = KINDS[self.favoured] != Store::Streaming && self.countdown > 0 && self.first.is_none();
        self.countdown -= u32::from(prefers);
        prefers
    }

    #[inline]
    fn end(&mut self) {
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
        if weighted(KINDS[self.rival()], took) >= weighted(KINDS[self.favoured], usual) {
            self.wins += 1;
            self.rivals_wins = 0;
        } else if self.rivals_wins + 1 < WINS_TO_TAKE_OVER {
            self.rivals_wins += 1;
        } else {
            *self = Self { favoured: self.rival(), ..Self::default() };
        }
        let is_settled = self.rivals_wins == 0 && self.wins >= KINDS.len() - 1;
        self.countdown = if is_settled { SETTLED_INTERVAL } else { UNSETTLED_INTERVAL };
    }

    fn rival(&self) -> usize {
        (self.favoured + 1 + self.wins % (KINDS.len() - 1)) % KINDS.len()
    }
}

/// Streaming also sends the reader to main memory, so it must win clearly here.
fn weighted(store: Store, took: Duration) -> Duration {
    if store == Store::Streaming { took * 6 / 5 } else { took }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Write = Write { len: 1 << 16, is_send_buffer: false };

    /// How many of 3,000 writes are of each kind, if each takes as long as given.
    fn counts(chooser: &mut StoreChooser, micros: [u64; 3]) -> [usize; 3] {
        let mut counts = [0; 3];
        for _ in 0..3000 {
            let store = chooser.begin(WRITE);
            let kind = KINDS.iter().position(|kind| *kind == store).unwrap();
            counts[kind] += 1;
            if chooser.timing.take().is_some() {
                chooser.record(WRITE, Duration::from_micros(micros[kind]));
            }
        }
        counts
    }

    #[test]
    fn the_choice_follows_the_machine_from_any_kind_to_any_other() {
        let mut chooser = StoreChooser::default();
        for fastest in [0, 1, 2, 0, 2, 1, 0] {
            let micros = std::array::from_fn(|kind| if kind == fastest { 2 } else { 3 + kind as u64 });
            let counts = counts(&mut chooser, micros);
            assert!(counts[fastest] > 2700, "{counts:?} with {micros:?}");
        }
    }

    #[test]
    fn each_distance_keeps_its_own_choice() {
        let mut stores = Stores::default();
        counts(&mut stores.choosers[0], [3, 2, 4]);
        counts(&mut stores.choosers[3], [9, 8, 3]);
        for (distance, fastest) in [(0, Store::StringCopy), (3, Store::Streaming)] {
            let chosen = (0..4).filter(|_| stores.begin(distance, WRITE) == fastest).count();
            assert!(chosen >= 3, "{chosen} at distance {distance}");
        }
    }

    #[test]
    fn streaming_must_win_clearly() {
        assert!(counts(&mut StoreChooser::default(), [11, 11, 10])[2] < 40);
    }
}
