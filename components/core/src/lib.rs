//! Contexts, teams and requests: what the C ABI and the Rust API are both made of.
//!
//! A [`Context`] joins a job and owns the transports. A [`Team`] is an ordered set of its ranks. [`Team::init`] turns
//! an [`Operation`] into a [`Request`], which [`Context::progress`] moves along once it is posted.
//! [`Team::init_point_to_point`] does the same for a send or a receive.
//!
//! Each part uses only those below it. `docs/architecture.md` follows a request through them.
//!
//! | Part | Job |
//! |---|---|
//! | `handles` | The public context, team and request |
//! | `progress_thread` | Progress while no caller makes any |
//! | `waiting` | Waits that spin, and then sleep |
//! | `engine` | The lock around all that changes |
//! | `progress` | The queue of running requests, and the watchdog |
//! | `request` | The request pool, and a request's life |
//! | `device` | Calls on GPU memory |
//! | `trace` | Coll-trace, spans and the trace file |
//! | `plan` | The plan cache |
//! | `short_plan` | Small plans, compiled to steps |
//! | `bootstrap` | Joining a job |
//! | `control` | The thread and the sockets of the control plane |
//! | `team` | Each team's members, calls and error |
//! | `pacer` | Whether a waiting rank spins, yields or sleeps |
//! | `job` | What is settled at set-up |

mod bootstrap;
mod call_site;
mod control;
#[cfg_attr(not(feature = "cuda"), path = "no_device.rs")]
mod device;
mod digest;
mod engine;
mod error;
mod handles;
mod job;
mod lock;
mod log;
mod operation;
mod pacer;
mod packing;
mod plan;
pub mod point_to_point;
mod progress;
mod progress_thread;
mod request;
mod short_plan;
mod stamp;
mod tally;
mod team;
mod trace;
mod waiting;

pub use allhands_cl::{Aliasing, Neighbors};
#[cfg(feature = "cuda")]
pub use allhands_cuda as cuda;
pub use allhands_kernels::{Datatype, LOCATED_BYTES, Op};
pub use allhands_schedule::{Collective, Extent, Rank, RankBuffers, Region, Sharing, Slot, Span, UccCollective};
pub use allhands_settings as settings;
pub use allhands_tl::shm::SharedMemory;
pub use bootstrap::{Oob, Solo};
pub use call_site::CallSite;
pub use control::{RunningJob, running_jobs, to_publish};
#[cfg(feature = "cuda")]
pub use device::DeviceUsage;
pub use error::{Error, ErrorKind};
pub use handles::{Context, KeptRequest, MAX_KEPT_BYTES, RecentCalls, RepeatedCall, Request, Team};
pub use job::Options;
pub use log::{report, report_notes};
pub use operation::{Callback, CustomType, Element, Hooks, Operation, Subset, data_bytes};
pub use packing::{Packing, stand_in};
pub use plan::{MAX_ELEMENT_BYTES, precision};
pub use request::Status;
pub use stamp::{BUILD, Stamp};
pub use tally::Tally;
pub use team::{TeamId, TeamOptions};
