//! Holds a call's buffers while the engine may use them.

use std::mem::MaybeUninit;

use crate::{BufferMut, Source, View};

/// Moving a reference or a box tells the compiler that nothing else points there, which is false while a call runs.
/// Inside a `MaybeUninit` it tells nothing. The buffers leak unless they are taken back.
pub(crate) struct InFlight<S, D>(MaybeUninit<(S, D)>);

/// Where a call's buffers lie.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Views {
    /// `None` if the call is in place.
    pub src: Option<View>,
    pub dst: View,
}

impl<S, D> InFlight<S, D> {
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

impl<S: Source<D::Item>, D: BufferMut> InFlight<S, D> {
    /// # Safety
    /// No call is running on the buffers.
    #[inline]
    pub unsafe fn views(&mut self) -> Views {
        // SAFETY: the promise is the caller's.
        let (src, dst) = unsafe { self.buffers() };
        Views { src: src.input(), dst: dst.view_mut() }
    }
}
