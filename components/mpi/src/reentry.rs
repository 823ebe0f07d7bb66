//! Notes that a thread is in the engine or setting it up. Both call the MPI, which may call back into this library.

use std::cell::Cell;

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// While it lives, the calls of this thread go straight to the MPI.
pub struct Inside(*const Cell<bool>);

impl Inside {
    /// `None` if the thread is inside already.
    #[inline]
    pub fn enter() -> Option<Self> {
        IS_INSIDE.with(|flag| (!flag.replace(true)).then(|| Self(flag)))
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the flag lasts as long as its thread, which this value cannot leave. It spares a second lookup.
        unsafe { &*self.0 }.set(false);
    }
}
