//! What a call can read from and write to.

use allhands_core::{Element, LOCATED_BYTES, Region};

use crate::element::datatype_of;
use crate::{Datatype, Pod, Receipt};

/// Where a buffer's elements lie. It is only an address, and borrows nothing.
///
/// ```
/// use allhands::{Buffer, View};
///
/// let numbers = vec![1, 2, 3];
/// assert_eq!(numbers.view(), View::new(numbers.as_ptr(), 3));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    start: usize,
    pub(crate) bytes: usize,
    pub(crate) element_bytes: usize,
    pub(crate) datatype: Datatype,
    pub(crate) kind: Kind,
    pub(crate) may_be_on_device: bool,
    /// Whether it stands for elements that do not follow each other, which a call refuses.
    pub(crate) is_strided: bool,
}

/// What a buffer's elements are, besides their datatype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    Bool,
    Located,
}

impl View {
    pub(crate) const EMPTY: Self = Self {
        start: 0,
        bytes: 0,
        element_bytes: 1,
        datatype: Datatype::Uint8,
        kind: Kind::Plain,
        may_be_on_device: false,
        is_strided: false,
    };

    /// `len` elements at `start`.
    #[inline]
    pub fn new<T: Pod>(start: *const T, len: usize) -> Self {
        const { assert!(size_of::<T>() > 0, "elements must have a size") };
        let start = start.expose_provenance();
        let element_bytes = size_of::<T>();
        Self {
            start,
            bytes: len * element_bytes,
            element_bytes,
            datatype: datatype_of::<T>(),
            kind: Kind::Plain,
            may_be_on_device: false,
            is_strided: false,
        }
    }

    /// The same for memory that may be a GPU's. A call then asks the driver where it is.
    #[cfg(feature = "cuda")]
    #[inline]
    pub fn anywhere<T: Pod>(start: *const T, len: usize) -> Self {
        Self { may_be_on_device: true, ..Self::new(start, len) }
    }

    /// The same bytes, as values that are 0 or 1. A call writes no others there.
    #[inline]
    pub fn as_bools(self) -> Self {
        Self { element_bytes: 1, datatype: Datatype::Uint8, kind: Kind::Bool, ..self }
    }

    /// The same bytes, as [`Located`](crate::Located) values of a type that is known only at run time.
    #[inline]
    pub fn as_located(self, value: Datatype) -> Self {
        Self { element_bytes: LOCATED_BYTES, datatype: value, kind: Kind::Located, ..self }
    }

    #[inline]
    pub(crate) fn element(self) -> Element<'static> {
        match self.kind {
            Kind::Plain => Element::Builtin(self.datatype),
            Kind::Bool => Element::Bool,
            Kind::Located => Element::Located(self.datatype),
        }
    }

    #[cfg(feature = "ndarray")]
    pub(crate) fn strided<T: Pod>() -> Self {
        Self { is_strided: true, ..Self::new(std::ptr::null::<T>(), 0) }
    }

    /// # Safety
    /// As for [`Region::new`].
    #[inline]
    pub(crate) unsafe fn region(self) -> Region {
        // SAFETY: the promise is the caller's.
        unsafe { Region::new(std::ptr::with_exposed_provenance(self.start), self.bytes) }
    }
}

/// Memory that a call can read: a reference to a number, slice, array or vector, a `Vec`, a boxed slice, a
/// [`SharedBuffer`](crate::SharedBuffer), [`Raw`] bytes, [`Bools`](crate::Bools), or with the `ndarray` feature an
/// `NdArray`.
///
/// # Safety
/// The viewed bytes must stay readable and unchanged for as long as the value is only moved or forgotten.
///
/// ```
/// use allhands::{Buffer, Call, Context, Op, View};
///
/// struct Field(Vec<f64>);
///
/// // SAFETY: the vector's elements stay where they are, and nothing else reaches them.
/// unsafe impl Buffer for Field {
///     type Item = f64;
///
///     fn view(&self) -> View {
///         self.0.view()
///     }
/// }
///
/// let mut highest = [0.0];
/// Context::from_env()?.world().run(Call::allreduce(&Field(vec![2.5]), &mut highest, Op::Max))?;
/// assert_eq!(highest, [2.5]);
/// # Ok::<(), allhands::Error>(())
/// ```
pub unsafe trait Buffer {
    /// The elements' type. A call's input and output must agree in it.
    type Item;

    /// Where the elements lie.
    fn view(&self) -> View;
}

/// Memory that a call can write. A shared reference is not:
///
/// ```compile_fail,E0277
/// let numbers = vec![1];
/// allhands::Call::bcast(&numbers, 0);
/// ```
///
/// # Safety
/// As for [`Buffer`]; and any bytes may be written there, which nothing else reads meanwhile. In a view
/// [of bools](View::as_bools) those are only 0 and 1.
pub unsafe trait BufferMut: Buffer {
    /// Where the elements lie, with the right to write them.
    fn view_mut(&mut self) -> View;

