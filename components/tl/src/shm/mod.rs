//! The link within a node: a ring of slots for each pair of ranks, and chunks that any number of them can read.
//!
//! At set-up the ranks of a node map one [`Segment`]. Messages then leave through the outbox, which writes only this
//! rank's part of it, and arrive through the inbox, which lets a payload be read where its sender put it. A payload
//! stays unchanged until its receiver has freed the slot, unless the sender has revoked it.
//!
//! Teams own nothing here. Their messages differ only in their tags, so a team costs no shared memory, and messages may
//! arrive before it exists.

mod chunks;
mod heap;
mod inbox;
mod outbox;
mod pool;
mod ring;
mod segment;
mod sleep;
mod slot;
mod stores;

use std::sync::Arc;

use allhands_matching::Share;
use allhands_schedule::Rank;
pub use heap::{Heap, SharedMemory};
use inbox::Inbox;
use outbox::Outbox;
pub use pool::Trimmer;
pub use segment::{Layout, Segment};
use sleep::SleepWords;
pub(crate) use slot::INLINE;

/// The shared-memory link.
pub struct Shm {
    /// Each peer's index on this node, by its rank.
    indices: Vec<Option<u16>>,
    /// The other way round.
    ranks: Vec<Option<Rank>>,
    pub(crate) share: Share,
    pub(crate) inbox: Inbox,
    pub(crate) outbox: Outbox,
    pub(crate) sleep_words: SleepWords,
}

/// Reaches nobody.
impl Default for Shm {
    fn default() -> Self {
        Self {
            indices: Vec::new(),
            ranks: Vec::new(),
            share: Share::of(0, 1),
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            sleep_words: SleepWords::default(),
        }
    }
}

impl Shm {
    /// `ranks` has an entry for each that the segment was laid out for. Those without a rank are reached some other
    /// way. The others may be `budget` bytes ahead together.
    pub fn new(segment: &Arc<Segment>, ranks: &[Option<Rank>], budget: usize) -> Self {
        let mut ranks = ranks.to_vec();
        ranks[segment.me] = None;
        let mut indices = vec![None; ranks.iter().flatten().max().map_or(0, |last| *last as usize + 1)];
        for (index, rank) in (0..).zip(&ranks) {
            if let Some(rank) = rank {
                indices[*rank as usize] = Some(index);
            }
        }
        let share = Share::of(budget, ranks.len() - 1);
        Self {
            indices,
            ranks,
            share,
            inbox: Inbox::new(segment),
            outbox: Outbox::new(segment),
            sleep_words: SleepWords::new(segment),
        }
    }

    /// What gives this rank's idle chunks back to the system, if it has any peers.
    pub fn trimmer(&self) -> Option<Trimmer> {
        self.outbox.trimmer()
    }

    /// The peers whose rings should be read.
    pub(crate) fn senders(&self) -> impl Iterator<Item = Rank> {
        self.ranks.iter().enumerate().filter_map(|(peer, rank)| rank.filter(|_| self.inbox.has_news(peer)))
    }

    /// The index of another rank on this node, if it is here.
    #[inline(always)]
    pub(crate) fn index(&self, rank: Rank) -> Option<usize> {
        self.indices.get(rank as usize).copied().flatten().map(usize::from)
    }
}
