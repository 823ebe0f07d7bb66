//! Lets the host read and write device memory through a small cache of pinned pages.
//!
//! The next page is fetched while this one is read, and a full page is written back while the next one fills. Calls
//! share the pages and evict each other's, so none ever waits for another.
//!
//! A post reads and writes through its [`View`], calls `write_back`, waits for the stream, and calls `forget`. A read
//! sees all earlier writes, and only bytes that were written go back to the device.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::memory::Pinned;
use crate::queue::Queue;
use crate::{Context, Event};

const PAGES: usize = 32;
const SMALLEST_PAGE: usize = 4 << 10;

/// The device memory of one post.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// Differs from that of every other post that is running.
    pub owner: u64,
    /// Sorted, disjoint address ranges, each within one allocation. Nothing else is touched.
    pub ranges: &'a [Range<usize>],
}

impl View<'_> {
    /// The range that holds an address.
    #[inline]
    pub fn range_at(&self, address: usize) -> Option<&Range<usize>> {
        self.ranges
            .get(self.ranges.partition_point(|range| range.end <= address))
            .filter(|range| range.start <= address)
    }
}

struct Page {
    pinned: usize,
    owner: u64,
    /// The device memory that it stands for; empty if none.
    covers: Range<usize>,
    is_loaded: bool,
    /// Disjoint ranges of addresses that the device has yet to get.
    written: SmallVec<[Range<usize>; 2]>,
    last_copy: Event,
    is_copying: bool,
    last_use: u64,
}

pub(crate) struct Staging {
    pages: Vec<Page>,
    page_bytes: usize,
    uses: u64,
    pub memory: Pinned,
}

impl Staging {
    /// Takes up to `limit` bytes: less, with smaller pages, if memory is short.
    pub fn new(context: &Arc<Context>, limit: usize) -> Result<Self> {
        let mut page_bytes = (limit / PAGES / SMALLEST_PAGE).max(1) * SMALLEST_PAGE;
        let memory = loop {
            match Pinned::new(context, PAGES * page_bytes) {
                Err(Error::OutOfMemory(_)) if page_bytes > SMALLEST_PAGE => {
                    page_bytes = page_bytes / SMALLEST_PAGE / 2 * SMALLEST_PAGE;
                }
                Err(error) => {
                    let wanted =
                        format!("{limit} bytes of pinned memory were wanted, or at least {}", PAGES * page_bytes);
                    return Err(error.wanting(&wanted, "ALLHANDS_CUDA_STAGING sets the amount"));
                }
                Ok(memory) => break memory,
            }
        };
        let pages = (0..PAGES).map(|index| Page::new(context, memory.address + index * page_bytes));
        Ok(Self { pages: pages.collect::<Result<_>>()?, page_bytes, uses: 0, memory })
    }

    pub fn read(&mut self, queue: &mut Queue, view: View, mut address: usize, mut into: &mut [u8]) -> Result<()> {
        while !into.is_empty() {
            let page = self.page_at(queue, view, address)?;
            let wanted = address..page.covers.end.min(address + into.len());
            let next = page.covers.end;
            let is_fetched = !page.has_written(&wanted);
            if is_fetched {
                page.load(queue)?;
            }
            if is_fetched && view.range_at(next).is_some() {
                self.page_at(queue, view, next)?.load_if_untouched(queue)?;
            }
            let (part, rest) = into.split_at_mut(wanted.len());
            part.copy_from_slice(self.page_at(queue, view, address)?.bytes(&wanted)?);
            address = wanted.end;
            into = rest;
        }
        Ok(())
    }

    pub fn write(&mut self, queue: &mut Queue, view: View, mut address: usize, mut from: &[u8]) -> Result<()> {
        while !from.is_empty() {
            let page = self.page_at(queue, view, address)?;
            let wanted = address..page.covers.end.min(address + from.len());
            let (part, rest) = from.split_at(wanted.len());
            page.bytes(&wanted)?.copy_from_slice(part);
            address = wanted.end;
            from = rest;
            page.note_written(wanted);
            if page.has_written(&page.covers) {
                page.is_loaded = true;
                page.write_back(queue)?;
            }
        }
        Ok(())
    }

