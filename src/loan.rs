//! Holds a call's buffers while the engine may use them.

use std::mem::MaybeUninit;

use crate::{BufferMut, Source, View};

/// Moving a reference or a box tells the compiler that nothing else points there, which is false while a call runs.
/// Inside a `MaybeUninit` it tells nothing. The buffers leak unless they are taken back.
pub(crate) struct Loan<S, D>(MaybeUninit<(S, D)>);

impl<S, D> Loan<S, D> {
    #[inline]
    pub fn new(src: S, dst: D) -> Self {
        Self(MaybeUninit::new((src, dst)))
    }

    /// # Safety
    /// No call is running on the buffers.
    #[inline]
    pub unsafe fn buffers(&mut self) -> &mut (S, D) {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init_mut() }
    }

    /// # Safety
    /// No call is running on the buffers.
    #[inline]
    pub unsafe fn take_back(self) -> (S, D) {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init() }
    }
}

impl<S: Source<D::Item>, D: BufferMut> Loan<S, D> {
    /// # Safety
    /// No call is running on the buffers.
    #[inline]
    pub unsafe fn views(&mut self) -> (Option<View>, View) {
        // SAFETY: the promise is the caller's.
        let (src, dst) = unsafe { self.buffers() };
        (src.input(), dst.view_mut())
    }
}
