//! Pinned memory for whole copies of a call's buffers. It is kept for reuse, since pinning takes milliseconds and
//! freeing waits for the GPU.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};
use crate::memory::Pinned;
use crate::{Context, Enqueuer};

const SMALLEST: usize = 64 << 10;
/// Sizes double up to this, and then grow by it.
const LARGEST_STEP: usize = 32 << 20;

/// Pinned memory that is in use while this lives.
pub struct HostCopy(Arc<Entry>);

impl HostCopy {
    /// The first byte, for the host and for every GPU.
    pub fn address(&self) -> usize {
        self.0.memory.address
    }

    /// For a call all of whose work is on the stream. The stream's later calls run after it, so they can have the copy too.
    pub fn share_with_later_calls(&self, stream: &Enqueuer) {
        *self.0.stream() = Some(stream.id());
    }
}

struct Entry {
    context: u64,
    memory: Pinned,
    /// The stream whose next call may have it, even while it is in use.
    stream: Mutex<Option<u64>>,
}

impl Entry {
    fn is_idle(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1
    }

    fn stream(&self) -> MutexGuard<'_, Option<u64>> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The copies of one context of the library's.
#[derive(Clone, Default)]
pub struct HostCopies(Arc<Mutex<Vec<Arc<Entry>>>>);

impl HostCopies {
    /// For a call on a stream.
    pub fn for_stream(&self, stream: &Enqueuer, len: usize) -> Result<HostCopy> {
        let context = stream.context();
        let stream = Some(stream.id());
        self.reuse(context, stream, len).map_or_else(|| self.add(context, len), Ok).map_err(|error| {
            let wanted = format!("{len} bytes of pinned memory were wanted for a call on a stream");
            error.wanting(&wanted, "such a call needs that much when it goes through the host")
        })
    }

    /// For any other call. `None` if all copies together would then exceed `limit`, or the memory cannot be pinned.
    pub fn within(&self, limit: usize, context: &Arc<Context>, len: usize) -> Result<Option<HostCopy>> {
        match self.reuse(context, None, len) {
            None if self.bytes() + size_for(len) <= limit => match self.add(context, len) {
                Err(Error::OutOfMemory(_)) => Ok(None),
                added => added.map(Some),
            },
            reused => Ok(reused),
        }
    }

    /// Whether a copy other than `own` is in use in the stream's context, and not by an earlier call on that stream.
    pub fn serves_other_streams(&self, own: &HostCopy, stream: &Enqueuer) -> bool {
        let is_other = |entry: &&Arc<Entry>| entry.context == own.0.context && !Arc::ptr_eq(entry, &own.0);
        self.entries().iter().filter(is_other).any(|entry| !entry.is_idle() && *entry.stream() != Some(stream.id()))
    }

    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        self.entries().iter().map(|entry| entry.memory.len).sum()
    }

    /// Frees the copies that no call is using.
    pub fn trim(&self) {
        self.entries().retain(|entry| !entry.is_idle());
    }

    fn reuse(&self, context: &Context, stream: Option<u64>, len: usize) -> Option<HostCopy> {
        let is_free = |entry: &&Arc<Entry>| entry.is_idle() || stream.is_some() && *entry.stream() == stream;
        let entries = self.entries();
        let fitting = entries.iter().filter(|entry| entry.context == context.id() && entry.memory.len >= len);
        let entry = fitting.filter(is_free).min_by_key(|entry| entry.memory.len)?;
        *entry.stream() = None;
        Some(HostCopy(entry.clone()))
    }

    fn add(&self, context: &Arc<Context>, len: usize) -> Result<HostCopy> {
        let memory = Pinned::new(context, size_for(len))?;
        let entry = Arc::new(Entry { context: context.id(), memory, stream: Mutex::default() });
        self.entries().push(entry.clone());
        Ok(HostCopy(entry))
    }

    fn entries(&self) -> MutexGuard<'_, Vec<Arc<Entry>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn size_for(len: usize) -> usize {
    if len <= LARGEST_STEP { len.next_power_of_two().max(SMALLEST) } else { len.next_multiple_of(LARGEST_STEP) }
}
