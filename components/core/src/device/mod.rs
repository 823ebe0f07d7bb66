//! Calls on GPU memory. `docs/gpu.md` describes them from outside.
//!
//! A rank with device buffers can always run the host's plan, [`staged`] through pinned memory, so its peers need not
//! know. But first it tries a [`meeting`]: if all ranks turn out to have device buffers, a few launches do the work.

mod assignment;
mod call;
mod chair;
mod fleet;
mod mailbox;
mod meeting;
mod member;
mod moves;
mod note;
mod roll_call;
mod rota;
mod run;
mod site;
mod staged;

use allhands_cuda as cuda;
use allhands_schedule::Fault;
pub use fleet::DeviceUsage;
pub(crate) use fleet::SharedFleet;
pub(crate) use roll_call::Roll;
pub(crate) use run::DeviceRun;

use crate::{Error, ErrorKind};

/// What can stop a post.
enum Trouble {
    /// Something between ranks, for the vigil to look into.
    Fault(Fault),
    /// Something on this rank's GPU.
    Device(cuda::Error),
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<cuda::Error> for Trouble {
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