    /// Tells the buffer of a receive what it has got.
    #[doc(hidden)]
    #[inline]
    fn note_receipt(&mut self, _: Receipt) {}
}

/// Implements the traits for pointers to something that has `as_ptr` and `len`.
macro_rules! pointers {
    (Buffer: $([$($extra:tt)*] $type:ty),*) => {$(
        // SAFETY: the elements lie behind a pointer, which nothing can write through while it is owned or borrowed.
        unsafe impl<T: Pod, $($extra)*> Buffer for $type {
            type Item = T;

            #[inline]
            fn view(&self) -> View {
                View::new(self.as_ptr(), self.len())
            }
        }
    )*};
    (BufferMut: $([$($extra:tt)*] $type:ty),*) => {$(
        pointers!(Buffer: [$($extra)*] $type);

        // SAFETY: the pointer is exclusive, and any bytes are a value of a `Pod` type.
        unsafe impl<T: Pod, $($extra)*> BufferMut for $type {
            #[inline]
            fn view_mut(&mut self) -> View {
                View::new(self.as_mut_ptr().cast_const(), self.len())
            }
        }
    )*};
}

pointers!(Buffer: [] &[T], [const N: usize] &[T; N]);
pointers!(BufferMut: [] &mut [T], [const N: usize] &mut [T; N], [] Vec<T>, [] Box<[T]>);

// SAFETY: the buffer keeps its promise while it is borrowed.
unsafe impl<B: Buffer> Buffer for &B {
    type Item = B::Item;

    #[inline]
    fn view(&self) -> View {
        B::view(self)
    }
}

// SAFETY: as above.
unsafe impl<B: Buffer> Buffer for &mut B {
    type Item = B::Item;

    #[inline]
    fn view(&self) -> View {
        B::view(self)
    }
}

// SAFETY: as above, and the borrow is exclusive.
unsafe impl<B: BufferMut> BufferMut for &mut B {
    #[inline]
    fn view_mut(&mut self) -> View {
        B::view_mut(self)
    }
}

/// Bytes whose datatype is known only at run time. Counts and displacements are in elements of that type.
///
/// ```
/// use allhands::{Call, Context, Datatype, Op, Raw};
///
/// let src = 7i32.to_ne_bytes();
/// let mut dst = [0; 4];
/// let datatype = Datatype::from_name("int32").unwrap();
/// Context::from_env()?.world().run(Call::allreduce(Raw(&src, datatype), Raw(&mut dst, datatype), Op::Min))?;
/// assert_eq!(i32::from_ne_bytes(dst), 7);
/// # Ok::<(), allhands::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Raw<B>(pub B, pub Datatype);

// SAFETY: these are the bytes of `B`.
unsafe impl<B: Buffer<Item = u8>> Buffer for Raw<B> {
    type Item = Datatype;

    #[inline]
    fn view(&self) -> View {
        View { element_bytes: self.1.size(), datatype: self.1, ..self.0.view() }
    }
}

// SAFETY: as above.
unsafe impl<B: BufferMut<Item = u8>> BufferMut for Raw<B> {
    #[inline]
    fn view_mut(&mut self) -> View {
        View { element_bytes: self.1.size(), datatype: self.1, ..self.0.view_mut() }
    }
}

/// Stands for a call's input when that is in its other buffer.
///
/// ```
/// # use allhands::*;
/// let mut numbers = [3, 4];
/// Context::from_env()?.world().run(Call::allreduce(InPlace, &mut numbers, Op::Max))?;
/// # Ok::<(), Error>(())
/// ```
///
/// The same buffer cannot be passed twice instead:
///
/// ```compile_fail,E0502
/// # use allhands::*;
/// let mut numbers = [3, 4];
/// Call::allreduce(&numbers, &mut numbers, Op::Max);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct InPlace;

/// A call's input of `T`: any [`Buffer`], or [`InPlace`]. Its type must be that of the output:
///
/// ```compile_fail,E0271
/// # use allhands::*;
/// Call::allgather(&[1.0f32], &mut [0i32]);
/// ```
pub trait Source<T>: sealed::Input {}

impl<B: Buffer> Source<B::Item> for B {}
impl<T> Source<T> for InPlace {}

pub(crate) mod sealed {
    use super::{Buffer, InPlace, View};

    pub trait Input {
        /// Nothing if the call is in place.
        fn input(&self) -> Option<View>;
    }

    impl<B: Buffer> Input for B {
        #[inline]
        fn input(&self) -> Option<View> {
            Some(self.view())
        }
    }

    impl Input for InPlace {
        #[inline]
        fn input(&self) -> Option<View> {
            None
        }
    }
}
