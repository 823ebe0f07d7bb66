//! The state of a send, a receive, a flush or a close.

use std::ffi::c_void;

use super::ffi::{UCS_ERR_LAST, ucs_status_ptr_t};

/// An operation of a worker. One that is dropped while it runs is freed with the worker.
#[derive(PartialEq)]
pub(super) enum Request {
    Running(*mut c_void),
    Succeeded,
    Failed,
}

// SAFETY: the handle is only ever used through the worker.
unsafe impl Send for Request {}

impl Request {
    /// UCX answers with null, a small negative status or a handle.
    pub fn new(answer: ucs_status_ptr_t) -> Self {
        match answer.addr() as isize {
            0 => Self::Succeeded,
            status if (isize::from(UCS_ERR_LAST)..0).contains(&status) => Self::Failed,
            _ => Self::Running(answer),
        }
    }
}
