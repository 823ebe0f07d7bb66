//! Contexts, teams and requests: what the C ABI and the Rust API are both made of.
//!
//! A [`Context`] joins a job and owns the transports. A [`Team`] is an ordered set of its ranks. [`Team::init`] turns
//! an [`Operation`] into a [`Request`], which [`Context::progress`] moves along once it is posted.

mod bootstrap;
mod context;
mod device;
mod diagnosis;
mod digest;
mod engine;
mod error;
mod layout;
mod lock;
mod log;
mod operation;
mod pacer;
mod request;
mod stamp;
mod tally;
mod team;
mod trace;
mod wire;

pub use allhands_cl::Aliasing;
pub use allhands_cuda as cuda;
pub use allhands_kernels::{Datatype, Op};
pub use allhands_schedule::{Collective, Extent, Rank, RankBuffers, Region, Sharing, Slot, Span};
pub use allhands_settings as settings;
pub use allhands_tl::shm::SharedMemory;
pub use bootstrap::{Oob, Solo};
pub use context::{Context, Options};
pub use device::DeviceUsage;
pub use engine::precision;
pub use error::{Error, ErrorKind};
pub use log::{report, report_notes};
pub use operation::{Callback, CustomType, Element, Hooks, Operation, Subset};
pub use request::{Request, Status};
pub use stamp::{BUILD, Stamp};
pub use tally::Tally;
pub use team::{Team, TeamId, TeamOptions};
