//! Buffers in this rank's part of the segment. Node peers read them where they are, so sending from them needs no copy.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use super::Segment;
use crate::os;

/// The unit of allocation. It does not follow the page size, so that a heap holds the same buffers on every machine.
const GRANULE: usize = 4096;

/// Hands out whole granules.
#[derive(Debug)]
pub struct Heap {
    segment: Arc<Segment>,
    page_bytes: usize,
    /// The end of each buffer in use, by its start.
    used: Mutex<BTreeMap<usize, usize>>,
}

/// Memory that is aligned to 4 KiB and zero at first. It stays mapped until it is dropped, also past its context.
#[derive(Debug)]
pub struct SharedMemory {
    heap: Arc<Heap>,
    offset: usize,
    len: usize,
}

impl Heap {
    /// This rank's heap in a segment.
    pub fn new(segment: Arc<Segment>) -> Arc<Self> {
        Arc::new(Self { segment, page_bytes: rustix::param::page_size(), used: Mutex::default() })
    }

    /// The first gap that holds `len` bytes.
    pub fn allocate(self: &Arc<Self>, len: usize) -> io::Result<SharedMemory> {
        let capacity = self.segment.heap.len();
        let full = || io::Error::other(format!("no room for {len} bytes among the {capacity} for shared buffers"));
        let len = len.max(1).checked_next_multiple_of(GRANULE).ok_or_else(full)?;
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let gap_starts = [self.segment.heap.start].into_iter().chain(used.values().copied());
        let gap_ends = used.keys().copied().chain([self.segment.heap.end]);
        let (offset, _) = gap_starts.zip(gap_ends).find(|(start, end)| end - start >= len).ok_or_else(full)?;
        os::commit(&self.segment.file, offset, len)?;
        used.insert(offset, offset + len);
        Ok(SharedMemory { heap: self.clone(), offset, len })
    }

    /// Zeroes a buffer and takes it back. The system frees a page only if all of it is discarded at once, so that
    /// includes the free granules that share a page with the buffer.
    fn free(&self, offset: usize, len: usize) {
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let gap_start = used.range(..offset).next_back().map_or(self.segment.heap.start, |(_, end)| *end);
        let gap_end = used.range(offset + len..).next().map_or(self.segment.heap.end, |(start, _)| *start);
        let start = gap_start.max(offset - offset % self.page_bytes);
        let end = gap_end.min((offset + len).next_multiple_of(self.page_bytes));
        // Granules that could not be zeroed are never handed out again.
        if os::discard(&self.segment.file, start, end - start).is_ok() {
            used.remove(&offset);
        }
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
        self.heap.free(self.offset, self.len);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::shm::Layout;

    #[test]
    fn a_page_of_any_size_is_discarded_with_its_last_buffer() {
        for page_bytes in [4 << 10, 16 << 10, 64 << 10] {
            let layout = Layout::new(&[1 << 20]);
            let file = Arc::new(layout.create_file().unwrap());
            let segment = Segment::map(file.clone(), layout, 0, None).unwrap();
            let start = segment.heap.start as u64;
            let heap = Arc::new(Heap { segment, page_bytes, used: Mutex::default() });
            let [first, middle, last] = [(); 3].map(|()| heap.allocate(1).unwrap());

            // Ones fill the buffers' pages and the page after them, so that the zeros show what has been discarded.
            let touched = (3 * GRANULE).next_multiple_of(page_bytes);
            let mut bytes = vec![1; touched + page_bytes];
            file.write_all_at(&bytes, start).unwrap();
            drop(middle);
            file.read_exact_at(&mut bytes, start).unwrap();
            assert!(bytes[..3 * GRANULE] == [[1; GRANULE], [0; GRANULE], [1; GRANULE]].concat(), "{page_bytes}");

            drop(first);
            // The last discard must cover its whole page, including what the earlier ones have zeroed.
            let last_page = touched - page_bytes;
            file.write_all_at(&vec![1; page_bytes], start + last_page as u64).unwrap();
            drop(last);
            file.read_exact_at(&mut bytes, start).unwrap();
            assert!(bytes == [vec![0; touched], vec![1; page_bytes]].concat(), "{page_bytes}");
        }
    }
}
