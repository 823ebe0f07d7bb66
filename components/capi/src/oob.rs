//! The caller's out-of-band allgather.
//!
//! Creating a context uses the blocking [`Oob::allgather`]. Creating a team calls [`CallerOob::start`], and then
//! [`Exchange::test`] until that gives the result or an error. All ranks make the same exchanges in the same order,
//! with equal lengths. Only the caller's test moves data, and it may re-enter progress, so no lock is held around it.

use std::ffi::c_void;

use allhands_core::{Error, ErrorKind, Oob};

use crate::abi::{OK, OobColl, Status};
use crate::loader;

/// Made only from a structure that a caller has passed in.
#[derive(Clone, Copy)]
pub struct CallerOob(OobColl);

/// One allgather. If it is dropped unfinished its buffers are leaked, since the caller may still write them.
pub struct Exchange {
    oob: OobColl,
    request: *mut c_void,
    buffers: Option<Buffers>,
}

struct Buffers {
    mine: Vec<u8>,
    all: Vec<u8>,
}

impl CallerOob {
    /// # Safety
    /// The callbacks keep to the header's contract for as long as this is used.
    pub unsafe fn new(oob: OobColl) -> Result<Self, Error> {
        if oob.allgather.is_none() || oob.req_test.is_none() || oob.req_free.is_none() || oob.oob_ep >= oob.n_oob_eps {
            return Err(Error::invalid(format!(
                "the OOB lacks a callback, or rank {} is not among its {}",
                oob.oob_ep, oob.n_oob_eps
            )));
        }
        Ok(Self(oob))
    }

    /// Whether the callbacks are an MPI library's own, and not those of a program that merely uses an MPI.
    pub fn belongs_to_mpi(&self) -> bool {
        self.0.allgather.is_some_and(|allgather| loader::library_defines(allgather as *const c_void, c"PMPI_Init"))
    }

    pub fn start(&self, mine: &[u8]) -> Result<Exchange, Error> {
        let mut buffers = Buffers { mine: mine.to_vec(), all: vec![0; mine.len() * self.size()] };
        let src = buffers.mine.as_mut_ptr().cast();
        let dst = buffers.all.as_mut_ptr().cast();
        let mut request = std::ptr::null_mut();
        let Some(allgather) = self.0.allgather else { unreachable!("`new` has checked the callbacks") };
        // SAFETY: the buffers have these sizes, and live until the exchange has ended.
        check(unsafe { allgather(src, dst, mine.len(), self.0.coll_info, &mut request) })?;
        Ok(Exchange { oob: self.0, request, buffers: Some(buffers) })
    }
}

impl Exchange {
    /// Gives everyone's bytes once they are there. It must not be called again after that, or after an error.
    pub fn test(&mut self) -> Result<Option<Vec<u8>>, Error> {
        // SAFETY: the request has not been freed.
        let status = self.oob.req_test.map_or(OK, |test| unsafe { test(self.request) });
        if status > OK {
            return Ok(None);
        }
        if let Some(free) = self.oob.req_free {
            // SAFETY: as above, and it is not used again.
            unsafe { free(self.request) };
        }
        check(status)?;
        Ok(self.buffers.take().map(|buffers| buffers.all))
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        std::mem::forget(self.buffers.take());
    }
}

impl Oob for CallerOob {
    fn rank(&self) -> usize {
        self.0.oob_ep as usize
    }

    fn size(&self) -> usize {
        self.0.n_oob_eps as usize
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        let mut exchange = self.start(mine)?;
        loop {
            match exchange.test()? {
                Some(all) => return Ok(all),
                None => std::thread::yield_now(),
            }
        }
    }
}

fn check(status: Status) -> Result<(), Error> {
    if status < OK {
        Err(Error::new(ErrorKind::Io, format!("the out-of-band allgather failed with status {status}")))
    } else {
        Ok(())
    }
}