    /// Queues the copies of all that a post has written.
    pub fn write_back(&mut self, queue: &mut Queue, owner: u64) -> Result<()> {
        self.pages.iter_mut().filter(|page| page.owner == owner).try_for_each(|page| page.write_back(queue))
    }

    /// Queues the copies of what a post has written in the pages that hold some addresses, and frees those pages.
    pub fn evict(&mut self, queue: &mut Queue, owner: u64, addresses: &Range<usize>) -> Result<()> {
        let overlaps = |page: &Page| page.covers.start < addresses.end && addresses.start < page.covers.end;
        for page in self.pages.iter_mut().filter(|page| page.owner == owner && overlaps(page)) {
            page.write_back(queue)?;
            page.covers = 0..0;
            page.last_use = 0;
        }
        Ok(())
    }

    /// Frees a post's pages, and drops what has not been written back.
    pub fn forget(&mut self, owner: u64) {
        for page in self.pages.iter_mut().filter(|page| page.owner == owner) {
            page.covers = 0..0;
            page.last_use = 0;
            page.written.clear();
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.pages.iter().any(|page| !page.covers.is_empty())
    }

    fn page_at(&mut self, queue: &mut Queue, view: View, address: usize) -> Result<&mut Page> {
        let known = self.pages.iter().position(|page| page.owner == view.owner && page.covers.contains(&address));
        let index = known.or_else(|| (0..PAGES).min_by_key(|index| self.pages[*index].last_use)).unwrap_or(0);
        let page = &mut self.pages[index];
        if known.is_none() {
            let outside = || Error::Invalid("a buffer lies partly on the GPU and partly elsewhere".into());
            let range = view.range_at(address).ok_or_else(outside)?;
            let start = address - (address - range.start) % self.page_bytes;
            page.write_back(queue)?;
            page.owner = view.owner;
            page.is_loaded = false;
            page.covers = start..range.end.min(start + self.page_bytes);
        }
        self.uses += 1;
        page.last_use = self.uses;
        Ok(page)
    }
}

impl Page {
    fn new(context: &Arc<Context>, pinned: usize) -> Result<Self> {
        let last_copy = Event::new(context)?;
        let written = SmallVec::new();
        Ok(Self {
            pinned,
            owner: 0,
            covers: 0..0,
            is_loaded: false,
            written,
            last_copy,
            is_copying: false,
            last_use: 0,
        })
    }

    /// The pinned copy of some addresses, once the device is done with it.
    fn bytes(&mut self, addresses: &Range<usize>) -> Result<&mut [u8]> {
        if std::mem::take(&mut self.is_copying) {
            self.last_copy.wait()?;
        }
        let start = std::ptr::with_exposed_provenance_mut(self.pinned + addresses.start - self.covers.start);
        // SAFETY: the addresses are among those that this page covers, and no copy is using it.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, addresses.len()) })
    }

    fn has_written(&self, wanted: &Range<usize>) -> bool {
        self.written.iter().any(|range| range.start <= wanted.start && wanted.end <= range.end)
    }

    fn note_written(&mut self, mut new: Range<usize>) {
        self.written.retain(|old| {
            let is_apart = old.end < new.start || new.end < old.start;
            if !is_apart {
                new = old.start.min(new.start)..old.end.max(new.end);
            }
            is_apart
        });
        self.written.push(new);
    }

    fn load_if_untouched(&mut self, queue: &mut Queue) -> Result<()> {
        if self.written.is_empty() { self.load(queue) } else { Ok(()) }
    }

    fn load(&mut self, queue: &mut Queue) -> Result<()> {
        if !self.is_loaded {
            self.write_back(queue)?;
            self.copy(queue, self.covers.start, self.pinned, self.covers.len())?;
            self.is_loaded = true;
        }
        Ok(())
    }

    fn write_back(&mut self, queue: &mut Queue) -> Result<()> {
        while let Some(range) = self.written.pop() {
            self.copy(queue, self.pinned + range.start - self.covers.start, range.start, range.len())?;
        }
        Ok(())
    }

    fn copy(&mut self, queue: &mut Queue, from: usize, to: usize, len: usize) -> Result<()> {
        // SAFETY: one side is this page, which the host leaves alone until the event, and the other is in a view, which
        // the worker's caller vouched for.
        unsafe { queue.copy(from, to, len) }?;
        self.is_copying = true;
        self.last_copy.record(queue.stream.raw())
    }
}
