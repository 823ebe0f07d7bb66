//! The link within a node: a ring of slots for each pair of ranks, and chunks that any number of them can read.
//!
//! At set-up the ranks of a node map one [`Segment`]. Messages then leave through the outbox, which writes only this
//! rank's part of it, and arrive through the inbox, which lets a payload be read where its sender put it. A payload
//! stays unchanged until its receiver has freed the slot, unless the sender has revoked it. A large one may instead be
//! read from its sender's process (`single_copy`).
//!
//! Teams own nothing here. Their messages differ only in their tags, so a team costs no shared memory, and messages may
//! arrive before it exists.

mod chunks;
mod copies;
mod heap;
mod inbox;
mod outbox;
mod pool;
mod ring;
mod segment;
mod single_copy;
mod sleep;
mod slot;
mod stores;

use std::sync::Arc;

use allhands_kernels::Store;
use allhands_matching::Share;
use allhands_schedule::{Fault, Lane, Rank, Region};
pub use heap::{Heap, SharedMemory};
use inbox::Inbox;
use outbox::Outbox;
pub use pool::Trimmer;
pub use segment::{Layout, Segment};
use sleep::SleepWords;
pub(crate) use slot::INLINE;
pub use stores::Distance;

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

    /// Says how far away each peer is. Until then all count as near.
    pub fn set_distances(&mut self, distance_of: impl Fn(Rank) -> Distance) {
        for (peer, rank) in self.ranks.iter().enumerate() {
            if let Some(rank) = rank {
                self.outbox.set_distance(peer, distance_of(*rank));
            }
        }
    }

    /// Lets large messages be read from their senders' processes, between this rank and the peers that allow it too. Unless
    /// that `is_forced`, this rank's own go that way only while it proves faster.
    pub fn allow_single_copy(&mut self, is_forced: bool) {
        if let Ok(cookie) = crate::os::random() {
            self.outbox.allow_single_copy(is_forced, u64::from_ne_bytes(cookie));
            self.inbox.allow_single_copy(is_forced);
        }
    }

    /// See [`Outbox::take_send_buffer`].
    #[inline]
    pub(crate) fn take_send_buffer(&mut self, targets: &[Lane], len: usize) -> Result<Option<(Region, Store)>, Fault> {
        self.outbox.take_send_buffer(targets.iter().filter_map(|lane| index_in(&self.indices, lane.rank)), len)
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
        index_in(&self.indices, rank)
    }
}

#[inline(always)]
fn index_in(indices: &[Option<u16>], rank: Rank) -> Option<usize> {
    indices.get(rank as usize).copied().flatten().map(usize::from)
}

#[cfg(test)]
mod tests {
    use allhands_matching::{Data, Envelope, Kind, Memory, Obstacle, Transfer};
    use allhands_schedule::CallId;

    use super::*;

    const LEN: usize = 1000;

    fn node(ranks: usize) -> (Vec<Shm>, Vec<Arc<Segment>>) {
        let layout = Layout::new(&vec![1 << 16; ranks]);
        let file = Arc::new(layout.create_file().unwrap());
        let segments: Vec<_> =
            (0..ranks).map(|me| Segment::map(file.clone(), layout.clone(), me, None).unwrap()).collect();
        let members: Vec<_> = (0..ranks as Rank).map(Some).collect();
        (segments.iter().map(|segment| Shm::new(segment, &members, 1 << 20)).collect(), segments)
    }

    fn envelope() -> Envelope {
        Envelope { kind: Kind::Eager, header: CallId::default().header(0, 0, 0), len: LEN }
    }

    fn heap_of(segment: &Segment) -> Region {
        segment.region(segment.heap.start, LEN).unwrap()
    }

    #[test]
    fn a_payload_that_its_sender_can_revoke_cannot_be_peeked_at() {
        let (mut links, segments) = node(2);
        let data = Data { region: heap_of(&segments[0]), memory: Memory::UntilReleased };
        assert!(links[0].outbox.send(1, &envelope(), data, Some(0)) == Ok(Transfer::InFlight));
        assert_eq!(links[1].inbox.peek(0, envelope).err(), Some(Obstacle::Declined));
    }

    #[test]
    fn a_multicast_reaches_all_or_none() {
        let (mut links, segments) = node(3);
        let to_both = |link: &mut Shm| {
            link.outbox.multicast([(1, envelope()), (2, envelope())].into_iter(), heap_of(&segments[0]))
        };
        let mut sent = 0;
        while to_both(&mut links[0]) {
            sent += 1;
            links[1].inbox.peek_and_consume(0, envelope, drop).unwrap();
        }
        assert_eq!(sent, segments[0].layout.slots);
        assert_eq!(links[1].inbox.peek(0, envelope).err(), Some(Obstacle::NotYet));

        links[2].inbox.peek_and_consume(0, envelope, drop).unwrap();
        assert!(to_both(&mut links[0]));
        assert_eq!(links[1].inbox.peek(0, envelope).unwrap().bytes(), LEN);
    }
}
