//! A communicator with a thread that makes its calls, since those may wait for the peers.
//!
//! Every rank calls [`Communicator::join`] with the same id, polls `is_ready`, and then submits the same work in the
//! same order. After one failure the communicator is aborted, and all later work fails.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use allhands_tl::os::spawn_without_signals;
use crossbeam_channel::{Receiver, Sender};

use super::api::Id;
use super::comm::Comm;
use super::work::Work;
use crate::error::{Error, Result, may_free};
use crate::{Context, Enqueuer, Stream};

/// How long a thread that may be stuck on a dead peer is waited for.
const ABORT_TIMEOUT: Duration = Duration::from_secs(3);

/// The outcome of something that a communicator's thread does.
#[derive(Clone, Default)]
pub struct Completion(Arc<OnceLock<Result<()>>>);

impl Completion {
    /// Whether it is done.
    pub fn is_done(&self) -> Result<bool> {
        self.0.get().cloned().transpose().map(|done| done.is_some())
    }

    fn complete(&self, outcome: Result<()>) {
        let _ = self.0.set(outcome);
    }
}

struct Submission {
    work: Work,
    completion: Completion,
}

#[derive(Default)]
struct State {
    joined: Completion,
    left: Completion,
    is_aborted: AtomicBool,
}

/// One rank of an NCCL communicator.
pub struct Communicator {
    queue: Option<Sender<Submission>>,
    state: Arc<State>,
}

impl Communicator {
    /// Starts to join. All `size` ranks must, each with a GPU of its own.
    pub fn join(context: &Arc<Context>, id: Id, rank: usize, size: usize) -> Result<Self> {
        let (queue, submissions) = crossbeam_channel::unbounded();
        let state = Arc::<State>::default();
        let context = context.clone();
        let shared = state.clone();
        let serve = move || {
            let outcome =
                Comm::join(&context, id, rank, size).and_then(|comm| shared.serve(comm, &context, submissions));
            shared.joined.complete(outcome.clone());
            shared.left.complete(outcome);
        };
        let thread = spawn_without_signals("allhands-nccl", serve);
        thread.map_err(|error| Error::Failed(format!("no thread for NCCL: {error}")))?;
        Ok(Self { queue: Some(queue), state })
    }

    /// Whether it has joined and takes work.
    pub fn is_ready(&self) -> Result<bool> {
        if self.state.is_aborted.load(Relaxed) { Err(aborted()) } else { self.state.joined.is_done() }
    }

    /// Queues a collective. All ranks must do so in the same order.
    ///
    /// # Safety
    /// Its buffers are valid until the completion is done or the communicator has been aborted.
    pub unsafe fn submit(&mut self, work: Work) -> Result<Completion> {
        let completion = Completion::default();
        let queue = self.queue.as_ref().ok_or_else(aborted)?;
        queue.send(Submission { work, completion: completion.clone() }).map_err(|_| aborted())?;
        Ok(completion)
    }

    /// Fails all its work, now and later.
    pub fn abort(&mut self) {
        self.state.is_aborted.store(true, Relaxed);
        let started = Instant::now();
        let has_work = self.queue.take().is_some() && self.state.joined.0.get().is_some();
        while has_work && self.state.left.0.get().is_none() && started.elapsed() < ABORT_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if may_free() {
            self.abort();
        }
    }
}

impl State {
    fn serve(&self, mut comm: Comm, context: &Arc<Context>, submissions: Receiver<Submission>) -> Result<()> {
        comm.settle(&mut || self.check())?;
        let stream = Stream::new(context)?;
        let mut comm = Some(comm);
        self.joined.complete(Ok(()));
        for Submission { work, completion } in submissions {
            let outcome = comm.as_mut().ok_or_else(aborted).and_then(|comm| self.run(comm, &work, &stream));
            if outcome.is_err() {
                self.is_aborted.store(true, Relaxed);
                comm = None;
            }
            completion.complete(outcome);
        }
        Ok(())
    }

    fn run(&self, comm: &mut Comm, work: &Work, stream: &Stream) -> Result<()> {
        // SAFETY: whoever submitted the work vouched for its buffers, and the stream outlives the statement.
        unsafe { comm.enqueue(&Enqueuer::of(stream)?, work, &mut || self.check()) }?;
        while !stream.is_idle()? {
            comm.is_busy()?;
            self.check()?;
            std::thread::yield_now();
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if self.is_aborted.load(Relaxed) { Err(aborted()) } else { Ok(()) }
    }
}

fn aborted() -> Error {
    Error::Failed("the NCCL communicator has been aborted".into())
}
