//! Finds the cause of a failure or a stall, and words it for the user.
//!
//! A text's first line names the rank to look at. Ranks always go by their number in the job, and the rank at fault
//! also by its host and process id.

mod disagreement;
mod errors;
mod names;
mod stalls;
mod wait_graph;

pub(crate) use disagreement::Disagreement;
pub use errors::aborted;
pub use errors::unreachable_at_start;
pub(crate) use errors::{Loss, Wording};
pub(crate) use stalls::{StallReport, stall, status, timeouts};
pub(crate) use wait_graph::WaitGraph;
