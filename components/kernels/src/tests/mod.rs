//! These tests are inside the crate so that they can run every instruction set that the processor has.

mod copies;
mod folds;
mod locations;
mod oracle;
mod values;

use crate::isa::Isa;
use crate::{Sink, Store};

/// The store kinds of the first sink and of the second, if any.
const STORES: [(Store, Option<Store>); 9] = [
    (Store::StringCopy, None),
    (Store::Cached, Some(Store::StringCopy)),
    (Store::Streaming, Some(Store::StringCopy)),
    (Store::Cached, None),
    (Store::Streaming, None),
    (Store::Cached, Some(Store::Cached)),
    (Store::Cached, Some(Store::Streaming)),
    (Store::Streaming, Some(Store::Cached)),
    (Store::Streaming, Some(Store::Streaming)),
];

fn instruction_sets() -> impl Iterator<Item = Isa> {
    [Isa::Baseline, Isa::Avx2, Isa::Avx512].into_iter().filter(|&isa| isa <= Isa::best())
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.next() as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.next() as u8).collect()
    }

    /// An offset into a page: often aligned to an element or a vector, often to nothing.
    fn offset(&mut self) -> usize {
        self.below(64) * self.pick(&[0, 1, 4, 16, 64])
    }
}

/// Bytes at a chosen offset into a page, between guards.
struct Buffer {
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl Buffer {
    const GUARD: [u8; 256] = [0xa5; 256];

    fn blank(len: usize, offset: usize) -> Self {
        let memory = vec![Self::GUARD[0]; len + 4096 + 2 * Self::GUARD.len()];
        let start = Self::GUARD.len() + offset.wrapping_sub(memory.as_ptr().addr() + Self::GUARD.len()) % 4096;
        Self { memory, start, len }
    }

    fn holding(bytes: &[u8], offset: usize) -> Self {
        let mut buffer = Self::blank(bytes.len(), offset);
        buffer.memory[buffer.start..][..bytes.len()].copy_from_slice(bytes);
        buffer
    }

    fn at(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.start)
    }

    fn sink(&mut self, store: Store) -> Sink {
        Sink { at: self.at(), store }
    }

    /// The bytes, after checking the guards.
    fn contents(&self) -> &[u8] {
        let end = self.start + self.len;
        assert!(self.memory[..self.start].ends_with(&Self::GUARD), "written before the start");
        assert!(self.memory[end..].starts_with(&Self::GUARD), "written past the end");
        &self.memory[self.start..end]
    }
}
