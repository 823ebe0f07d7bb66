//! Hands out the chunks of one rank's blocks. It does no I/O.
//!
//! A block holds chunks of one size, a power of two, and takes another size once all of them are free. Past the mapped
//! blocks come the spilled ones, each of which is one chunk. There is no end to those, so no peer can use them up.

use std::ops::Range;

use super::segment::{BLOCK_BYTES, MAPPED_BLOCKS};

/// The smallest chunk.
pub(super) const PAGE: usize = 4096;
pub(super) const PAGES_IN_BLOCK: usize = BLOCK_BYTES / PAGE;
const SIZES: usize = PAGES_IN_BLOCK.ilog2() as usize + 1;

/// The number of a chunk's first page among those of all blocks.
pub(super) type ChunkId = u32;

#[derive(Clone)]
struct Block {
    /// Its chunks have two to the power of this many pages. `None` until it is cut up.
    size: Option<usize>,
    /// For each chunk's first page: the slots that point at it, plus one while it is a send buffer.
    users: [u16; PAGES_IN_BLOCK],
    chunks_in_use: usize,
    was_used: bool,
}

const UNUSED: Block = Block { size: None, users: [0; PAGES_IN_BLOCK], chunks_in_use: 0, was_used: false };

#[derive(Default)]
struct Size {
    /// The latest freed comes first, as it is the likeliest to be in cache.
    free: Vec<ChunkId>,
    /// The pages of the newest block that have never been handed out.
    fresh: Range<usize>,
    in_use: usize,
}

#[derive(Default)]
pub(super) struct Chunks {
    blocks: Vec<Block>,
    sizes: [Size; SIZES],
    free_spilled: Vec<ChunkId>,
}

impl Chunks {
    /// How many chunks of the size for `len` are in use, if none is free.
    #[inline]
    pub fn all_in_use(&self, len: usize) -> Option<usize> {
        let size = &self.sizes[size_for(len)];
        size.free.is_empty().then_some(size.in_use)
    }

    /// A mapped chunk with one user and room for `len` bytes, if there is one.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<ChunkId> {
        let size = size_for(len);
        let id = self.sizes[size].free.pop().or_else(|| self.take_fresh(size))?;
        self.sizes[size].in_use += 1;
        Some(self.begin_use(id))
    }

    #[cold]
    pub fn take_spilled(&mut self) -> ChunkId {
        let id = self.free_spilled.pop().unwrap_or_else(|| {
            self.blocks.resize(self.blocks.len().max(MAPPED_BLOCKS) + 1, UNUSED);
            ((self.blocks.len() - 1) * PAGES_IN_BLOCK) as ChunkId
        });
        self.begin_use(id)
    }

    #[inline]
    pub fn share(&mut self, id: ChunkId) {
        self.blocks[block_of(id)].users[page_of(id)] += 1;
    }

    #[inline]
    pub fn release(&mut self, id: ChunkId) {
        let block = &mut self.blocks[block_of(id)];
        block.users[page_of(id)] -= 1;
        if block.users[page_of(id)] > 0 {
            return;
        }
        block.chunks_in_use -= 1;
        match block.size {
            Some(size) => {
                self.sizes[size].in_use -= 1;
                self.sizes[size].free.push(id);
            }
            None => self.free_spilled.push(id),
        }
    }

    /// The blocks that nothing has used since the last call.
    pub fn idle_blocks(&mut self) -> impl Iterator<Item = usize> {
        self.blocks.iter_mut().enumerate().filter_map(|(number, block)| {
            (block.chunks_in_use == 0 && !std::mem::take(&mut block.was_used)).then_some(number)
        })
    }

    #[inline]
    fn begin_use(&mut self, id: ChunkId) -> ChunkId {
        let block = &mut self.blocks[block_of(id)];
        block.chunks_in_use += 1;
        block.was_used = true;
        block.users[page_of(id)] = 1;
        id
    }

    #[cold]
    fn take_fresh(&mut self, size: usize) -> Option<ChunkId> {
        if self.sizes[size].fresh.is_empty() {
            let block = self.empty_block()?;
            self.blocks[block].size = Some(size);
            self.sizes[size].fresh = block * PAGES_IN_BLOCK..(block + 1) * PAGES_IN_BLOCK;
        }
        let id = self.sizes[size].fresh.start;
        self.sizes[size].fresh.start += 1 << size;
        Some(id as ChunkId)
    }

    /// A mapped block that is new, or else one that another size can do without.
    fn empty_block(&mut self) -> Option<usize> {
        if self.blocks.len() < MAPPED_BLOCKS {
            self.blocks.push(UNUSED);
            return Some(self.blocks.len() - 1);
        }
        let block = self.blocks[..MAPPED_BLOCKS].iter().position(|block| block.chunks_in_use == 0)?;
        if let Some(size) = self.blocks[block].size.map(|size| &mut self.sizes[size]) {
            size.free.retain(|id| block_of(*id) != block);
            if size.fresh.start / PAGES_IN_BLOCK == block {
                size.fresh = 0..0;
            }
        }
        Some(block)
    }
}

#[inline]
pub(super) fn block_of(id: ChunkId) -> usize {
    id as usize / PAGES_IN_BLOCK
}

#[inline]
pub(super) fn page_of(id: ChunkId) -> usize {
    id as usize % PAGES_IN_BLOCK
}

#[inline]
fn size_for(len: usize) -> usize {
    len.div_ceil(PAGE).next_power_of_two().ilog2() as usize
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn chunks_in_use_never_overlap_and_all_come_back(steps in vec((1..=BLOCK_BYTES, 0..8u32, any::<usize>()), 600)) {
            let mut chunks = Chunks::default();
            let mut held: Vec<(ChunkId, Range<usize>)> = Vec::new();
            for (len, shift, pick) in steps {
                if pick % 3 == 0 && !held.is_empty() {
                    chunks.release(held.swap_remove(pick % held.len()).0);
                    continue;
                }
                let len = (len >> shift).max(1);
                let id = chunks.take(len).unwrap_or_else(|| chunks.take_spilled());
                let new = id as usize * PAGE..id as usize * PAGE + len;
                prop_assert!(held.iter().all(|(_, old)| old.end <= new.start || new.end <= old.start));
                held.push((id, new));
            }
            for (id, _) in held {
                chunks.release(id);
            }
            prop_assert_eq!(std::iter::from_fn(|| chunks.take(BLOCK_BYTES)).count(), MAPPED_BLOCKS);
        }
    }
}
