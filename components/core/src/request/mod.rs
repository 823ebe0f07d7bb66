//! Requests: their state, and their life from init to finalize.
//!
//! | Module | Job |
//! |---|---|
//! | `status` | The word that a caller polls |
//! | `state` | A request's plan, buffers and schedule |
//! | `pool` | Keeps states and their memory from one call to the next |
//! | `lifecycle` | Init, start, a turn, completion and finalize |
//! | `executor` | Runs a schedule's tasks on host memory |
//! | `device` | Hands calls on GPU memory over to [`crate::device`] |

#[cfg(feature = "cuda")]
mod device;
mod executor;
mod lifecycle;
mod pool;
mod state;
mod status;

pub(crate) use lifecycle::{Driver, PendingCallback, Requests, Turn};
pub(crate) use state::RequestState;
pub(crate) use status::RequestStatus;
pub use status::Status;
