//! A copy of a post's buffers in pinned memory, at the same offsets, for whoever cannot reach the buffers themselves.

use allhands_cl::Aliasing;
use allhands_schedule::Collective::{Bcast, Exscan, ReduceScatter, ReduceScatterv};
use allhands_schedule::{Region, Slot, Span};

use crate::plan::{Post, Prepared};

/// Suits any element, and the kernels' vectors.
const ALIGNMENT: usize = 256;

/// Which bytes of which buffers it needs.
pub(super) struct Image {
    regions: [Region; 2],
    /// Zero for a buffer that is used where it is.
    lens: [usize; 2],
    inputs: Vec<Span>,
    outputs: Vec<Span>,
}

/// Some bytes of a buffer, and their place in the image.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub slot: Slot,
    pub original: usize,
    pub copy: usize,
    pub len: usize,
}

impl Image {
    pub fn new(post: &Post, is_copied: [bool; 2]) -> Self {
        let mut image = Self { regions: post.regions, lens: [0; 2], inputs: Vec::new(), outputs: Vec::new() };
        if is_copied == [false; 2] {
            return image;
        }
        let [inputs, outputs] = match &post.prepared {
            Some(prepared) => spans_of(prepared),
            None => {
                let [data, buffer] =
                    [Slot::Src, Slot::Dst].map(|slot| Span::new(slot, 0, post.regions[slot as usize].len()));
                // A message may be shorter than its buffer, whose other bytes must come back as they were.
                [vec![data, buffer], vec![buffer]]
            }
        };
        let lens = post.prepared.as_deref().map_or(post.regions.map(Region::len), extents_of);
        image.lens = [0, 1].map(|slot| if is_copied[slot] { lens[slot] } else { 0 });
        image.inputs = merged(inputs, is_copied);
        image.outputs = merged(outputs, is_copied);
        image
    }

    /// The pinned memory that it needs.
    pub fn bytes(&self) -> usize {
        self.lens.iter().map(|len| len.next_multiple_of(ALIGNMENT)).sum()
    }

    /// The input and the output to work on, if the image starts at `base`.
    ///
    /// # Safety
    /// That memory has its bytes, and is this post's alone for as long as the regions are used.
    pub unsafe fn regions(&self, base: usize) -> [Region; 2] {
        [0, 1].map(|slot| match self.lens[slot] {
            0 => self.regions[slot],
            // SAFETY: the caller's promise.
            len => unsafe { Region::new(std::ptr::with_exposed_provenance(self.start_of(slot, base)), len) },
        })
    }

    /// What must be copied there before the work.
    pub fn inputs(&self, base: usize) -> impl Iterator<Item = Part> {
        self.inputs.iter().map(move |span| self.part(*span, base))
    }

    /// What must be copied back after it.
    pub fn outputs(&self, base: usize) -> impl Iterator<Item = Part> {
        self.outputs.iter().map(move |span| self.part(*span, base))
    }

    fn part(&self, Span { slot, offset, len }: Span, base: usize) -> Part {
        let original = self.regions[slot as usize].address() + offset;
        Part { slot, original, copy: self.start_of(slot as usize, base) + offset, len }
    }

    fn start_of(&self, slot: usize, base: usize) -> usize {
        base + slot * self.lens[0].next_multiple_of(ALIGNMENT)
    }
}

/// How far the call reaches into its input and its output.
pub(super) fn extents_of(prepared: &Prepared) -> [usize; 2] {
    match &prepared.resizer {
        _ if prepared.call.shape.collective.is_dataless() => [0; 2],
        // A resized plan knows only the bytes that it touches.
        Some(_) => prepared.call.extents(prepared.layout.me, prepared.layout.members().len()),
        None => prepared.extents,
    }
}

/// The block of a reduce-scatter that must end up at the start of its buffer, unless it is there already.
pub(super) fn block_to_move(prepared: &Prepared) -> Option<Span> {
    let shape = prepared.call.shape;
    if shape.aliasing != Aliasing::InPlaceAtStart || !matches!(shape.collective, ReduceScatter | ReduceScatterv) {
        return None;
    }
    let [_, outputs] = prepared.call.blocks(prepared.layout.me, prepared.layout.members().len());
    Some(outputs[0]).filter(|own| own.offset > 0 && own.len > 0)
}

/// What this rank reads, and what it writes.
fn spans_of(prepared: &Prepared) -> [Vec<Span>; 2] {
    let me = prepared.layout.me;
    let shape = prepared.call.shape;
    let [inputs, outputs] = prepared.call.blocks(me, prepared.layout.members().len());
    match shape.collective {
        collective if collective.is_dataless() => Default::default(),
        Bcast if me == shape.root as usize => [inputs, Vec::new()],
        Bcast => [Vec::new(), outputs],
        Exscan if me == 0 => [inputs, Vec::new()],
        _ => [inputs, block_to_move(prepared).map_or(outputs, |own| vec![Span { offset: 0, ..own }])],
    }
}

fn merged(mut spans: Vec<Span>, is_copied: [bool; 2]) -> Vec<Span> {
    spans.retain(|span| span.len > 0 && is_copied[span.slot as usize]);
    spans.sort_unstable_by_key(|span| (span.slot as usize, span.offset));
    spans.dedup_by(|next, last| {
        let touches = next.slot == last.slot && next.offset <= last.end();
        if touches {
            last.len = last.end().max(next.end()) - last.offset;
        }
        touches
    });
    spans
}
