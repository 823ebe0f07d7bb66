//! The arrays and views of `ndarray` as buffers.

use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};

use crate::{Buffer, BufferMut, Pod, View};

/// An array of `ndarray`, a reference to one, or a view. A call sees its elements in row-major order, and refuses it if
/// they do not lie that way without gaps.
///
/// ```
/// # use allhands::*; let world = Context::from_env()?.world();
/// let mut grid = ndarray::Array2::<f64>::ones((4, 3));
/// world.run(Call::allreduce(InPlace, NdArray(&mut grid), Op::Avg))?;
/// world.run(Call::bcast(NdArray(grid.row_mut(0)), 0))?;
/// assert_eq!(grid.view().sum(), 12.0);
/// # Ok::<(), Error>(())
/// ```
// As buffers themselves, arrays would have their own `view` hidden by the trait's.
#[derive(Clone, Copy, Debug)]
pub struct NdArray<A>(pub A);

fn view_of<T: Pod>(start: *const T, len: usize, is_standard_layout: bool) -> View {
    if is_standard_layout { View::new(start, len) } else { View::strided::<T>() }
}

macro_rules! arrays {
    (Buffer: $($type:ty),*) => {$(
        // SAFETY: the elements lie behind a pointer, which nothing can write through while it is owned or borrowed. In
        // the standard layout they follow the first without gaps.
        unsafe impl<T: Pod, D: Dimension> Buffer for NdArray<$type> {
            type Item = T;

            fn view(&self) -> View {
                view_of(self.0.as_ptr(), self.0.len(), self.0.is_standard_layout())
            }
        }
    )*};
    (BufferMut: $($type:ty),*) => {$(
        // SAFETY: the pointer is exclusive, and any bytes are a value of a `Pod` type.
        unsafe impl<T: Pod, D: Dimension> BufferMut for NdArray<$type> {
            fn view_mut(&mut self) -> View {
                view_of(self.0.as_mut_ptr().cast_const(), self.0.len(), self.0.is_standard_layout())
            }
        }
    )*};
}

arrays!(Buffer: Array<T, D>, &Array<T, D>, &mut Array<T, D>, ArrayView<'_, T, D>, ArrayViewMut<'_, T, D>);
arrays!(BufferMut: Array<T, D>, &mut Array<T, D>, ArrayViewMut<'_, T, D>);
