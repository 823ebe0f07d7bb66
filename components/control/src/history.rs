//! The latest calls on a team, which ranks compare to find out who is late and who disagrees.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use allhands_kernels::{Datatype, Op};
use allhands_schedule::Collective;
use serde::{Deserialize, Serialize};

/// As many calls as a rank can run ahead of a peer on its node.
const LENGTH: usize = 64;

// A record's id is either this bit with a digest, or a call's sequence number above the number of its post.
const TAGGED: u64 = 1 << 63;
const POST_BITS: u32 = 24;
const POST_MASK: u64 = (1 << POST_BITS) - 1;

/// The arguments that all ranks must agree on, in two words, so that recording a call costs little.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// From the lowest bit: the collective (4 bits), the op (4), the datatype (8), a digest (16) and the root (32).
    packed: u64,
    bytes: u64,
}

impl Description {
    /// `reduction` is there for a predefined type. `detail` is a digest of whatever else must match.
    pub fn new(
        collective: Collective,
        root: u32,
        bytes: usize,
        reduction: Option<(Datatype, Op)>,
        detail: u64,
    ) -> Self {
        let (datatype, op) = reduction.map_or((0xff, 0xf), |(datatype, op)| (datatype as u64, op as u64));
        let packed = collective as u64 | op << 4 | datatype << 8 | (detail >> 48) << 16 | u64::from(root) << 32;
        Self { packed, bytes: bytes as u64 }
    }

    /// All its bits.
    pub fn words(self) -> [u64; 2] {
        [self.packed, self.bytes]
    }

    pub(crate) fn collective(self) -> Collective {
        Collective::ALL[self.packed as usize & 0xf]
    }

    fn reduction(self) -> Option<(Datatype, Op)> {
        let op = Op::ALL.get((self.packed >> 4) as usize & 0xf)?;
        let datatype = Datatype::ALL.get((self.packed >> 8) as usize & 0xff)?;
        Some((*datatype, *op))
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.collective())?;
        match self.reduction() {
            Some((datatype, op)) => write!(f, " of {} {datatype}, op {op}", self.bytes / datatype.size() as u64)?,
            None if self.bytes > 0 => write!(f, " of {} bytes", self.bytes)?,
            None => {}
        }
        if self.collective().is_rooted() {
            write!(f, ", root {}", self.packed >> 32)?;
        }
        Ok(())
    }
}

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

    /// The call's place in the team's order, unless it is tagged.
    pub(crate) fn sequence(self) -> Option<u64> {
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
        write!(f, "{} ({})", self.place(), self.description)
    }
}

/// A ring of records. One thread writes, at the cost of a few plain stores, and any other may read.
pub struct History {
    count: AtomicU64,
    /// One more than is ever read, since that one may be half written.
    records: [[AtomicU64; 3]; LENGTH],
}

impl Default for History {
    fn default() -> Self {
        Self { count: AtomicU64::new(0), records: std::array::from_fn(|_| Default::default()) }
    }
}

impl History {
    /// Adds a record in place of the oldest.
    #[inline]
    pub fn push(&self, record: Record) {
        let count = self.count.load(Relaxed);
        fence(Release);
        let [id, packed, bytes] = &self.records[count as usize % LENGTH];
        id.store(record.id, Relaxed);
        packed.store(record.description.packed, Relaxed);
        bytes.store(record.description.bytes, Relaxed);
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
        let [id, packed, bytes] = self.records[place % LENGTH].each_ref().map(|word| word.load(Relaxed));
        Record { id, description: Description { packed, bytes } }
    }
}
