//! Buffers in host memory.

use std::sync::{Arc, LazyLock};

use allhands_schedule::{MAX_NETWORK_MESSAGE_BYTES, Rank, Region};
use allhands_tl::shm::{Heap, SharedMemory};

use super::{Pattern, Platform};

#[derive(Default)]
pub struct Host {
    /// Each rank's shared heap, if its buffers are to be there.
    heaps: Vec<Arc<Heap>>,
    shared: Vec<SharedMemory>,
    private: Vec<Vec<u8>>,
}

impl Host {
    pub fn with_heaps(heaps: Vec<Arc<Heap>>) -> Self {
        Self { heaps, ..Self::default() }
    }
}

impl Platform for Host {
    fn allocate(&mut self, rank: Rank, len: usize) -> Region {
        let start = if let Some(heap) = self.heaps.get(rank as usize) {
            self.shared.push(heap.allocate(len).unwrap());
            self.shared.last().unwrap().start()
        } else {
            self.private.push(vec![0; len]);
            self.private.last_mut().unwrap().as_mut_ptr()
        };
        // SAFETY: the memory has this length, and the job frees it only when no operation is pending.
        unsafe { Region::new(start, len) }
    }

    fn free_all(&mut self) {
        self.shared.clear();
        self.private.clear();
    }

    fn fill(&mut self, region: Region, pattern: Pattern) {
        write(region, bytes_of(pattern, region.len()));
    }

    fn holds(&self, region: Region, pattern: Pattern) -> bool {
        read(region) == bytes_of(pattern, region.len())
    }
}

/// Each pattern starts at another place in one random sequence.
pub fn bytes_of(pattern: Pattern, len: usize) -> &'static [u8] {
    static RANDOM: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; usize::from(Pattern::MAX) + MAX_NETWORK_MESSAGE_BYTES];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        bytes
    });
    &RANDOM[pattern.into()..][..len]
}

pub fn read(region: Region) -> Vec<u8> {
    if region.is_empty() {
        return Vec::new();
    }
    // SAFETY: the region's maker vouched for it.
    unsafe { std::slice::from_raw_parts(region.start(), region.len()) }.to_vec()
}

pub fn write(region: Region, bytes: &[u8]) {
    assert_eq!(region.len(), bytes.len());
    // SAFETY: the region's maker vouched for it.
    unsafe { region.start().copy_from(bytes.as_ptr(), bytes.len()) };
}
