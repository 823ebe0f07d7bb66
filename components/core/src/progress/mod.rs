//! Progress: moving the posted requests along, and noticing those that do not move.
//!
//! | Module | Job |
//! |---|---|
//! | `queue` | The one progress loop, which decides whose turn it is |
//! | `watchdog` | Reports blocked requests to the control plane |
//! | `pacer` | Decides whether a waiting rank spins or yields |

mod pacer;
mod queue;
mod watchdog;

pub(crate) use pacer::{NETWORK_POLL_WEIGHT, POLLS_BEFORE_YIELD, Pacer};
pub(crate) use queue::{Pass, Queue};
