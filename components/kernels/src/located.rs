//! A value with its location, and the minimum and maximum of those.

use std::cmp::Ordering;
use std::marker::PhantomData;

use crate::combine::Combine;
use crate::element::Element;

/// The bytes in a value with its location: the value, zeros up to 8 bytes, and the location as a `u64`.
pub const LOCATED_BYTES: usize = 16;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Located<E> {
    value: [u8; 8],
    location: u64,
    element: PhantomData<E>,
}

pub(crate) struct Minloc;
pub(crate) struct Maxloc;

impl<E: Element<Wide: PartialOrd>> Located<E> {
    #[inline(always)]
    fn value(self) -> E::Wide {
        const { assert!(size_of::<E>() <= 8 && size_of::<Self>() == LOCATED_BYTES) };
        // SAFETY: the bytes hold an element, and any bits are valid.
        unsafe { self.value.as_ptr().cast::<E>().read_unaligned() }.widen()
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.value().partial_cmp(&self.value()).is_none()
    }

    /// The one whose value compares as `winner` with the other's. Of equal values it takes the lower location, and then
    /// the lower bytes, so that the result never depends on the order.
    #[inline(always)]
    fn pick(self, other: Self, winner: Ordering) -> Self {
        let by_value = match self.value().partial_cmp(&other.value()) {
            Some(order) if winner == Ordering::Less => order,
            Some(order) => order.reverse(),
            None => other.is_nan().cmp(&self.is_nan()),
        };
        let by_location = || (self.location, self.value).cmp(&(other.location, other.value));
        if by_value.then_with(by_location).is_le() { self } else { other }
    }
}

impl<E: Copy> Element for Located<E> {
    type Wide = Self;

    #[inline(always)]
    fn widen(self) -> Self {
        self
    }

    #[inline(always)]
    fn narrow(wide: Self) -> Self {
        wide
    }

    /// These have no average.
    #[inline(always)]
    fn divide(wide: Self, _: u32) -> Self {
        wide
    }
}

impl<E: Element<Wide: PartialOrd>> Combine<Located<E>> for Minloc {
    #[inline(always)]
    fn combine(left: Located<E>, right: Located<E>) -> Located<E> {
        left.pick(right, Ordering::Less)
    }
}

impl<E: Element<Wide: PartialOrd>> Combine<Located<E>> for Maxloc {
    #[inline(always)]
    fn combine(left: Located<E>, right: Located<E>) -> Located<E> {
        left.pick(right, Ordering::Greater)
    }
}
