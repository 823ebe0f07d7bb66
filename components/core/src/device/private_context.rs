//! A free or a first launch by the caller waits for a held stream, and meanwhile locks its context. A plain post that
//! works in that context would then stand still, and the stream may be waiting for it. So it works in one of ours.

use std::sync::Arc;
use std::thread::JoinHandle;

use allhands_cuda::{Context, Error, Worker};
use allhands_tl::os::spawn_without_signals;
use crossbeam_channel::Receiver;

/// Creating a context takes up to seconds, and may itself wait for a held stream, so progress must go on meanwhile.
pub(super) struct PendingWorker {
    thread: Option<JoinHandle<()>>,
    outcome: Receiver<Result<Worker, Error>>,
}

impl PendingWorker {
    /// Starts to make a worker in a new context on the GPU of `beside`.
    pub fn start(beside: Arc<Context>, page_cache_bytes: usize) -> Result<Self, Error> {
        let (sender, outcome) = crossbeam_channel::bounded(1);
        let make = move || drop(sender.send(new_worker(&beside, page_cache_bytes)));
        let thread = spawn_without_signals("allhands-setup", make)
            .map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        Ok(Self { thread: Some(thread), outcome })
    }

    pub fn take(&self) -> Option<Result<Worker, Error>> {
        self.outcome.try_recv().ok()
    }
}

impl Drop for PendingWorker {
    fn drop(&mut self) {
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

pub(super) fn new_worker(beside: &Context, page_cache_bytes: usize) -> Result<Worker, Error> {
    let make = || {
        let mut worker = Worker::new(&beside.new_private()?, page_cache_bytes)?;
        worker.load_kernels().map(|()| worker)
    };
    make().map_err(|error: Error| {
        let wanted = "about 550 MiB were wanted to create the context that serves plain posts beside streams";
        error.wanting(wanted, "ALLHANDS_CUDA_PRIVATE_CONTEXT=n does without it")
    })
}
