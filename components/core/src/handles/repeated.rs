//! The handle of a call that is made again and again.

use allhands_schedule::{Buffers, Region, Slot};

use super::request::Request;
use crate::call_site::CallSite;
use crate::engine::Engine;
use crate::error::Error;
use crate::request::{Repetition, Status};

/// A request each of whose posts is the team's next call. That spares the call its init and its release, and peers cannot tell.
pub struct RepeatedCall {
    repetition: Repetition,
    request: Request,
}

impl RepeatedCall {
    /// `None` unless the request is done, and of a kind that can be repeated.
    pub fn new(request: Request) -> Option<Self> {
        if request.status() != Status::Done {
            return None;
        }
        let repetition = request.with_requests(|requests, index| requests.repetition(index)).ok()??;
        Some(Self { repetition, request })
    }

    /// Gives it another input and output in host memory, with the same lengths. It must have data, and neither hooks nor
    /// packings.
    #[inline]
    pub fn set_buffers(&mut self, src: Region, dst: Region) {
        let old = &self.repetition.buffers;
        assert!(src.len() == old.slot(Slot::Src).len() && dst.len() == old.slot(Slot::Dst).len());
        self.repetition.buffers = Buffers::new(src, dst, old.slot(Slot::Scratch));
    }

    /// Says where the program makes it from now on.
    #[inline]
    pub fn set_site(&mut self, site: Option<CallSite>) {
        self.repetition.site = site;
    }

    /// Makes the call. `wait` is called if it may still be running, and must return only when it is not.
    #[inline(always)]
    pub fn run(&mut self, wait: impl FnOnce(&Request) -> Result<(), Error>) -> Result<(), Error> {
        if Engine::repeat(&self.request.0, &self.repetition)? { Ok(()) } else { wait(&self.request) }
    }
}
