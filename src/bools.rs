//! Buffers of `bool`, which is not plain data: only two of a byte's values are valid.

use crate::{Buffer, BufferMut, View};

/// A reference to a slice, an array or a `Vec` of `bool`, or such a `Vec`. A reference to one `bool` needs no wrapper.
///
/// All ranks of a collective must pass bools. The logical and the bitwise [`Op`](crate::Op)s reduce them, and so do
/// `Min` and `Max`. A receive and an alltoallv cannot take them, since a sender's mistake could leave other bytes there.
///
/// ```
/// # use allhands::*; let world = Context::from_env()?.world();
/// let mut is_dirty = vec![false, world.rank() == 0];
/// world.run(Call::allreduce(InPlace, Bools(&mut is_dirty), Op::Lor))?;
/// assert_eq!(is_dirty, [false, true]);
/// assert!(world.allreduce_one(true, Op::Land)?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bools<B>(pub B);

#[inline]
fn view_of(start: *const bool, len: usize) -> View {
    View::new(start.cast::<u8>(), len).as_bools()
}

macro_rules! bools {
    (Buffer: $([$($extra:tt)*] $type:ty),*) => {$(
        // SAFETY: the elements lie behind a pointer, which nothing can write through while it is owned or borrowed.
        unsafe impl<$($extra)*> Buffer for Bools<$type> {
            type Item = bool;

            #[inline]
            fn view(&self) -> View {
                view_of(self.0.as_ptr(), self.0.len())
            }
        }
    )*};
    (BufferMut: $([$($extra:tt)*] $type:ty),*) => {$(
        bools!(Buffer: [$($extra)*] $type);

        // SAFETY: the pointer is exclusive, and the view is of bools.
        unsafe impl<$($extra)*> BufferMut for Bools<$type> {
            #[inline]
            fn view_mut(&mut self) -> View {
                view_of(self.0.as_mut_ptr(), self.0.len())
            }
        }
    )*};
}

bools!(Buffer: [] &[bool], [const N: usize] &[bool; N], [] &Vec<bool>);
bools!(BufferMut: [] &mut [bool], [const N: usize] &mut [bool; N], [] &mut Vec<bool>, [] Vec<bool>);

// SAFETY: nothing can write through the reference.
unsafe impl Buffer for &bool {
    type Item = bool;

    #[inline]
    fn view(&self) -> View {
        view_of(*self, 1)
    }
}

// SAFETY: as above, while the reference is not used.
unsafe impl Buffer for &mut bool {
    type Item = bool;

    #[inline]
    fn view(&self) -> View {
        view_of(&raw const **self, 1)
    }
}

// SAFETY: the reference is exclusive, and the view is of bools.
unsafe impl BufferMut for &mut bool {
    #[inline]
    fn view_mut(&mut self) -> View {
        view_of(&raw mut **self, 1)
    }
}
