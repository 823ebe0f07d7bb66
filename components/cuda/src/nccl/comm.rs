//! One rank of a communicator, for one thread at a time.

use std::sync::Arc;
use std::time::Duration;

use super::api::{Api, Config, IN_PROGRESS, Id, RawComm};
use super::work::{Message, Work};
use crate::error::{Error, Result, may_free};
use crate::{Context, Enqueuer};

/// The pause between two looks at a call that takes long, such as one that connects.
const PAUSE: Duration = Duration::from_micros(200);
const LOOKS_WITHOUT_PAUSE: u32 = 2000;

/// It is non-blocking from NCCL 2.14 on, so a wait for the peers can be given up, and then an abort is safe. Each wait
/// calls `go_on` now and then, and ends with its error.
///
/// Dropping it aborts it: that ends its kernels without the peers' help. It waits for those kernels, and for the
/// destruction of the graphs that have captured any.
pub struct Comm {
    api: &'static Api,
    raw: RawComm,
    context: Arc<Context>,
}

// SAFETY: NCCL lets any thread use a communicator, and all methods take it exclusively.
unsafe impl Send for Comm {}

/// Whether this NCCL has non-blocking communicators. It is loaded if it is installed.
pub fn check_non_blocking() -> Result<()> {
    let too_old = || Error::Unavailable("NCCL is older than 2.14".into());
    Api::get()?.comm_init_rank_config.map(drop).ok_or_else(too_old)
}

impl Comm {
    /// Starts to join. All `size` ranks must, each with a GPU of its own, and then [`settle`](Self::settle).
    pub fn join(context: &Arc<Context>, id: Id, rank: usize, size: usize) -> Result<Self> {
        let api = Api::get()?;
        let _current = context.enter()?;
        let mut raw = RawComm(std::ptr::null_mut());
        // SAFETY: each writes one handle.
        let code = unsafe {
            match api.comm_init_rank_config {
                Some(init) => init(&mut raw, size as i32, id, rank as i32, &Config::NON_BLOCKING),
                None => (api.comm_init_rank)(&mut raw, size as i32, id, rank as i32),
            }
        };
        api.check("ncclCommInitRank", code).map(|()| Self { api, raw, context: context.clone() })
    }

    /// Waits until the latest call has done its part on the host.
    pub fn settle(&mut self, go_on: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let mut looks = 0;
        while self.is_busy()? {
            go_on()?;
            looks += 1;
            if looks < LOOKS_WITHOUT_PAUSE { std::thread::yield_now() } else { std::thread::sleep(PAUSE) }
        }
        Ok(())
    }

    /// Whether a call is still at work on the host. An error is for good.
    pub fn is_busy(&mut self) -> Result<bool> {
        let mut state = 0;
        // SAFETY: the handle is alive.
        self.api.check("ncclCommGetAsyncError", unsafe { (self.api.comm_get_async_error)(self.raw, &mut state) })?;
        self.api.check("an NCCL call", state).map(|()| state == IN_PROGRESS)
    }

    /// Puts a collective on a stream of the communicator's context. All ranks must do so in the same order.
    ///
    /// # Safety
    /// Its buffers are valid until the stream has passed it.
    pub unsafe fn enqueue(
        &mut self,
        stream: &Enqueuer,
        work: &Work,
        go_on: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { work.enqueue(self.api, self.raw, stream.raw()) }?;
        self.settle(go_on)
    }

    /// The same for sends and receives that all run at once.
    ///
    /// # Safety
    /// As for [`enqueue`](Self::enqueue).
    pub unsafe fn exchange(
        &mut self,
        stream: &Enqueuer,
        messages: &[Message],
        go_on: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the group is ended whatever happens.
        unsafe {
            self.api.check("ncclGroupStart", (self.api.group_start)())?;
            let added = messages.iter().try_for_each(|message| message.enqueue(self.api, self.raw, stream.raw()));
            added.and(self.api.check("ncclGroupEnd", (self.api.group_end)()))?;
        }
        self.settle(go_on)
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        if may_free()
            && self.context.is_alive()
            && let Ok(_current) = self.context.enter()
        {
            // SAFETY: the handle is not used again.
            unsafe { (self.api.comm_abort)(self.raw) };
        }
    }
}
