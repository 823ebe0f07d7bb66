//! The latest calls on a team, which ranks compare to find out who is late and who disagrees.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use serde::{Deserialize, Serialize};

use crate::description::Description;

// A record's id is either this bit with a digest, or a call's sequence number above the number of its post.
const TAGGED: u64 = 1 << 63;
const POST_BITS: u32 = 24;
const POST_MASK: u64 = (1 << POST_BITS) - 1;

/// One init or post of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Equal on all ranks for the same call.
    pub id: u64,
    /// The call's arguments.
    pub description: Description,
}

impl Record {
    /// The id of the `post`-th post of the team's `sequence`-th call. Zero stands for its init.
    #[inline]
    pub fn ordered_id(sequence: u64, post: u64) -> u64 {
        (sequence << POST_BITS | post & POST_MASK) & !TAGGED
    }

    /// The id of a post that is matched by a tag, and so has no place in the team's order.
    #[inline]
    pub fn tagged_id(digest: u64) -> u64 {
        digest | TAGGED
    }

    /// The id of the init that a post belongs to, unless it is tagged.
    pub(crate) fn init_id(post: u64) -> Option<u64> {
        (post & TAGGED == 0).then_some(post & !POST_MASK)
    }

    /// The id of the same request's next post, unless it is tagged.
    pub fn next_post_id(self) -> Option<u64> {
        Some(Self::ordered_id(self.sequence()?, self.id + 1))
    }

    /// The call's place in the team's order, unless it is tagged.
    #[inline]
    pub fn sequence(self) -> Option<u64> {
        (self.id & TAGGED == 0).then_some(self.id >> POST_BITS)
    }

    /// Whether a rank with this record must have made the call or post `id`.
    pub(crate) fn is_at_or_after(self, id: u64) -> bool {
        if (self.id | id) & TAGGED != 0 {
            return self.id == id;
        }
        let is_init = id & POST_MASK == 0;
        let is_same_call = self.id >> POST_BITS == id >> POST_BITS;
        self.id >= id && (is_init || is_same_call)
    }

    /// Whether this is a post for which the call's init does not stand: a tagged one, or a persistent or repeated one.
    #[inline]
    pub fn is_own_post(self) -> bool {
        self.id & (TAGGED | POST_MASK) != 0
    }

    /// Such as `call 7`.
    pub fn place(self) -> String {
        match (self.sequence(), self.id & POST_MASK) {
            (None, _) => "a tagged call".to_owned(),
            (Some(sequence), 0) => format!("call {sequence}"),
            (Some(sequence), post) => format!("start {post} of call {sequence}"),
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.description.point_to_point() {
            Some(_) => write!(f, "{}", self.description),
            None => write!(f, "{} ({})", self.place(), self.description),
        }
    }
}

/// A ring of records. One thread writes, at the cost of a few plain stores, and any other may read. By default it
/// has as many calls as a rank can run ahead of a peer on its node.
pub struct History<const LENGTH: usize = 64> {
    count: AtomicU64,
    /// One more than is ever read, since that one may be half written.
    records: [[AtomicU64; 3]; LENGTH],
}

impl<const LENGTH: usize> Default for History<LENGTH> {
    fn default() -> Self {
        Self { count: AtomicU64::new(0), records: std::array::from_fn(|_| Default::default()) }
    }
}

impl<const LENGTH: usize> History<LENGTH> {
    /// Adds a record in place of the oldest.
    #[inline]
    pub fn push(&self, record: Record) {
        let count = self.count.load(Relaxed);
        fence(Release);
        let [first, second] = record.description.words();
        for (word, value) in self.records[count as usize % LENGTH].iter().zip([record.id, first, second]) {
            word.store(value, Relaxed);
        }
        self.count.store(count + 1, Release);
    }

    /// Oldest first, without those that were overwritten while they were read.
    pub fn latest(&self) -> Vec<Record> {
        let end = self.count.load(Acquire) as usize;
        let start = end.saturating_sub(LENGTH);
        let mut records: Vec<_> = (start..end).map(|place| self.read(place)).collect();
        fence(Acquire);
        let first_intact = (self.count.load(Relaxed) as usize + 1).saturating_sub(LENGTH);
        records.drain(..first_intact.clamp(start, end) - start);
        records
    }

    fn read(&self, place: usize) -> Record {
        let [id, words @ ..] = self.records[place % LENGTH].each_ref().map(|word| word.load(Relaxed));
        Record { id, description: Description::from_words(words) }
    }
}
