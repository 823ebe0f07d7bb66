//! The caller's out-of-band allgather. Only its test moves data, and it may re-enter progress, so no lock is held.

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
    buffers: Option<(Vec<u8>, Vec<u8>)>,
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
        self.0.allgather.is_some_and(|allgather| loader::is_beside(allgather as *const c_void, c"PMPI_Init"))
    }

    pub fn start(&self, mine: &[u8]) -> Result<Exchange, Error> {
        let (mut mine, mut all, mut request) = (mine.to_vec(), vec![0; mine.len() * self.size()], std::ptr::null_mut());
        let (src, dst, len) = (mine.as_mut_ptr().cast(), all.as_mut_ptr().cast(), mine.len());
        let Some(allgather) = self.0.allgather else { unreachable!("`new` has checked the callbacks") };
        // SAFETY: the buffers have these sizes, and live until the exchange has ended.
        check(unsafe { allgather(src, dst, len, self.0.coll_info, &mut request) })?;
        Ok(Exchange { oob: self.0, request, buffers: Some((mine, all)) })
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
        // SAFETY: as above, and it is not used again.
        let _ = self.oob.req_free.map(|free| unsafe { free(self.request) });
        check(status)?;
        Ok(self.buffers.take().map(|(_, all)| all))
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
