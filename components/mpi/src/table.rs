//! A table from handles to what we know about them. A lookup takes no lock and writes nothing.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use once_cell::race::OnceBox;

/// The key of a node that has no value.
const VACANT: usize = usize::MAX;

/// Nodes are reused but never unlinked, so a reader may walk past those of other keys at any time.
struct Node<T> {
    key: AtomicUsize,
    value: UnsafeCell<Option<T>>,
    next: Link<T>,
}

type Link<T> = OnceBox<Node<T>>;

pub struct Table<T, const BUCKETS: usize = 256> {
    buckets: Box<[Link<T>; BUCKETS]>,
    len: AtomicUsize,
    writer: Mutex<()>,
}

// SAFETY: a value is written only under the lock and while its key is not published, and is otherwise only shared.
unsafe impl<T: Send + Sync, const BUCKETS: usize> Sync for Table<T, BUCKETS> {}

impl<T, const BUCKETS: usize> Default for Table<T, BUCKETS> {
    fn default() -> Self {
        Self { buckets: Box::new([const { OnceBox::new() }; BUCKETS]), len: 0.into(), writer: Mutex::new(()) }
    }
}

impl<T, const BUCKETS: usize> Table<T, BUCKETS> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    #[inline]
    pub fn get(&self, key: usize) -> Option<&T> {
        let node = self.node(key, key).filter(|_| key != VACANT)?;
        // SAFETY: the key is published, and the caller of `remove` promises that nobody uses its value.
        unsafe { &*node.value.get() }.as_ref()
    }

    /// Keeps an earlier value. Also says whether `value` went in.
    pub fn insert(&self, key: usize, value: T) -> (&T, bool) {
        assert_ne!(key, VACANT);
        let _writer = self.lock();
        if let Some(earlier) = self.get(key) {
            return (earlier, false);
        }
        let node = self.node(key, VACANT).unwrap_or_else(|| self.append(key));
        // SAFETY: the node is vacant, so no reader looks at its value, and this is the only writer.
        unsafe { *node.value.get() = Some(value) };
        node.key.store(key, Release);
        self.len.store(self.len.load(Relaxed) + 1, Relaxed);
        (self.get(key).expect("it was just inserted"), true)
    }

    /// # Safety
    /// No reference to this key's value is in use, and no other thread is looking for it.
    pub unsafe fn remove(&self, key: usize) -> Option<T> {
        let _writer = self.lock();
        let node = self.node(key, key).filter(|_| key != VACANT)?;
        node.key.store(VACANT, Relaxed);
        self.len.store(self.len.load(Relaxed) - 1, Relaxed);
        // SAFETY: the caller's promise, and this is the only writer.
        unsafe { &mut *node.value.get() }.take()
    }

    #[inline]
    fn bucket(&self, key: usize) -> &Link<T> {
        &self.buckets[((key as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % BUCKETS]
    }

    /// The node with the key `wanted` in the bucket of `key`.
    #[inline]
    fn node(&self, key: usize, wanted: usize) -> Option<&Node<T>> {
        let mut node = self.bucket(key).get()?;
        while node.key.load(Acquire) != wanted {
            node = node.next.get()?;
        }
        Some(node)
    }

    fn append(&self, key: usize) -> &Node<T> {
        let mut link = self.bucket(key);
        while let Some(node) = link.get() {
            link = &node.next;
        }
        link.get_or_init(|| Box::new(Node { key: VACANT.into(), value: None.into(), next: OnceBox::new() }))
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let table = Table::<u32, 4>::default();
        let mut map = HashMap::new();
        for value in 0..5000 {
            let key = random.usize(..40);
            if random.bool() {
                let is_new = !map.contains_key(&key);
                assert_eq!(table.insert(key, value), (&*map.entry(key).or_insert(value), is_new));
            } else {
                // SAFETY: no reference is kept.
                assert_eq!(unsafe { table.remove(key) }, map.remove(&key));
            }
            assert!((0..40).chain([VACANT]).all(|key| table.get(key) == map.get(&key)));
            assert_eq!(table.is_empty(), map.is_empty());
        }
    }
}
