//! Progress: moving the posted requests along, and noticing those that do not move.
//!
//! | Module | Job |
//! |---|---|
//! | `queue` | The one progress loop, which decides whose turn it is |
//! | `watchdog` | Reports blocked requests to the control plane |
//! | `sleepers` | Lets the threads of a rank share its doorbell |
//! | `handover` | Decides when the progress thread takes over from the callers |

mod handover;
#[cfg(test)]
mod model;
mod queue;
mod sleepers;
mod watchdog;

pub(crate) use handover::{Callers, Handover, Step};
pub(crate) use queue::{Pass, Queue};
pub(crate) use sleepers::{Leaving, Sleepers};
