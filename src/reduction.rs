//! How a call combines elements.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use allhands_core::{self as core, CustomType, Region};

use crate::{Datatype, Element, Located, Op, Pod};

/// A way to combine elements of `T`: an [`Op`] on an [`Element`], on an array of those, on `bool`, on [`Located`]
/// values or on [`Raw`](crate::Raw) bytes; or a reference to a [`CustomOp`].
///
/// ```
/// # use allhands::*; let world = Context::from_env()?.world();
/// let mut forces = vec![[1.0, 0.0, 0.0]; 100];
/// world.run(Call::allreduce(InPlace, &mut forces, Op::Sum))?;
/// assert_eq!(forces[7], [world.size() as f64, 0.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
///
/// An `Op` is not defined on other types:
///
/// ```compile_fail,E0277
/// # use allhands::*;
/// Call::allreduce(InPlace, &mut [std::num::Wrapping(1u8)], Op::Sum);
/// ```
pub trait Reduction<'a, T> {
    #[doc(hidden)]
    fn arithmetic(self) -> Arithmetic<'a>;
}

/// A reduction without its Rust type.
#[derive(Clone, Copy)]
pub struct Arithmetic<'a> {
    pub(crate) op: Op,
    /// Without one, that of the buffers applies.
    pub(crate) element: Option<core::Element<'a>>,
}

impl<'a, T: Element> Reduction<'a, T> for Op {
    #[inline]
    fn arithmetic(self) -> Arithmetic<'a> {
        const { assert!(T::DATATYPE.size() == size_of::<T>(), "an Element must have its datatype's size") };
        Arithmetic { op: self, element: Some(core::Element::Builtin(T::DATATYPE)) }
    }
}

impl<'a, T: Element, const N: usize> Reduction<'a, [T; N]> for Op {
    #[inline]
    fn arithmetic(self) -> Arithmetic<'a> {
        Reduction::<T>::arithmetic(self)
    }
}

impl<'a> Reduction<'a, Datatype> for Op {
    #[inline]
    fn arithmetic(self) -> Arithmetic<'a> {
        Arithmetic { op: self, element: None }
    }
}

impl<'a> Reduction<'a, bool> for Op {
    #[inline]
    fn arithmetic(self) -> Arithmetic<'a> {
        Arithmetic { op: self, element: Some(core::Element::Bool) }
    }
}

impl<'a, T: Element> Reduction<'a, Located<T>> for Op {
    #[inline]
    fn arithmetic(self) -> Arithmetic<'a> {
        Arithmetic { op: self, element: Some(core::Element::Located(T::DATATYPE)) }
    }
}

impl<'a, 'op: 'a, T> Reduction<'a, T> for &'op CustomOp<T> {
    #[inline]
    fn arithmetic(self) -> Arithmetic<'a> {
        Arithmetic { op: Op::Sum, element: Some(core::Element::Custom(&self.0)) }
    }
}

/// A reduction of the caller's own, on any plain-data type. A call that uses it may outlive it.
///
/// ```
/// use allhands::{Call, Context, CustomOp, InPlace};
///
/// let world = Context::from_env()?.world();
/// let lowest_with_its_rank = CustomOp::new(|a: [u32; 2], b| a.min(b));
/// let mut best = [[42, world.rank() as u32]];
/// world.run(Call::allreduce(InPlace, &mut best, &lowest_with_its_rank))?;
/// assert_eq!(best, [[42, 0]]);
/// # Ok::<(), allhands::Error>(())
/// ```
#[derive(Clone)]
pub struct CustomOp<T>(Arc<dyn CustomType>, PhantomData<fn(T) -> T>);

impl<T: Pod> CustomOp<T> {
    /// `combine` must be associative and commutative, and must not use or own anything of this library. It may run on
    /// the progress thread. If it panics, the team fails.
    pub fn new(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self(Arc::new(Elementwise { combine, commutes: true, elements: PhantomData }), PhantomData)
    }

    /// Like [`new`](Self::new), but `combine` need only be associative. Its first operand is always that of the lower
    /// ranks.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let last_given = CustomOp::non_commutative(|earlier: u32, later| if later == 0 { earlier } else { later });
    /// assert_eq!(world.allreduce_one_with(world.rank() as u32 + 1, &last_given)?, world.size() as u32);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn non_commutative(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self(Arc::new(Elementwise { combine, commutes: false, elements: PhantomData }), PhantomData)
    }
}

struct Elementwise<T, F> {
    combine: F,
    commutes: bool,
    elements: PhantomData<fn(T) -> T>,
}

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync> CustomType for Elementwise<T, F> {
    fn size(&self) -> usize {
        size_of::<T>()
    }

    fn reduces(&self) -> bool {
        true
    }

    fn commutes(&self) -> bool {
        self.commutes
    }

    fn reduce(&self, left: Region, right: Region, result: Region) -> bool {
        let combine_at = |index| {
            let [left, right, result] =
                [left, right, result].map(|region| region.start().cast::<T>().wrapping_add(index));
            // SAFETY: the three regions have one length, which `index` is within, and any bytes are a `T`.
            unsafe { result.write_unaligned((self.combine)(left.read_unaligned(), right.read_unaligned())) }
        };
        catch_unwind(AssertUnwindSafe(|| (0..left.len() / size_of::<T>()).for_each(combine_at))).is_ok()
    }
}
