//! The sockets and the one thread that drive the control plane.
//!
//! Every decision about dead ranks, blocked calls and failed teams is [`allhands_control::ControlPlane`]'s. This module
//! only carries its messages. Ranks in one network namespace meet on unix sockets, and others over TCP. The thread
//! never takes the engine's lock, so a rank answers even while its application is stuck.
//!
//! | Module | Job |
//! |---|---|
//! | `handle`, `command` | What the other threads call, and what they hand over |
//! | `reactor`, `poller` | The thread, and what wakes it |
//! | `dial`, `accept` | The two ends of a new connection |
//! | `hello` | The handshake between them |
//! | `link` | Messages on an open connection |
//! | `address`, `listen` | Where a rank can be called |
//! | `reachability` | The check at set-up that hosts can call each other |
//! | `status` | The client behind `allhands status` |

mod accept;
mod address;
mod command;
mod dial;
mod handle;
mod hello;
mod link;
mod listen;
mod poller;
mod reachability;
mod reactor;
mod status;

pub use address::to_publish;
pub(crate) use address::{Address, Directory, MAX_ADDRESSES};
pub(crate) use handle::{Control, ReactorThread};
pub(crate) use listen::{listen_locally, listen_on_network};
pub use status::{RunningJob, running_jobs};
