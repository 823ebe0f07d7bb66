//! All that the library keeps for one CUDA context. It takes no device memory beyond its kernels' code.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::queue::Queue;
use crate::staging::Staging;
use crate::{Context, Event, Kernel, Mappings, Move, Stream, View};

/// Runs the device work of collectives, in order, on a stream of its own.
pub struct Worker {
    staging: Option<Staging>,
    staging_limit: usize,
    /// The peers' memory.
    pub mappings: Mappings,
    spare_events: Vec<Event>,
    queue: Queue,
}

impl Worker {
    /// A worker that will pin at most `staging_limit` bytes.
    pub fn new(context: &Arc<Context>, staging_limit: usize) -> Result<Self> {
        let stream = Stream::new(context).map_err(|error| {
            explain(error.wanting("a few MiB were wanted for a stream", "no setting makes that smaller"), context, 0, 0)
        })?;
        Ok(Self::on(stream, staging_limit))
    }

    /// The same on a stream that is there already.
    pub fn on(stream: Stream, staging_limit: usize) -> Self {
        let queue = Queue::new(stream);
        Self { staging: None, staging_limit, mappings: Mappings::default(), spare_events: Vec::new(), queue }
    }

    /// Its context.
    pub fn context(&self) -> &Arc<Context> {
        self.queue.stream.context()
    }

    /// Its stream.
    pub fn stream(&self) -> &Stream {
        &self.queue.stream
    }

    /// Loads the kernels, so that a launch cannot fail for want of memory.
    pub fn load_kernels(&mut self) -> Result<()> {
        self.queue.load_kernels()
    }

    /// Queues moves, which may run in any order.
    ///
    /// # Safety
    /// This context reaches all their bytes until the stream has passed them, and they suit the kernel.
    pub unsafe fn launch(&mut self, kernel: Kernel, moves: &[Move]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queue.launch(kernel, moves) }
    }

    /// Queues a copy between device and pinned memory.
    ///
    /// # Safety
    /// Both ranges stay valid, and are left alone, until the stream has passed the copy.
    pub unsafe fn copy(&mut self, from: usize, to: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queue.copy(from, to, bytes) }
    }

    /// An event that follows all work so far.
    pub fn mark(&mut self) -> Result<Event> {
        let event = self.spare_events.pop().map_or_else(|| Event::new(self.context()), Ok)?;
        event.record(self.queue.stream.raw()).map(|()| event)
    }

    /// Keeps one of its events for the next [`mark`](Self::mark).
    pub fn recycle(&mut self, event: Event) {
        self.spare_events.push(event);
    }

    /// Copies device memory to the host. It sees earlier [`write`](Self::write)s, and may wait for a page's copy.
    ///
    /// # Safety
    /// The view's memory is valid and changed by nothing else, until the owner has been [`forget`](Self::forget)ten
    /// and the stream has passed that point.
    pub unsafe fn read(&mut self, view: View, address: usize, into: &mut [u8]) -> Result<()> {
        self.staging().and_then(|(staging, queue)| staging.read(queue, view, address, into))
    }

    /// Copies to device memory, by the [`write_back`](Self::write_back) at the latest.
    ///
    /// # Safety
    /// As for [`read`](Self::read), and the bytes are writable.
    pub unsafe fn write(&mut self, view: View, address: usize, from: &[u8]) -> Result<()> {
        self.staging().and_then(|(staging, queue)| staging.write(queue, view, address, from))
    }

    /// Queues the copies of all that an owner has written.
    pub fn write_back(&mut self, owner: u64) -> Result<()> {
        match &mut self.staging {
            Some(staging) => staging.write_back(&mut self.queue, owner),
            None => Ok(()),
        }
    }

    /// Lets something else read or write part of an owner's device memory: on return the device has all that was
    /// written there, and no copy of it is kept.
    pub fn evict(&mut self, owner: u64, addresses: Range<usize>) -> Result<()> {
        let Some(staging) = &mut self.staging else { return Ok(()) };
        staging.evict(&mut self.queue, owner, &addresses)?;
        self.queue.stream.synchronize()
    }

    /// Ends an owner's staging.
    pub fn forget(&mut self, owner: u64) {
        if let Some(staging) = &mut self.staging {
            staging.forget(owner);
        }
    }

    /// The bytes of pinned memory that it holds.
    pub fn pinned_bytes(&self) -> usize {
        self.staging.as_ref().map_or(0, |staging| staging.memory.len)
    }

    /// Gives back the pinned memory and the mappings that no call is using.
    pub fn trim(&mut self) {
        self.staging.take_if(|staging| !staging.is_in_use());
        self.mappings = Mappings::default();
    }

    /// Adds the state of memory to an error that is about it.
    pub fn explain(&self, error: Error) -> Error {
        explain(error, self.context(), self.pinned_bytes(), self.mappings.count())
    }

    fn staging(&mut self) -> Result<(&mut Staging, &mut Queue)> {
        let staging = match &mut self.staging {
            Some(staging) => staging,
            none => none.insert(Staging::new(self.queue.stream.context(), self.staging_limit)?),
        };
        Ok((staging, &mut self.queue))
    }
}

fn explain(error: Error, context: &Context, pinned: usize, mapped: usize) -> Error {
    let Error::OutOfMemory(wanted) = error else { return error };
    let free = context.memory().map_or("an unknown number of".into(), |(free, _)| free.to_string());
    Error::OutOfMemory(format!(
        "{wanted}; GPU {} has {free} bytes free; Allhands holds {pinned} pinned bytes and {mapped} of its peers' \
         allocations there",
        context.device()
    ))
}
