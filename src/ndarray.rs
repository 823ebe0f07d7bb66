//! The arrays and views of `ndarray` as buffers. A call sees their elements in row-major order.

use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};

use crate::{Buffer, BufferMut, Pod, View};

fn view_of<T: Pod>(start: *const T, len: usize, is_standard_layout: bool) -> View {
    if is_standard_layout { View::new(start, len) } else { View::strided::<T>() }
}

macro_rules! arrays {
    (Buffer: $($type:ty),*) => {$(
        // SAFETY: the elements lie behind a pointer, which nothing can write through while it is owned or borrowed. In
        // the standard layout they follow the first without gaps.
        unsafe impl<T: Pod, D: Dimension> Buffer for $type {
            type Item = T;

            fn view(&self) -> View {
                view_of(self.as_ptr(), self.len(), self.is_standard_layout())
            }
        }
    )*};
    (BufferMut: $($type:ty),*) => {$(
        // SAFETY: the pointer is exclusive, and any bytes are a value of a `Pod` type.
        unsafe impl<T: Pod, D: Dimension> BufferMut for $type {
            fn view_mut(&mut self) -> View {
                view_of(self.as_mut_ptr().cast_const(), self.len(), self.is_standard_layout())
            }
        }
    )*};
}

arrays!(Buffer: Array<T, D>, ArrayView<'_, T, D>, ArrayViewMut<'_, T, D>);
arrays!(BufferMut: Array<T, D>, ArrayViewMut<'_, T, D>);
