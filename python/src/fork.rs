//! A forked child has its parent's sockets and shared memory, but none of its threads. Using a team there would corrupt
//! the parent's messages, and dropping one would tell the peers that the parent has left.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;

use crate::error::AllhandsError;

static FORKS: AtomicU32 = AtomicU32::new(0);

pub fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler is safe to run after a fork, and Python never unloads this library.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// A value that only the process which made it can use or drop.
pub struct ProcessLocal<T> {
    value: ManuallyDrop<T>,
    forks: u32,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), forks: FORKS.load(Relaxed) }
    }

    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    #[inline]
    pub fn get(&self) -> PyResult<&T> {
        if self.is_inherited() {
            return Err(AllhandsError::new_err("a forked process cannot use its parent's teams or requests"));
        }
        Ok(&self.value)
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: the value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
