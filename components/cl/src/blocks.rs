//! A buffer seen as one block for each rank, and the operands of an algorithm.

use std::ops::Range;

use allhands_schedule::{Builder, Slot, Span};

use crate::Neighbors;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Blocks<'a> {
    /// Back to back and equal, except that those at the end of `whole` are cut short.
    Even { whole: Span, block: usize },
    /// Back to back. `starts` has one more entry than there are blocks.
    Packed { whole: Span, starts: &'a [usize] },
    /// Anywhere. Whether they happen to touch is known to this rank alone, so nothing may rely on it.
    Listed(&'a [Span]),
}

impl From<Span> for Blocks<'_> {
    fn from(whole: Span) -> Self {
        Self::Even { whole, block: whole.len }
    }
}

impl Blocks<'_> {
    pub const NONE: Self = Self::Even { whole: Span::EMPTY, block: 0 };

    /// `whole` cut into `parts` blocks of whole elements.
    pub fn split(whole: Span, parts: usize, element: usize) -> Self {
        Self::Even { whole, block: (whole.len / element).div_ceil(parts) * element }
    }

    pub fn at(self, index: usize) -> Span {
        match self {
            Self::Listed(spans) => spans[index],
            _ => self.range(index..index + 1),
        }
    }

    /// Consecutive blocks as one span.
    pub fn range(self, Range { start, end }: Range<usize>) -> Span {
        let (whole, from, to) = match self {
            Self::Even { whole, block } => (whole, whole.len.min(start * block), whole.len.min(end * block)),
            Self::Packed { whole, starts } => (whole, starts[start], starts[end]),
            Self::Listed(_) => unreachable!("listed blocks are packed before they are merged"),
        };
        whole.part(from, to - from)
    }

    pub fn whole(self) -> Span {
        match self {
            Self::Even { whole, .. } | Self::Packed { whole, .. } => whole,
            Self::Listed(_) => unreachable!("listed blocks are packed before they are merged"),
        }
    }

    /// The same blocks in another buffer of the same size.
    pub fn moved_to(self, whole: Span) -> Self {
        match self {
            Self::Even { block, .. } => Self::Even { whole, block },
            Self::Packed { starts, .. } => Self::Packed { whole, starts },
            Self::Listed(_) => unreachable!("listed blocks are packed before they are moved"),
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Listed(spans) => spans.iter().map(|span| span.len).sum(),
            _ => self.whole().len,
        }
    }

    pub fn end_in(self, slot: Slot) -> usize {
        let end = |span: &Span| if span.slot == slot && span.len > 0 { span.end() } else { 0 };
        match self {
            Self::Listed(spans) => spans.iter().map(end).max().unwrap_or(0),
            _ => end(&self.whole()),
        }
    }
}

/// The operands of an algorithm.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Args<'a> {
    pub root: usize,
    pub src: Blocks<'a>,
    pub dst: Blocks<'a>,
    pub radix: usize,
    pub neighbors: Neighbors<'a>,
}

impl<'a> Args<'a> {
    pub fn new(root: usize, src: impl Into<Blocks<'a>>, dst: impl Into<Blocks<'a>>) -> Self {
        Self { root, src: src.into(), dst: dst.into(), radix: 2, neighbors: Neighbors::NONE }
    }

    /// The input and the output, where each is one vector.
    pub fn vectors(self) -> (Span, Span) {
        (self.src.whole(), self.dst.whole())
    }
}

/// Memory with blocks of given sizes back to back.
pub(crate) struct Pack {
    whole: Span,
    starts: Vec<usize>,
}

impl Pack {
    /// In fresh scratch.
    pub fn new(builder: &mut Builder, sizes: impl IntoIterator<Item = usize>) -> Self {
        let starts = starts_of(sizes);
        Self { whole: builder.scratch(starts[starts.len() - 1]), starts }
    }

    /// In `whole`, which the blocks fill.
    pub fn within(whole: Span, sizes: impl IntoIterator<Item = usize>) -> Self {
        Self { whole, starts: starts_of(sizes) }
    }

    /// A packed copy of `count` blocks.
    pub fn copy_of(builder: &mut Builder, blocks: Blocks, count: usize) -> Self {
        let pack = Self::new(builder, (0..count).map(|index| blocks.at(index).len));
        for index in 0..count {
            builder.copy(blocks.at(index), pack.blocks().at(index));
        }
        pack
    }

    pub fn blocks(&self) -> Blocks<'_> {
        Blocks::Packed { whole: self.whole, starts: &self.starts }
    }
}

/// Where blocks of these sizes start if they are back to back, and where the last ends.
fn starts_of(sizes: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut starts = vec![0];
    for size in sizes {
        starts.push(starts[starts.len() - 1] + size);
    }
    starts
}

/// Runs `read` on `blocks` if they are back to back, and otherwise on a packed copy.
pub(crate) fn with_packed(builder: &mut Builder, blocks: Blocks, read: impl FnOnce(&mut Builder, Blocks)) {
    let Blocks::Listed(spans) = blocks else { return read(builder, blocks) };
    let pack = Pack::copy_of(builder, blocks, spans.len());
    read(builder, pack.blocks());
}
