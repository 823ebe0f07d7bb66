//! The fold itself, generic over the element, the operation and the number of lanes.

use std::marker::PhantomData;

use crate::combine::Combine;
use crate::element::{Element, map};
use crate::isa::{BASELINE, Loop};
use crate::registers::opaque;
use crate::sink::{Sink, Sinks, Store};

/// The arguments of a fold.
#[derive(Clone, Copy)]
pub(crate) struct Fold<'a> {
    pub leftmost: *const u8,
    pub others: &'a [*const u8],
    pub sinks: Sinks,
    pub divisor: Option<u32>,
}

impl<'a> Fold<'a> {
    /// Two inputs and one cached sink.
    #[inline(always)]
    fn of_pair(left: *const u8, right: &'a [*const u8; 1], at: *mut u8) -> Self {
        let sinks = Sinks { first: Sink { at, store: Store::Cached }, second: None };
        Self { leftmost: left, others: right, sinks, divisor: None }
    }

    /// The `N` results at `offset`, where every input must have as many elements. All inputs are read before anything
    /// is written, which is why a sink may be one of them.
    #[inline(always)]
    unsafe fn lanes<E: Element, C: Combine<E::Wide>, const WIDTH: usize, const N: usize>(
        self,
        offset: usize,
    ) -> [E; N] {
        // SAFETY: the caller guarantees that the elements exist and that the processor has `WIDTH`.
        unsafe {
            let mut total = load::<E, WIDTH, N>(self.leftmost.add(offset));
            for input in self.others {
                let next = load::<E, WIDTH, N>(input.add(offset));
                for lane in 0..N {
                    total[lane] = C::combine(total[lane], next[lane]);
                }
                total = opaque::<WIDTH, _>(total);
            }
            if let Some(divisor) = self.divisor {
                total = opaque::<WIDTH, _>(map(opaque::<WIDTH, _>(total), |wide| E::divide(wide, divisor)));
            }
            opaque::<WIDTH, _>(E::narrow_all::<WIDTH, N>(opaque::<WIDTH, _>(total)))
        }
    }
}

#[inline(always)]
unsafe fn load<E: Element, const WIDTH: usize, const N: usize>(from: *const u8) -> [E::Wide; N] {
    // SAFETY: the caller guarantees that the elements exist and that the processor has `WIDTH`. Any bits are valid.
    unsafe { opaque::<WIDTH, _>(E::widen_all::<WIDTH, N>(from.cast::<[E; N]>().read_unaligned())) }
}

/// The vector loop, for a whole number of blocks of `N` elements each.
pub(crate) struct Blocks<E, C, const N: usize>(PhantomData<(E, C)>);

impl<E: Element, C: Combine<E::Wide>, const N: usize> Loop for Blocks<E, C, N> {
    type Operands<'a> = Fold<'a>;

    #[inline(always)]
    unsafe fn run<const WIDTH: usize>(fold: &Fold<'_>, start: usize, end: usize) {
        // SAFETY: each is the caller's fold, and the fence follows.
        unsafe {
            match *fold {
                // A fold waits for the lines of another core, and the shorter its loop, the more of those waits overlap.
                // So the commonest one is compiled without any question in it.
                Fold { leftmost, others: &[right], sinks: Sinks { first, second: None }, divisor: None }
                    if first.store != Store::Streaming =>
                {
                    Self::each::<WIDTH>(Fold::of_pair(leftmost, &[right], first.at), start, end)
                }
                fold => Self::each::<WIDTH>(fold, start, end),
            }
        }
        fold.sinks.fence();
    }
}

impl<E: Element, C: Combine<E::Wide>, const N: usize> Blocks<E, C, N> {
    /// A fence must follow.
    #[inline(always)]
    unsafe fn each<const WIDTH: usize>(fold: Fold<'_>, mut offset: usize, end: usize) {
        while offset < end {
            // SAFETY: the block lies in the range.
            unsafe { fold.sinks.write_block::<WIDTH, _>(offset, fold.lanes::<E, C, WIDTH, N>(offset)) };
            offset += size_of::<[E; N]>();
        }
    }
}

/// The loop for short folds and the edges of long ones: `N` elements at a time, then singly.
#[inline(always)]
pub(crate) unsafe fn edge<E: Element, C: Combine<E::Wide>, const N: usize>(
    fold: &Fold<'_>,
    mut offset: usize,
    end: usize,
) {
    while N > 1 && offset + size_of::<[E; N]>() <= end {
        // SAFETY: these elements lie in the range, which the caller guarantees to be valid.
        unsafe { fold.sinks.write(offset, fold.lanes::<E, C, BASELINE, N>(offset)) };
        offset += size_of::<[E; N]>();
    }
    while offset + size_of::<E>() <= end {
        // SAFETY: so does this one.
        unsafe { fold.sinks.write(offset, fold.lanes::<E, C, BASELINE, 1>(offset)) };
        offset += size_of::<E>();
    }
}

/// [`edge`] for the commonest short fold, whose arguments all fit in registers.
pub(crate) unsafe fn pair<E: Element, C: Combine<E::Wide>, const N: usize>(
    left: *const u8,
    right: *const u8,
    at: *mut u8,
    bytes: usize,
) {
    // SAFETY: the caller guarantees that each buffer has `bytes` bytes.
    unsafe { edge::<E, C, N>(&Fold::of_pair(left, &[right], at), 0, bytes) }
}
