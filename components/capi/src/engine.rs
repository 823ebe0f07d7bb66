//! Execution engines: queues of events that post a collective once the work before it is done.
//!
//! A caller hands a request to `ucc_collective_triggered_post`. On a CUDA stream it is posted at once, in the stream's
//! order. On a CPU thread it waits for a `ucc_ee_set_event`, which may come before or after; each event posts one
//! request, the oldest first. Every post queues one event, which the caller takes with `ucc_ee_get_event` or
//! `ucc_ee_wait`. The queues are unlocked during a post, since a completion callback may use the engine.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use allhands_core::Error;
use allhands_core::cuda::{self, RawStream};

use crate::abi::{EeParams, Event, NOT_FOUND, OK, Status};
use crate::collective::borrow_request;
use crate::guard::{borrow, export, non_null, release, write_handle};
use crate::team::TeamHandle;

const CUDA_STREAM: c_int = 0;
const CPU_THREAD: c_int = 1;
const COLLECTIVE_POST: c_int = 1;

/// It refers to no team, since PyTorch destroys the team first.
#[derive(Default)]
pub struct Engine {
    /// A stream orders the work by itself, so its requests need no event.
    stream: Option<RawStream>,
    queues: Mutex<Queues>,
}

#[derive(Default)]
struct Queues {
    /// The requests that wait for an event, oldest first.
    waiting: VecDeque<*const Status>,
    /// The events that no request has used yet.
    unused_events: usize,
    posted: VecDeque<Event>,
}

impl Engine {
    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Posts the oldest waiting request if there is an event for it.
    fn post_if_triggered(&self, mut queues: MutexGuard<Queues>) -> Result<Status, Error> {
        if queues.unused_events == 0 {
            return Ok(OK);
        }
        let Some(request) = queues.waiting.pop_front() else { return Ok(OK) };
        queues.unused_events -= 1;
        drop(queues);
        // SAFETY: the header forbids finalizing a request that waits for its trigger.
        unsafe { borrow_request(request) }?.post()?;
        self.note_posted(request)
    }

    fn note_posted(&self, request: *const Status) -> Result<Status, Error> {
        self.queues().posted.push_back(Event {
            kind: COLLECTIVE_POST,
            context: std::ptr::null_mut(),
            context_size: 0,
            request,
        });
        Ok(OK)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_ee_create(_team: *const TeamHandle, params: *const EeParams, out: *mut *mut Engine) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        match (*non_null(params)?).kind {
            CPU_THREAD => write_handle(out, Engine::default()),
            CUDA_STREAM => {
                cuda::device_count().map_err(Error::unsupported)?;
                write_handle(out, Engine { stream: Some(RawStream::new((*params).context)), ..Engine::default() })
            }
            kind => Err(Error::unsupported(format!("execution engines of type {kind} are not served"))),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_triggered_post(engine: *const Engine, event: *const Event) -> Status {
    export(|| {
        // SAFETY: the header's contract.
        let (engine, request) = unsafe { (borrow(engine)?, non_null((*non_null(event)?).request)?) };
        if let Some(stream) = engine.stream {
            // SAFETY: as above.
            unsafe { borrow_request(request) }?.post_on(stream)?;
            return engine.note_posted(request);
        }
        let mut queues = engine.queues();
        queues.waiting.push_back(request);
        engine.post_if_triggered(queues)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_ee_set_event(engine: *const Engine, _event: *const Event) -> Status {
    export(|| {
        // SAFETY: the header's contract.
        let engine = unsafe { borrow(engine) }?;
        let mut queues = engine.queues();
        queues.unused_events += 1;
        engine.post_if_triggered(queues)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_ee_get_event(engine: *const Engine, out: *mut *mut Event) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        match borrow(engine)?.queues().posted.pop_front() {
            Some(event) => write_handle(out, event),
            None => Ok(NOT_FOUND),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_ee_ack_event(_engine: *const Engine, event: *mut Event) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe { release(event) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_ee_wait(engine: *const Engine, out: *mut Event) -> Status {
    export(|| {
        // SAFETY: the header's contract.
        let engine = unsafe { borrow(engine) }?;
        let out = non_null(out)?;
        loop {
            if let Some(event) = engine.queues().posted.pop_front() {
                // SAFETY: as above.
                unsafe { out.write(event) };
                return Ok(OK);
            }
            std::thread::yield_now();
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_ee_destroy(engine: *mut Engine) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe { release(engine) })
}
