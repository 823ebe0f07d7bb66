//! Counts and displacements.

use allhands_core::{Slot, Span};

use crate::{Error, Result, View};

/// Each rank's part of a v-form's buffer, in elements. A reference to counts converts into packed blocks.
///
/// ```
/// # use allhands::*; let world = Context::from_env()?.world();
/// let counts = vec![1; world.size()];
/// let displacements = Vec::from_iter((0..world.size()).map(|rank| 2 * rank + 1));
/// let mut all = vec![0; 2 * world.size()];
/// world.run(Call::allgatherv(&[7], &mut all, Blocks::new(&counts).at(&displacements)))?;
/// assert_eq!(all[..2], [0, 7]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    /// `None` for equal shares of the buffer.
    counts: Option<&'a [usize]>,
    displacements: Option<&'a [usize]>,
}

impl<'a, C: AsRef<[usize]> + ?Sized> From<&'a C> for Blocks<'a> {
    fn from(counts: &'a C) -> Self {
        Self::new(counts.as_ref())
    }
}

/// Who has a block: each rank, or each neighbour.
#[derive(Clone, Copy)]
pub(super) struct Owners {
    pub count: usize,
    pub noun: &'static str,
}

impl<'a> Blocks<'a> {
    pub(super) const EQUAL: Self = Self { counts: None, displacements: None };

    /// Blocks with these counts, back to back in rank order.
    #[inline]
    pub fn new(counts: &'a [usize]) -> Self {
        Self { counts: Some(counts), displacements: None }
    }

    /// Starts each block at its displacement instead. Those of an output must not overlap; gaps are left alone.
    #[inline]
    pub fn at(self, displacements: &'a [usize]) -> Self {
        Self { displacements: Some(displacements), ..self }
    }

    /// Appends the bytes of each block of `buffer` to `spans`.
    pub(super) fn measure(self, owners: Owners, buffer: View, slot: Slot, spans: &mut Vec<Span>) -> Result<()> {
        let Owners { count: blocks, noun } = owners;
        for (name, list) in [("counts", self.counts), ("displacements", self.displacements)] {
            if let Some(list) = list
                && list.len() != blocks
            {
                return Err(Error::invalid(format!("{} {name} were given for {blocks} {noun}s", list.len())));
            }
        }
        let size = buffer.element_bytes;
        let len = buffer.bytes / buffer.element_bytes;
        if self.counts.is_none() && !len.is_multiple_of(blocks) {
            return Err(Error::invalid(format!("{len} elements do not divide among {blocks} {noun}s")));
        }
        let mut end = 0;
        for owner in 0..blocks {
            let count = self.counts.map_or_else(|| len / blocks, |list| list[owner]);
            let start = self.displacements.map_or(end, |list| if count == 0 { 0 } else { list[owner] });
            end = start.saturating_add(count);
            if end > len {
                let block = format!("{noun} {owner}'s block of {count} elements at {start}");
                return Err(Error::invalid(format!("{block} reaches past its buffer of {len}")));
            }
            spans.push(Span::new(slot, start * size, count * size));
        }
        Ok(())
    }

    /// Like [`measure`](Self::measure), for blocks that are written.
    pub(super) fn measure_output(self, owners: Owners, buffer: View, spans: &mut Vec<Span>) -> Result<()> {
        self.measure(owners, buffer, Slot::Dst, spans)?;
        // A sorted copy is made at the end of `spans`, so that nothing is allocated.
        let end = spans.len();
        spans.extend_from_within(end - owners.count..);
        spans[end..].sort_unstable_by_key(|span| (span.offset, span.len));
        let overlap = spans[end..].windows(2).find(|pair| pair[0].end() > pair[1].offset).map(|pair| pair[1].offset);
        spans.truncate(end);
        match overlap {
            Some(offset) => {
                Err(Error::invalid(format!("two blocks of dst overlap at element {}", offset / buffer.element_bytes)))
            }
            None => Ok(()),
        }
    }
}
