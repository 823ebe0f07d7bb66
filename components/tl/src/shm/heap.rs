//! Buffers in this rank's arena. Node peers read them where they are, so sending from them needs no copy.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use super::Arena;
use crate::os;

const PAGE: usize = 4096;

/// Hands out whole pages from the end of an arena.
#[derive(Debug)]
pub struct Heap {
    arena: Arc<Arena>,
    file: Arc<File>,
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
    /// The heap of an arena that this rank created.
    pub fn new(arena: Arc<Arena>, file: Arc<File>) -> Arc<Self> {
        Arc::new(Self { arena, file, used: Mutex::default() })
    }

    /// The first gap that holds `len` bytes.
    pub fn allocate(self: &Arc<Self>, len: usize) -> io::Result<SharedMemory> {
        let capacity = self.arena.size() - self.arena.layout.heap;
        let full = || io::Error::other(format!("no room for {len} bytes among the {capacity} for shared buffers"));
        let len = len.max(1).checked_next_multiple_of(PAGE).ok_or_else(full)?;
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let gap_starts = [self.arena.layout.heap].into_iter().chain(used.values().copied());
        let gap_ends = used.keys().copied().chain([self.arena.size()]);
        let (offset, _) = gap_starts.zip(gap_ends).find(|(start, end)| end - start >= len).ok_or_else(full)?;
        os::commit(&self.file, offset, len)?;
        used.insert(offset, offset + len);
        Ok(SharedMemory { heap: self.clone(), offset, len })
    }
}

impl SharedMemory {
    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.heap.arena.region(self.offset, self.len).expect("a buffer lies in its arena").start()
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // Pages that could not be zeroed are never handed out again.
        if os::discard(&self.heap.file, self.offset, self.len).is_ok() {
            self.heap.used.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.offset);
        }
    }
}
