//! A value together with where it was found.

use std::fmt;
use std::marker::PhantomData;

use crate::{Element, Pod, Zeroable};

/// What [`Op::Minloc`](crate::Op::Minloc) and [`Op::Maxloc`](crate::Op::Maxloc) reduce: a real number of up to 8 bytes,
/// with any number as its location. Of equal values the lowest location wins, and a NaN wins over all others.
///
/// ```
/// # use allhands::*; let world = Context::from_env()?.world();
/// let residual = 1.0 / (world.rank() + 1) as f64;
/// let worst = world.allreduce_one(Located::new(residual, world.rank() as u64), Op::Maxloc)?;
/// assert_eq!((worst.value(), worst.location()), (1.0, 0));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Located<T> {
    /// Zeros fill it up, since plain data has no padding.
    value: [u8; 8],
    location: u64,
    element: PhantomData<T>,
}

// SAFETY: the fields are plain data, and have no padding between them.
unsafe impl<T: Pod> Zeroable for Located<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Pod for Located<T> {}

impl<T: Element> Located<T> {
    /// `location` is often a rank or an index.
    #[inline]
    pub fn new(value: T, location: u64) -> Self {
        const { assert!(size_of::<T>() <= 8, "a value with a location has at most 8 bytes") };
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Self { value: bytes, location, element: PhantomData }
    }

    /// The value.
    #[inline]
    pub fn value(self) -> T {
        const { assert!(size_of::<T>() <= 8, "a value with a location has at most 8 bytes") };
        bytemuck::pod_read_unaligned(&self.value[..size_of::<T>()])
    }

    /// Its location.
    #[inline]
    pub fn location(self) -> u64 {
        self.location
    }
}

impl<T: Element + PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value() && self.location == other.location
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Located<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Located").field("value", &self.value()).field("location", &self.location).finish()
    }
}
