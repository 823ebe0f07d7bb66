//! Holds a call's buffers while the engine may use them.

use std::mem::MaybeUninit;

use allhands_core::{Request, Status, point_to_point as core};

use crate::{BufferMut, Receipt, Source, View};

/// Moving a reference or a box tells the compiler that nothing else points there, which is false while a call runs.
/// Inside a `MaybeUninit` it tells nothing. The buffers leak unless they are taken back.
pub(crate) struct InFlight<S, D> {
    buffers: MaybeUninit<(S, D)>,
    /// A pointer, so that the types which give buffers back need no bounds. It takes a `D`, but does not name that type,
    /// which would make them invariant.
    note_receipt: unsafe fn(*mut (), core::Receipt, usize),
    element_bytes: usize,
}

/// Where a call's buffers lie.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Views {
    /// `None` if the call is in place.
    pub src: Option<View>,
    pub dst: View,
}

impl<S, D> InFlight<S, D> {
    /// The buffers, with what `request` has received.
    ///
    /// # Safety
    /// No call is running on the buffers.
    #[inline]
    pub unsafe fn buffers_after(&mut self, request: &Request) -> &mut (S, D) {
        // SAFETY: `new` initialised it.
        let buffers = unsafe { self.buffers.assume_init_mut() };
        if request.status() == Status::Done {
            // SAFETY: this is a `D`, at most with shorter lifetimes.
            unsafe { (self.note_receipt)((&raw mut buffers.1).cast(), request.receipt(), self.element_bytes) };
        }
        buffers
    }

    /// # Safety
    /// No call is running on the buffers.
    #[inline]
    pub unsafe fn take_back_after(mut self, request: &Request) -> (S, D) {
        // SAFETY: the promise is the caller's.
        unsafe {
            self.buffers_after(request);
            self.take_back()
        }
    }

    /// # Safety
    /// No call is running on the buffers.
    #[inline]
    pub unsafe fn take_back(self) -> (S, D) {
        // SAFETY: `new` initialised it.
        unsafe { self.buffers.assume_init() }
    }
}

impl<S: Source<D::Item>, D: BufferMut> InFlight<S, D> {
    #[inline]
    pub fn new(src: S, dst: D) -> Self {
        let element_bytes = dst.view().element_bytes;
        Self { buffers: MaybeUninit::new((src, dst)), note_receipt: note_receipt::<D>, element_bytes }
    }

    /// # Safety
    /// No call is running on the buffers.
    #[inline]
    pub unsafe fn views(&mut self) -> Views {
        // SAFETY: `new` initialised it.
        let (src, dst) = unsafe { self.buffers.assume_init_mut() };
        Views { src: src.input(), dst: dst.view_mut() }
    }
}

/// # Safety
/// `dst` is exclusive, and a `D` but for its lifetimes. Only `Received` takes note, by setting a field of its own.
unsafe fn note_receipt<D: BufferMut>(dst: *mut (), receipt: core::Receipt, element_bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { &mut *dst.cast::<D>() }.note_receipt(Receipt::new(receipt, element_bytes));
}
