//! Test data whose reduction is the same in any order, and is worked out here without the library's kernels.

use allhands_core::Datatype::{self, *};
use allhands_core::Op;

use super::Call;
use super::call::Source;
use crate::elements::{AffineMap, Elements, compose};

/// The data repeats after this many elements. It is prime, so that a misplaced block or chunk shows.
const PERIOD: usize = 1021;
/// Whether C's `long double` has 80 bits. Otherwise it is binary128.
const IS_X87: bool = cfg!(target_arch = "x86_64");

/// The inputs of all ranks in one call.
pub(super) struct Pattern {
    pub call: Call,
    pub seed: u64,
}

/// How a real number is stored.
#[derive(Clone, Copy)]
enum Format {
    Integer,
    Ieee { exponent: u32, fraction: u32 },
    X87,
}

/// The inputs of all ranks, for a call on numbers.
struct Numbers<'a> {
    pattern: &'a Pattern,
    datatype: Datatype,
    op: Op,
}

impl Pattern {
    /// One period of a rank's input or of a reduction, from the start of a block on.
    pub fn period(&self, source: Source, block: usize) -> Vec<u8> {
        let count = self.call.count;
        let elements = (0..PERIOD.min(self.call.blocks() * count)).map(|index| (block * count + index) % PERIOD);
        elements.flat_map(|element| self.element(source, element)).collect()
    }

    /// The offset of the first number in `found` that is not the one in `expected`. Only an average is rounded.
    pub fn first_difference(&self, found: &[u8], expected: &[u8]) -> Option<usize> {
        let (width, last_places) = match self.call.elements {
            _ if found == expected => return None,
            Elements::Numbers(datatype, Op::Avg) => (width_of(datatype), rounding_of_average(datatype)),
            _ => (1, 0),
        };
        let bits = |number: &[u8]| number.iter().rev().fold(0u128, |bits, byte| bits << 8 | u128::from(*byte));
        let mut pairs = found.chunks(width).zip(expected.chunks(width));
        Some(pairs.position(|(found, expected)| bits(found).abs_diff(bits(expected)) > last_places)? * width)
    }

    fn element(&self, source: Source, element: usize) -> Vec<u8> {
        let ranks = match source {
            Source::Rank(rank) => rank..rank + 1,
            Source::First(ranks) => 0..ranks,
        };
        let noise = |rank| self.noise(rank, element, 0);
        match self.call.elements {
            Elements::Numbers(datatype, op) => Numbers { pattern: self, datatype, op }.element(source, element),
            Elements::Bools(_) if !self.call.collective.reduces() => vec![(noise(ranks.start) % 2) as u8],
            Elements::Bools(op) => {
                let op = match op {
                    Op::Land | Op::Band | Op::Min => Op::Land,
                    Op::Lor | Op::Bor | Op::Max => Op::Lor,
                    _ => Op::Lxor,
                };
                Numbers { pattern: self, datatype: Uint8, op }.element(source, element)
            }
            Elements::Located(datatype, op) => {
                // Few values, so that there are ties.
                let candidates = ranks.map(|rank| (noise(rank) % 8, noise(rank) >> 8));
                let order =
                    |(value, location): &(u64, u64)| (if op == Op::Minloc { *value } else { !value }, *location);
                let (value, location) = candidates.min_by_key(order).unwrap_or_default();
                [format_of(datatype).encode(value.into(), 1) as u64, location].map(u64::to_le_bytes).concat()
            }
            Elements::AffineMaps => {
                let map = |rank| -> AffineMap { [noise(rank) as u32 | 1, (noise(rank) >> 32) as u32] };
                ranks.map(map).reduce(compose).unwrap_or_default().map(u32::to_le_bytes).concat()
            }
        }
    }

    fn noise(&self, rank: usize, element: usize, part: usize) -> u64 {
        let mix = |state: u64, word: u64| {
            let product = (state ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            product ^ product >> 29
        };
        [self.seed, rank as u64, element as u64, part as u64].into_iter().fold(0, mix)
    }
}

impl Numbers<'_> {
    fn element(&self, source: Source, element: usize) -> Vec<u8> {
        let width = width_of(self.datatype);
        let scalar = |part| match source {
            Source::Rank(rank) if !self.pattern.call.collective.reduces() => {
                u128::from(self.pattern.noise(rank, element, part)) * (1 << 64 | 1)
            }
            Source::Rank(rank) => format_of(self.datatype).encode(self.input(rank, element, part), 1),
            Source::First(ranks) => self.result(ranks, element, part),
        };
        (0..self.datatype.size() / width).flat_map(|part| scalar(part).to_le_bytes().into_iter().take(width)).collect()
    }

