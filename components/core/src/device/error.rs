//! What can stop a post on GPU memory.

use allhands_cuda as cuda;
use allhands_schedule::Fault;

use crate::error::{Error, ErrorKind};

pub(super) enum PostError {
    /// Something between ranks, whose cause is still to be found.
    Fault(Fault),
    /// Something on this rank's GPU.
    Device(cuda::Error),
}

impl From<Fault> for PostError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<cuda::Error> for PostError {
    fn from(error: cuda::Error) -> Self {
        Self::Device(error)
    }
}

impl From<cuda::Error> for Error {
    fn from(error: cuda::Error) -> Self {
        let kind = match error {
            cuda::Error::Invalid(_) => ErrorKind::InvalidArgument,
            cuda::Error::OutOfMemory(_) => ErrorKind::OutOfMemory,
            cuda::Error::Unavailable(_) | cuda::Error::Failed(_) => ErrorKind::Device,
        };
        Self::new(kind, error)
    }
}
