//! Requests: their state, and their life from init to finalize.
//!
//! | Module | Job |
//! |---|---|
//! | `status` | The word that a caller polls |
//! | `collective`, `transfer` | What is particular to a collective, and to a point-to-point call |
//! | `state` | What all requests have |
//! | `pool` | Keeps states and their memory from one call to the next |
//! | `lifecycle` | Init, start, a turn, completion and finalize |
//! | `fast_post` | Start and first turn in one, for a small call |
//! | `repetition`, `keeping` | Make a call again without an init |
//! | `blocking`, `scratch` | Small blocking collectives that need no request, and their memory |
//! | `short_messages` | Blocking sends and receives that need no request |
//! | `executor` | Runs a schedule's tasks on host memory |
//! | `packed` | The same for buffers with gaps |
//! | `device` | Hands calls on GPU memory over to [`crate::device`] |

mod blocking;
mod collective;
#[cfg(feature = "cuda")]
mod device;
mod executor;
mod fast_post;
mod keeping;
mod lifecycle;
mod packed;
mod pool;
mod repetition;
mod scratch;
mod short_messages;
mod state;
mod status;
mod transfer;

pub(crate) use blocking::{Attempt, Stalled};
pub(crate) use fast_post::FastPost;
pub(crate) use lifecycle::{Driver, PendingCallback, Requests, Turn};
pub(crate) use repetition::Repetition;
pub(crate) use state::{Peers, RequestState};
pub use status::Status;
pub(crate) use status::{Custody, Holder, RequestStatus};