    fn result(&self, ranks: usize, element: usize, part: usize) -> u128 {
        let Self { datatype, op, .. } = *self;
        let result = (0..ranks).map(|rank| self.input(rank, element, part)).reduce(|left, right| match op {
            Op::Prod => left.wrapping_mul(right),
            Op::Max => left.max(right),
            Op::Min => left.min(right),
            Op::Land | Op::Band => left & right,
            Op::Lor | Op::Bor => left | right,
            Op::Lxor | Op::Bxor => left ^ right,
            _ => left + right,
        });
        format_of(datatype).encode(result.unwrap_or(0), if op == Op::Avg { ranks } else { 1 })
    }

    /// A small whole number. Where a float could not hold the result exactly, only some ranks affect each element.
    fn input(&self, rank: usize, element: usize, part: usize) -> u128 {
        let Self { pattern, datatype, op } = *self;
        let ranks = pattern.call.ranks;
        let noise = pattern.noise(rank, element, part);
        let is_among = |few: usize| (rank + element) % ranks < few;
        let is_rare = (noise >> 8).is_multiple_of(ranks as u64 + 1);
        let bit = 1 << (noise % 7);
        u128::from(match (op, format_of(datatype)) {
            (Op::Prod, Format::Integer) => 1 + 2 * (noise % 4),
            (Op::Prod, _) if part == 1 => 0,
            (Op::Prod, _) => 1 + u64::from(is_among(12)) * (noise % 2),
            (Op::Max | Op::Min | Op::Bxor, _) => noise % 128,
            (Op::Land, _) => u64::from(!is_rare),
            (Op::Lor | Op::Lxor, _) => u64::from(is_rare),
            (Op::Band, _) => 127 - u64::from(is_rare) * bit,
            (Op::Bor, _) => u64::from(is_rare) * bit,
            _ if matches!(datatype, Float16 | Bfloat16) && !is_among(16) => 0,
            _ => 1 + noise % 15,
        })
    }
}

/// The bytes in a real number, of which a complex element has two.
fn width_of(datatype: Datatype) -> usize {
    datatype.size() >> u32::from(matches!(datatype, Float32Complex | Float64Complex | Float128Complex))
}

/// How far an average may be off, in units of its last place.
fn rounding_of_average(datatype: Datatype) -> u128 {
    match datatype {
        // Each share is divided before it is added, so that the sum cannot overflow.
        Float16 => 16,
        // The expected value has only an `f64`'s digits.
        Float128 | Float128Complex if IS_X87 => 1 << 12,
        Float128 | Float128Complex => 1 << 61,
        _ => 2,
    }
}

fn format_of(datatype: Datatype) -> Format {
    match datatype {
        Float16 => Format::Ieee { exponent: 5, fraction: 10 },
        Bfloat16 => Format::Ieee { exponent: 8, fraction: 7 },
        Float32 | Float32Complex => Format::Ieee { exponent: 8, fraction: 23 },
        Float64 | Float64Complex => Format::Ieee { exponent: 11, fraction: 52 },
        Float128 | Float128Complex if IS_X87 => Format::X87,
        Float128 | Float128Complex => Format::Ieee { exponent: 15, fraction: 112 },
        _ => Format::Integer,
    }
}

impl Format {
    /// The bits of `number / divisor`, rounded towards zero.
    fn encode(self, number: u128, divisor: usize) -> u128 {
        let double = u128::from((number as f64 / divisor as f64).to_bits());
        let biased = |exponent_bits: u32| ((double >> 52) + (1 << (exponent_bits - 1))).saturating_sub(1024);
        let digits = double & ((1 << 52) - 1);
        match self {
            _ if number == 0 => 0,
            Self::Integer => number,
            Self::Ieee { exponent, fraction } => biased(exponent) << fraction | (digits << 60) >> (112 - fraction),
            Self::X87 => biased(15) << 64 | 1 << 63 | digits << 11,
        }
    }
}
