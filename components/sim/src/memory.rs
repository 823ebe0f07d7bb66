//! Virtual memory: each buffer is an interval map, and an address is a buffer's number and an offset.

use std::ops::Range;

use allhands_schedule::Region;

use crate::Violation;
use crate::data::{Run, Runs, covers};

const OFFSET_BITS: u32 = 40;

/// The size of the largest buffer.
pub(crate) const MOST_BYTES: usize = (1 << OFFSET_BITS) - 1;

#[derive(Default)]
struct Buffer {
    runs: Runs,
    /// For a caller's buffer, the ranges that may be written: in rising order, and not touching.
    outputs: Option<Vec<Range<usize>>>,
}

#[derive(Default)]
pub(crate) struct Memory {
    buffers: Vec<Buffer>,
    free: Vec<usize>,
}

impl Memory {
    /// Uninitialised memory of the library's own.
    pub fn allocate(&mut self, len: usize) -> Region {
        let number = self.free.pop().unwrap_or_else(|| {
            self.buffers.push(Buffer::default());
            self.buffers.len() - 1
        });
        // SAFETY: a schedule never touches a region, and the simulator, its only other user, never dereferences one.
        unsafe { Region::new(std::ptr::without_provenance(number << OFFSET_BITS), len) }
    }

    /// A caller's buffer, in which only `outputs` may be written, and only valid data may be read.
    pub fn allocate_guarded(&mut self, len: usize, mut outputs: Vec<Range<usize>>) -> Region {
        outputs.sort_by_key(|range| range.start);
        outputs.dedup_by(|next, range| {
            let touches = range.end == next.start;
            if touches {
                range.end = next.end;
            }
            touches
        });
        let region = self.allocate(len);
        self.buffers[locate(region).0].outputs = Some(outputs);
        region
    }

    pub fn free(&mut self, region: Region) {
        self.buffers[locate(region).0] = Buffer::default();
        self.free.push(locate(region).0);
    }

    /// Replaces all that a buffer holds, as its owner may.
    pub fn fill(&mut self, buffer: Region, runs: Runs) {
        self.buffers[locate(buffer).0].runs = runs;
    }

    /// The runs in a region, counted from its start.
    pub fn peek(&self, region: Region) -> Runs {
        let (number, bytes) = locate(region);
        let runs = &self.buffers[number].runs;
        let clipped = runs[overlapping(runs, &bytes)].iter().filter_map(|run| run.clip(bytes.clone()));
        clipped.map(|run| Run { start: run.start - bytes.start, ..run }).collect()
    }

    /// Uninitialised scratch may be moved about, as padding is. It stays uninitialised wherever it lands.
    pub fn read(&self, region: Region) -> Result<Runs, Violation> {
        let runs = self.peek(region);
        match self.buffers[locate(region).0].outputs {
            Some(_) if !covers(&runs, region.len()) => Err(Violation::UninitialisedRead),
            _ => Ok(runs),
        }
    }

    pub fn write(&mut self, region: Region, new: &[Run]) -> Result<(), Violation> {
        let (number, bytes) = locate(region);
        let Buffer { runs, outputs } = &mut self.buffers[number];
        if let Some(outputs) = outputs {
            let output = outputs.get(outputs.partition_point(|output| output.end < bytes.end));
            if output.is_none_or(|output| output.start > bytes.start) {
                return Err(Violation::ForbiddenWrite { at: bytes.start });
            }
        }
        // Runs that only touch the region are taken too, so that they can merge with the new ones.
        let old = overlapping(runs, &(bytes.start.saturating_sub(1)..bytes.end + 1));
        let before = runs[old.clone()].first().and_then(|run| run.clip(0..bytes.start));
        let after = runs[old.clone()].last().and_then(|run| run.clip(bytes.end..usize::MAX));
        let placed = new.iter().map(|run| Run { start: run.start + bytes.start, ..*run });
        let mut merged: Runs = Runs::new();
        for run in before.into_iter().chain(placed).chain(after) {
            match merged.last_mut() {
                Some(last) if last.is_continued_by(&run) => last.len += run.len,
                _ => merged.push(run),
            }
        }
        runs.drain(old.clone());
        runs.insert_from_slice(old.start, &merged);
        Ok(())
    }
}

fn locate(region: Region) -> (usize, Range<usize>) {
    let offset = region.address() & MOST_BYTES;
    (region.address() >> OFFSET_BITS, offset..offset + region.len())
}

fn overlapping(runs: &[Run], bytes: &Range<usize>) -> Range<usize> {
    runs.partition_point(|run| run.end() <= bytes.start)..runs.partition_point(|run| run.start < bytes.end)
}
