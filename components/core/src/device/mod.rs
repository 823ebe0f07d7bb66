//! Calls on GPU memory. `docs/gpu.md` describes them from outside.
//!
//! A rank with device buffers can always run the host's plan, [`staged`] through pinned memory, so its peers need not
//! know. But first it tries a [`negotiation`]: if all ranks turn out to have device buffers, a few launches do the work.

mod call;
mod channel;
mod coordinator;
mod launcher;
mod message;
mod moves;
mod negotiation;
mod participant;
mod placement;
mod run;
mod staged;
mod state;
mod status_query;
mod work;

use allhands_cuda as cuda;
use allhands_schedule::Fault;
pub(crate) use run::DeviceRun;
pub use state::DeviceUsage;
pub(crate) use state::SharedDeviceState;
pub(crate) use status_query::OpenNegotiations;

use crate::{Error, ErrorKind};

/// What can stop a post.
enum PostError {
    /// Something between ranks, for the vigil to look into.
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
