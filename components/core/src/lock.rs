//! The lock around a context's engine. It is held for microseconds, and never across a callback.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use crossbeam_utils::{Backoff, CachePadded};

pub(crate) struct Lock<T> {
    /// On a line of its own, so that threads which wait do not slow the one that works on the value.
    is_held: CachePadded<AtomicBool>,
    waiters: AtomicU32,
    /// Without threads, taking the lock needs no atomic exchange, which would wait for earlier stores to reach peers.
    is_threaded: bool,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is exclusive: through `is_held` if the lock is threaded, and by its maker's promise otherwise.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(crate) struct Guard<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    /// # Safety
    /// Unless `is_threaded`, no two threads may use the lock at once.
    pub unsafe fn new(value: T, is_threaded: bool) -> Self {
        Self { is_held: CachePadded::default(), waiters: AtomicU32::new(0), is_threaded, value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.acquire().unwrap_or_else(|| self.wait())
    }

    /// Gives way to waiters, so that a thread that only polls cannot starve one that posts.
    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        if self.waiters.load(Relaxed) == 0 { self.acquire() } else { None }
    }

    #[inline]
    fn acquire(&self) -> Option<Guard<'_, T>> {
        if self.is_held.load(Relaxed) || self.is_threaded && self.is_held.swap(true, Acquire) {
            return None;
        }
        self.is_held.store(true, Relaxed);
        Some(Guard(self))
    }

    #[cold]
    fn wait(&self) -> Guard<'_, T> {
        assert!(self.is_threaded, "a single-threaded context was entered twice at once");
        self.waiters.fetch_add(1, Relaxed);
        let backoff = Backoff::new();
        loop {
            if let Some(guard) = self.acquire() {
                self.waiters.fetch_sub(1, Relaxed);
                return guard;
            }
            backoff.snooze();
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard is exclusive.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard is exclusive.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_held.store(false, Release);
    }
}
