//! The latest calls on a team. One thread writes, at the cost of a few plain stores, and any other may read.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use allhands_kernels::{Datatype, Op};
use allhands_schedule::Collective;

/// As many calls as a rank can run ahead of a peer on its node.
const LENGTH: usize = 64;
const TAGGED: u64 = 1 << 63;

/// The arguments that all ranks must agree on, in two words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Description([u64; 2]);

impl Description {
    /// `reduction` is there for a predefined type. `detail` is a digest of whatever else must match.
    pub fn new(
        collective: Collective,
        root: u32,
        bytes: usize,
        reduction: Option<(Datatype, Op)>,
        detail: u64,
    ) -> Self {
        let reduction = reduction.map_or(0xfff, |(datatype, op)| (datatype as u64) << 4 | op as u64);
        Self([collective as u64 | reduction << 4 | detail >> 48 << 16 | u64::from(root) << 32, bytes as u64])
    }

    pub fn words(self) -> [u64; 2] {
        self.0
    }

    pub fn collective(self) -> Collective {
        Collective::ALL[self.0[0] as usize & 0xf]
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (collective, [word, bytes]) = (self.collective(), self.0.map(|word| word as usize));
        write!(f, "{collective}")?;
        match Datatype::ALL.get(word >> 8 & 0xff).zip(Op::ALL.get(word >> 4 & 0xf)) {
            Some((datatype, op)) => write!(f, " of {} {datatype}, op {op}", bytes / datatype.size())?,
            None if bytes > 0 => write!(f, " of {bytes} bytes")?,
            None => {}
        }
        if collective.is_rooted() { write!(f, ", root {}", word >> 32) } else { Ok(()) }
    }
}

/// One init or post of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    /// Equal on all ranks for the same call.
    pub id: u64,
    pub description: Description,
}

impl Record {
    /// The `post`-th post of the team's `sequence`-th call; zero stands for its init.
    #[inline]
    pub fn ordered_id(sequence: u64, post: u64) -> u64 {
        (sequence << 24 | post & 0xff_ffff) & !TAGGED
    }

    pub fn tagged_id(name: u64) -> u64 {
        name | TAGGED
    }

    /// The call's place among the team's, if it has one and this is not a repost.
    pub fn sequence(self) -> Option<u64> {
        (self.id & (TAGGED | 0xff_ffff) == 0).then_some(self.id >> 24)
    }

    /// Whether a rank with this record must have made the call or post `id`.
    pub fn is_at_or_after(self, id: u64) -> bool {
        let is_first_post = Self { id, ..self }.sequence().is_some();
        let is_comparable = (self.id | id) & TAGGED == 0 && (is_first_post || self.id >> 24 == id >> 24);
        self.id == id || is_comparable && self.id > id
    }

    /// Such as `call 7`.
    pub fn place(self) -> String {
        match (self.id & TAGGED, self.id >> 24, self.id & 0xff_ffff) {
            (TAGGED, ..) => "a tagged call".to_owned(),
            (_, sequence, 0) => format!("call {sequence}"),
            (_, sequence, post) => format!("start {post} of call {sequence}"),
        }
    }

    pub fn words(self) -> [u64; 3] {
        [self.id, self.description.0[0], self.description.0[1]]
    }

    pub fn from_words([id, word, bytes]: [u64; 3]) -> Self {
        Self { id, description: Description([word, bytes]) }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.place(), self.description)
    }
}

pub(crate) struct History {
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
    #[inline]
    pub fn push(&self, record: Record) {
        let count = self.count.load(Relaxed);
        fence(Release);
        self.records[count as usize % LENGTH]
            .iter()
            .zip(record.words())
            .for_each(|(cell, word)| cell.store(word, Relaxed));
        self.count.store(count + 1, Release);
    }

    /// Oldest first, without those that were overwritten while they were read.
    pub fn latest(&self) -> Vec<Record> {
        let end = self.count.load(Acquire) as usize;
        let read = |place: usize| {
            (place, Record::from_words(self.records[place % LENGTH].each_ref().map(|cell| cell.load(Relaxed))))
        };
        let records: Vec<_> = (end.saturating_sub(LENGTH)..end).map(read).collect();
        fence(Acquire);
        let in_progress = self.count.load(Relaxed) as usize;
        records.into_iter().filter(|(place, _)| place + LENGTH > in_progress).map(|(_, record)| record).collect()
    }
}
