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
#[derive(Clone)]
pub struct HostCopy(Arc<Pinned>);

impl HostCopy {
    /// The first byte, for the host and for every GPU.
    pub fn address(&self) -> usize {
        self.0.address
    }
}

struct Entry {
    context: u64,
    memory: Arc<Pinned>,
    /// The stream of its latest user.
    stream: Option<u64>,
}

impl Entry {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.memory) == 1
    }
}

/// The copies of one context of the library's.
#[derive(Clone, Default)]
pub struct HostCopies(Arc<Mutex<Vec<Entry>>>);

impl HostCopies {
    /// For a call on a stream. The calls of one stream run one after another, so they share a copy.
    pub fn for_stream(&self, stream: &Enqueuer, len: usize) -> Result<HostCopy> {
        let context = stream.context();
        let stream = Some(stream.id());
        self.reuse(context, stream, len).map_or_else(|| self.add(context, stream, len), Ok).map_err(|error| {
            let wanted = format!("{len} bytes of pinned memory were wanted for a call on a stream");
            error.wanting(&wanted, "such a call needs that much when it goes through the host")
        })
    }

    /// For any other call. `None` if all copies together would then exceed `limit`, or the memory cannot be pinned.
    pub fn within(&self, limit: usize, context: &Arc<Context>, len: usize) -> Result<Option<HostCopy>> {
        match self.reuse(context, None, len) {
            None if self.bytes() + size_for(len) <= limit => match self.add(context, None, len) {
                Err(Error::OutOfMemory(_)) => Ok(None),
                added => added.map(Some),
            },
            reused => Ok(reused),
        }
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
        let is_free = |entry: &Entry| entry.is_idle() || stream.is_some() && entry.stream == stream;
        let mut entries = self.entries();
        let fitting = entries.iter_mut().filter(|entry| entry.context == context.id() && entry.memory.len >= len);
        let entry = fitting.filter(|entry| is_free(entry)).min_by_key(|entry| entry.memory.len)?;
        entry.stream = stream;
        Some(HostCopy(entry.memory.clone()))
    }

    fn add(&self, context: &Arc<Context>, stream: Option<u64>, len: usize) -> Result<HostCopy> {
        let memory = Arc::new(Pinned::new(context, size_for(len))?);
        self.entries().push(Entry { context: context.id(), memory: memory.clone(), stream });
        Ok(HostCopy(memory))
    }

    fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn size_for(len: usize) -> usize {
    if len <= LARGEST_STEP { len.next_power_of_two().max(SMALLEST) } else { len.next_multiple_of(LARGEST_STEP) }
}
