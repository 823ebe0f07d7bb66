//! The Rust types behind the predefined datatypes. A reference to one is a buffer of one element.

use std::any::TypeId;

use crate::{Buffer, BufferMut, Call, Complex, Datatype, InPlace, Located, Op, Pod, Result, Team, View, bf16, f16};

/// A type that the predefined operations reduce. Any [`Pod`] type can be moved, and reduced with a
/// [`CustomOp`](crate::CustomOp).
///
/// ```
/// use allhands::{Datatype, Element, bf16};
///
/// assert_eq!(bf16::DATATYPE, Datatype::Bfloat16);
/// ```
pub trait Element: Pod {
    /// The datatype with this type's size and meaning.
    const DATATYPE: Datatype;
}

/// A value that [`Team::allreduce_one`] reduces: an [`Element`], a `bool` or a [`Located`] value.
pub trait Scalar: Copy {
    #[doc(hidden)]
    fn allreduce(self, team: &Team, op: Op) -> Result<Self>;
}

impl<T: Element> Scalar for T {
    #[inline]
    fn allreduce(self, team: &Team, op: Op) -> Result<Self> {
        team.allreduce_one_with(self, op)
    }
}

impl<T: Element> Scalar for Located<T> {
    #[inline]
    fn allreduce(self, team: &Team, op: Op) -> Result<Self> {
        team.allreduce_one_with(self, op)
    }
}

impl Scalar for bool {
    #[inline]
    fn allreduce(mut self, team: &Team, op: Op) -> Result<Self> {
        team.run(Call::allreduce(InPlace, &mut self, op))?;
        Ok(self)
    }
}

macro_rules! elements {
    ($($type:ty => $datatype:expr,)*) => {
        $(impl Element for $type {
            const DATATYPE: Datatype = $datatype;
        })*

        $(
            // SAFETY: nothing can write through the reference.
            unsafe impl Buffer for &$type {
                type Item = $type;

                #[inline]
                fn view(&self) -> View {
                    View::new(std::ptr::from_ref(*self), 1)
                }
            }

            // SAFETY: as above, while the reference is not used.
            unsafe impl Buffer for &mut $type {
                type Item = $type;

                #[inline]
                fn view(&self) -> View {
                    View::new(&raw const **self, 1)
                }
            }

            // SAFETY: the reference is exclusive, and any bytes are a number.
            unsafe impl BufferMut for &mut $type {
                #[inline]
                fn view_mut(&mut self) -> View {
                    View::new((&raw mut **self).cast_const(), 1)
                }
            }
        )*

        /// What traces call a buffer of `T`.
        #[inline]
        pub(crate) fn datatype_of<T: 'static>() -> Datatype {
            $(if TypeId::of::<T>() == TypeId::of::<$type>() {
                return <$type>::DATATYPE;
            })*
            Datatype::Uint8
        }
    };
}

elements! {
    i8 => Datatype::Int8,
    i16 => Datatype::Int16,
    i32 => Datatype::Int32,
    i64 => Datatype::Int64,
    i128 => Datatype::Int128,
    isize => if isize::BITS == 64 { Datatype::Int64 } else { Datatype::Int32 },
    u8 => Datatype::Uint8,
    u16 => Datatype::Uint16,
    u32 => Datatype::Uint32,
    u64 => Datatype::Uint64,
    u128 => Datatype::Uint128,
    usize => if usize::BITS == 64 { Datatype::Uint64 } else { Datatype::Uint32 },
    f16 => Datatype::Float16,
    bf16 => Datatype::Bfloat16,
    f32 => Datatype::Float32,
    f64 => Datatype::Float64,
    Complex<f32> => Datatype::Float32Complex,
    Complex<f64> => Datatype::Float64Complex,
}
