//! Tag matching and flow control, written once for shared memory, TCP, UCX and the simulator. Nothing here does I/O,
//! reads a clock or touches a message's bytes.
//!
//! A [`Link`] only carries messages. An [`Endpoint`] on top of it is a [`Transport`](allhands_schedule::Transport): it
//! matches messages with receives, keeps those that are early, and decides when a send may go.
//!
//! The receiver sets the pace. Each sender has a [`Share`] of its budget, within which messages go *eagerly*. Any other
//! waits at the sender until the receiver has posted its receive and *requests* it.
//!
//! ```text
//! sender                     receiver
//!    ── Eager ────────────────►   counts against the share until a receive takes it
//!    ◄─────────────── Credit ──   once half of the share has been taken
//!    ◄────────────── Request ──   for a posted receive whose message cannot go eagerly
//!    ── Requested ────────────►   counts against nothing, since its receive is waiting
//!    ── Short ────────────────►   a point-to-point message, which counts as an eager one does
//!    ── Offer ────────────────►   any other, whose data then goes as above
//! ```

mod closed_teams;
mod endpoint;
mod flow;
mod link;
mod mailbox;
mod operations;
mod peers;
mod point_to_point;
mod receiving;
mod sending;
mod short_lane;

pub use endpoint::Endpoint;
pub use flow::Share;
pub use link::{Data, Envelope, Event, Kind, Link, Memory, Message, Next, Placement, SendBuffers, Transfer};
pub use short_lane::{Obstacle, ShortLane, ShortLink};
