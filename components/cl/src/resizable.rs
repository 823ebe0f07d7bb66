//! Plans of v-forms that serve other counts.
//!
//! Where an algorithm moves whole blocks, its steps hardly depend on the counts. Its plan is built for placeholder
//! blocks, and then resized for each call. It sends the same messages as one that is built for the call, so ranks need
//! not agree on which they use.

use allhands_schedule::Collective::{self, Allgatherv, Gatherv};
use allhands_schedule::{Bindings, MAX_NETWORK_MESSAGE_BYTES, Plan, SMALL_BYTES, Slot, Span};
use allhands_settings::AlgorithmId;

use crate::cost::class_of_total;
use crate::hier::alltoall::PADDED_BLOCK;
use crate::select::shares_counts;
use crate::{Aliasing, Call, Counts, Group, Planned, Policy, Precision, Refusal, Shape};

/// The placeholders' lengths, which decide whether a plan has a fast path. Up to the first a block goes to many ranks
/// without a send buffer, up to the second it is one chunk in any group, and up to the third in a small one.
const PLACEHOLDER_BYTES: [usize; 4] = [SMALL_BYTES, 8 << 10, 64 << 10, ANY_LENGTH];
const ANY_LENGTH: usize = 2 * MAX_NETWORK_MESSAGE_BYTES;
/// With more blocks than this, a call in which most are empty gets a plan without tasks for those.
const SPARSE_ABOVE: usize = 32;

/// What a plan depends on in the counts of a call: a block's length matters only through its placeholder's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeClass {
    /// An index into [`PLACEHOLDER_BYTES`].
    largest: u8,
    is_sparse: bool,
    /// The logarithm of the total, where all ranks know it and it steers the choice.
    total: u8,
}

impl Counts<'_> {
    /// The class of a v-form with these counts.
    #[inline]
    pub fn size_class(self, collective: Collective) -> SizeClass {
        let longest = self.lens().max().unwrap_or(0);
        let largest = PLACEHOLDER_BYTES[..3].iter().filter(|bytes| longest > **bytes).count() as u8;
        let blocks = self.src_blocks.len() + self.dst_blocks.len();
        let is_sparse = blocks > SPARSE_ABOVE && self.lens().filter(|len| *len > 0).count() < blocks / 4;
        if !shares_counts(collective) {
            // No block goes to more than one rank, so the smallest placeholder would gain nothing.
            return SizeClass { largest: largest.max(1), is_sparse, total: 0 };
        }
        let total = self.lens().skip(1).fold(0, usize::saturating_add);
        SizeClass { largest, is_sparse, total: class_of_total(total).end().ilog2() as u8 }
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
        u64::from(self.total) << 3 | u64::from(self.largest) << 1 | u64::from(self.is_sparse)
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
                Span::new(block.slot, (1 + index) * ANY_LENGTH, self.len_for(block.len))
            };
            blocks.iter().enumerate().map(place).collect()
        };
        let shape = Shape { bytes: self.len_for(call.shape.bytes), ..call.shape };
        Call { shape, src_blocks: apart(&call.src_blocks), dst_blocks: apart(&call.dst_blocks), ..call.clone() }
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
        // An in-place alltoallv may or may not list the blocks of its input.
        let has_same_lists = counts.lens().count() == self.built_for.len();
        has_same_lists && (has_one_pattern || self.pattern(counts).eq(self.built_for.iter().copied()))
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
        let choice = self.choose(team, call)?;
        let exact = || Ok((self.plan_with(choice, team, call), None));
        let Shape { collective, aliasing, average, precision, .. } = call.shape;
        // These two work on a packed copy, as the algorithms that bundle blocks do.
        let moves_result = aliasing == Aliasing::InPlaceAtStart && collective.reduces();
        let divides_first = average && precision == Precision::Float16;
        if !collective.is_uneven() || moves_result || divides_first || !self.chooses_by_class(team, call) {
            return exact();
        }
        let bundles_small_blocks = match choice.algorithm.id {
            AlgorithmId::Pairwise | AlgorithmId::Linear | AlgorithmId::Ring | AlgorithmId::Relay => false,
            AlgorithmId::NodeSplit => true,
            _ => return exact(),
        };
        let rule = Placeholders { class: call.counts().size_class(collective), bundles_small_blocks };
        let placeholder = rule.call_like(call);
        let mut planned = self.plan_with(choice, team, &placeholder);
        let own_slot = if matches!(collective, Gatherv | Allgatherv) { Slot::Src } else { Slot::Dst };
        let counts = placeholder.counts();
        let blocks = (0..counts.lens().count()).map(|place| counts.block(place, own_slot));
        let Some(bindings) = planned.plan.bind(blocks) else { return exact() };
        let resizer = Resizer { rule, built_for: counts.lens().collect(), bindings, own_slot };
        resizer.resize(&mut planned.plan, call.counts());
        Ok((planned, Some(resizer)))
    }
}
