//! Symbolic data: what a run of bytes holds, instead of the bytes.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{LEVEL_NAMES, Violation};

/// For each level, the crossings on the longest path that some data took.
pub(crate) type Hops = [u16; LEVEL_NAMES.len()];

/// A multiset of inputs, as its size and the sum of its members' hashes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Contributions {
    pub count: u32,
    pub digest: u64,
}

impl Contributions {
    /// The input of one member to one post.
    pub fn of(post: u64, member: usize) -> Self {
        Self { count: 1, digest: mix(post, member as u64) }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { count: self.count.saturating_add(other.count), digest: self.digest.wrapping_add(other.digest) }
    }
}

/// How a result was computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sum {
    /// A hash of the order and the bracketing of the additions.
    pub order: u64,
    /// The folds on the longest path. Each rounds its result to the element's type.
    pub folds: u16,
    /// Whether a sum was stored before it was divided, and so could overflow where the average would not.
    pub was_undivided: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub contributions: Contributions,
    /// The first and the last member, if it combines those and all between them in rank order.
    pub in_order: Option<(u32, u32)>,
    pub divisions: u8,
    pub sum: Sum,
    pub hops: Hops,
}

/// Consecutive bytes that come from consecutive bytes of the same inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub start: usize,
    pub len: usize,
    /// Where the first byte was in those inputs.
    pub origin: usize,
    pub value: Value,
}

/// Runs in rising order. Bytes that none covers are uninitialised.
pub(crate) type Runs = SmallVec<[Run; 1]>;

impl Run {
    /// A member's input, where the caller put it.
    pub fn input(post: u64, member: usize, bytes: Range<usize>) -> Self {
        let sum = Sum { order: mix(0, member as u64), folds: 0, was_undivided: false };
        let value = Value {
            contributions: Contributions::of(post, member),
            in_order: Some((member as u32, member as u32)),
            divisions: 0,
            sum,
            hops: Hops::default(),
        };
        Self { start: bytes.start, len: bytes.len(), origin: bytes.start, value }
    }

    pub fn end(&self) -> usize {
        self.start + self.len
    }

    /// The part within `bytes`, if any.
    pub fn clip(&self, bytes: Range<usize>) -> Option<Self> {
        let start = self.start.max(bytes.start);
        let end = self.end().min(bytes.end);
        (start < end).then(|| Self { start, len: end - start, origin: self.origin + start - self.start, ..*self })
    }

    pub fn is_continued_by(&self, next: &Self) -> bool {
        self.end() == next.start && self.origin + self.len == next.origin && self.value == next.value
    }

    fn plus(mut self, other: &Self) -> Result<Self, Violation> {
        let value = &mut self.value;
        let addend = other.value;
        if self.origin != other.origin || value.divisions != addend.divisions {
            return Err(Violation::UnlikeOperands);
        }
        value.contributions = value.contributions.plus(addend.contributions);
        value.in_order = match (value.in_order, addend.in_order) {
            (Some((first, before)), Some((after, last))) if before + 1 == after => Some((first, last)),
            _ => None,
        };
        value.sum = Sum {
            order: mix(value.sum.order, addend.sum.order),
            folds: value.sum.folds.max(addend.sum.folds),
            was_undivided: value.sum.was_undivided || addend.sum.was_undivided,
        };
        value.hops = longest(value.hops, addend.hops);
        Ok(self)
    }
}

pub(crate) fn longest(a: Hops, b: Hops) -> Hops {
    std::array::from_fn(|level| a[level].max(b[level]))
}

pub(crate) fn covers(runs: &[Run], len: usize) -> bool {
    runs.iter().map(|run| run.len).sum::<usize>() == len
}

/// Folds whole operands of `len` bytes from left to right, and divides the result if asked.
pub(crate) fn compute(operands: &[Runs], len: usize, element: usize, divide: bool) -> Result<Runs, Violation> {
    if !operands.iter().all(|runs| covers(runs, len)) {
        return Err(Violation::UninitialisedRead);
    }
    let mut result = operands[1..].iter().try_fold(operands[0].clone(), |sum, next| add(&sum, next))?;
    for Run { start, len, origin, value } in &mut result {
        if [start, len, origin].iter().any(|bytes| !bytes.is_multiple_of(element)) {
            return Err(Violation::SplitElement);
        }
        value.divisions += u8::from(divide);
        value.sum.folds += u16::from(operands.len() > 1);
        value.sum.was_undivided |= value.divisions == 0;
    }
    Ok(result)
}

fn add(left: &[Run], right: &[Run]) -> Result<Runs, Violation> {
    let mut sums = Runs::new();
    let mut l = 0;
    let mut r = 0;
    while let (Some(a), Some(b)) = (left.get(l), right.get(r)) {
        if let (Some(a), Some(b)) = (a.clip(b.start..b.end()), b.clip(a.start..a.end())) {
            sums.push(a.plus(&b)?);
        }
        l += usize::from(a.end() <= b.end());
        r += usize::from(b.end() <= a.end());
    }
    Ok(sums)
}

/// A hash of a pair, which is neither commutative nor associative.
fn mix(a: u64, b: u64) -> u64 {
    let scramble = |x: u64| (x ^ (x >> 31)).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    scramble(scramble(scramble(scramble(a)) ^ b))
}
