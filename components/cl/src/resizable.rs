//! Plans of alltoallv, gatherv and scatterv that serve other counts.
//!
//! No rank knows all their counts, so the choice of algorithm cannot depend on them, and the steps hardly do. Such a plan
//! is built for placeholder blocks, and then resized for each call. It sends the same messages as one that is built for
//! the call, so ranks need not agree on which they use.

use allhands_schedule::Collective::{self, Alltoallv, Gatherv, Scatterv};
use allhands_schedule::{Bindings, Plan, Slot, Span};
use allhands_settings::AlgorithmId;

use crate::hier::alltoall::PADDED_BLOCK;
use crate::{Call, Counts, Group, Planned, Policy, Refusal, Shape};

/// The placeholders' lengths. Up to the first a block is one chunk in any group, and up to the second in a small one,
/// which decides whether a plan has a fast path. The last stands for any length.
const PLACEHOLDER_BYTES: [usize; 3] = [8 << 10, 64 << 10, 1 << 20];
/// With more blocks than this, a call in which most are empty gets a plan without tasks for those.
const SPARSE_ABOVE: usize = 32;

/// What a plan depends on in the counts of a call: a block's length matters only through its placeholder's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeClass {
    /// An index into [`PLACEHOLDER_BYTES`].
    largest: u8,
    is_sparse: bool,
}

impl Counts<'_> {
    /// `None` if the plans of this collective serve only the counts that they were built for.
    #[inline]
    pub fn size_class(self, collective: Collective) -> Option<SizeClass> {
        if !matches!(collective, Alltoallv | Gatherv | Scatterv) {
            return None;
        }
        let longest = self.lens().max().unwrap_or(0);
        let largest = u8::from(longest > PLACEHOLDER_BYTES[0]) + u8::from(longest > PLACEHOLDER_BYTES[1]);
        let blocks = self.src_blocks.len() + self.dst_blocks.len();
        let is_sparse = blocks > SPARSE_ABOVE && self.lens().filter(|len| *len > 0).count() < blocks / 4;
        Some(SizeClass { largest, is_sparse })
    }

    /// One of the blocks whose [`lens`](Self::lens) are listed.
    #[inline]
    fn block(self, place: usize, own_slot: Slot) -> Span {
        let Some(listed) = place.checked_sub(1) else { return Span::new(own_slot, 0, self.bytes) };
        self.src_blocks.get(listed).copied().unwrap_or_else(|| self.dst_blocks[listed - self.src_blocks.len()])
    }

    #[inline]
    fn lens(self) -> impl Iterator<Item = usize> {
        [self.bytes].into_iter().chain(self.src_blocks.iter().chain(self.dst_blocks).map(|block| block.len))
    }
}

impl SizeClass {
    /// A number that differs between classes.
    #[inline]
    pub fn number(self) -> u64 {
        u64::from(self.largest) << 1 | u64::from(self.is_sparse)
    }
}

/// Fits one plan to other calls that differ only in their counts, and have the same size class.
#[derive(Debug)]
pub struct Resizer {
    rule: Placeholders,
    /// The lengths that the plan was built for.
    built_for: Vec<usize>,
    bindings: Bindings,
    /// Where this rank's own block is, if the lists do not say.
    own_slot: Slot,
}

#[derive(Clone, Copy, Debug)]
struct Placeholders {
    class: SizeClass,
    bundles_small_blocks: bool,
}

impl Placeholders {
    #[inline]
    fn len_for(self, len: usize) -> usize {
        match len {
            0 if self.class.is_sparse => 0,
            ..=PADDED_BLOCK if self.bundles_small_blocks => PADDED_BLOCK,
            _ => PLACEHOLDER_BYTES[usize::from(self.class.largest)],
        }
    }

    /// The listed blocks lie apart from each other, and from an own block at the start of a buffer.
    fn call_like(self, call: &Call) -> Call {
        let apart = |blocks: &[Span]| {
            let place = |(index, block): (usize, &Span)| {
                Span::new(block.slot, (1 + index) * PLACEHOLDER_BYTES[2], self.len_for(block.len))
            };
            blocks.iter().enumerate().map(place).collect()
        };
        let shape = Shape { bytes: self.len_for(call.shape.bytes), ..call.shape };
        Call { shape, src_blocks: apart(&call.src_blocks), dst_blocks: apart(&call.dst_blocks) }
    }
}

impl Resizer {
    /// Calls with the same pattern can share a plan. Mostly all of a size class have the same.
    pub fn pattern(&self, counts: Counts) -> impl Iterator<Item = usize> {
        counts.lens().map(|len| self.rule.len_for(len))
    }

    /// Whether the plan can serve these counts.
    #[inline]
    pub fn fits(&self, counts: Counts) -> bool {
        let has_one_pattern = !self.rule.class.is_sparse && !self.rule.bundles_small_blocks;
        has_one_pattern || self.pattern(counts).eq(self.built_for.iter().copied())
    }

    /// Gives `plan` counts that [`fit`](Self::fits) and have been checked. Gives how far it then reaches into each buffer.
    #[inline]
    pub fn resize(&self, plan: &mut Plan, counts: Counts) -> [usize; 2] {
        plan.resize(&self.bindings, |place| counts.block(place, self.own_slot))
    }
}

impl Policy<'_> {
    /// Like [`plan`](Self::plan), but with a resizer if the call's plan can serve other counts.
    pub fn plan_for_any_counts(&self, team: Group, call: &Call) -> Result<(Planned, Option<Resizer>), Refusal> {
        let exact = || Ok((self.plan(team, call)?, None));
        let Some(class) = call.counts().size_class(call.shape.collective) else { return exact() };
        let bundles_small_blocks = match self.choose(team, call)?.algorithm.id {
            AlgorithmId::Pairwise | AlgorithmId::Linear => false,
            AlgorithmId::NodeSplit => true,
            _ => return exact(),
        };
        let rule = Placeholders { class, bundles_small_blocks };
        let placeholder = rule.call_like(call);
        let mut planned = self.plan(team, &placeholder)?;
        let own_slot = if call.shape.collective == Gatherv { Slot::Src } else { Slot::Dst };
        let counts = placeholder.counts();
        let blocks = (0..counts.lens().count()).map(|place| counts.block(place, own_slot));
        let Some(bindings) = planned.plan.bind(blocks) else { return exact() };
        let resizer = Resizer { rule, built_for: counts.lens().collect(), bindings, own_slot };
        resizer.resize(&mut planned.plan, call.counts());
        Ok((planned, Some(resizer)))
    }
}
