//! Buffers in this rank's part of the segment. Node peers read them where they are, so sending from them needs no copy.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use super::Segment;
use crate::os;

const PAGE: usize = 4096;

/// Hands out whole pages.
#[derive(Debug)]
pub struct Heap {
    segment: Arc<Segment>,
    /// The end of each buffer in use, by its start.
    used: Mutex<BTreeMap<usize, usize>>,
}

/// Page-aligned memory that is zero at first. It stays mapped until it is dropped, also past its context.
#[derive(Debug)]
pub struct SharedMemory {
    heap: Arc<Heap>,
    offset: usize,
    len: usize,
}

impl Heap {
    /// This rank's heap in a segment.
    pub fn new(segment: Arc<Segment>) -> Arc<Self> {
        Arc::new(Self { segment, used: Mutex::default() })
    }

    /// The first gap that holds `len` bytes.
    pub fn allocate(self: &Arc<Self>, len: usize) -> io::Result<SharedMemory> {
        let capacity = self.segment.heap.len();
        let full = || io::Error::other(format!("no room for {len} bytes among the {capacity} for shared buffers"));
        let len = len.max(1).checked_next_multiple_of(PAGE).ok_or_else(full)?;
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let gap_starts = [self.segment.heap.start].into_iter().chain(used.values().copied());
        let gap_ends = used.keys().copied().chain([self.segment.heap.end]);
        let (offset, _) = gap_starts.zip(gap_ends).find(|(start, end)| end - start >= len).ok_or_else(full)?;
        os::commit(&self.segment.file, offset, len)?;
        used.insert(offset, offset + len);
        Ok(SharedMemory { heap: self.clone(), offset, len })
    }
}

impl SharedMemory {
    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.heap.segment.region(self.offset, self.len).expect("a heap is mapped").start()
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // Pages that could not be zeroed are never handed out again.
        if os::discard(&self.heap.segment.file, self.offset, self.len).is_ok() {
            self.heap.used.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.offset);
        }
    }
}
