//! The control plane: it notices dead and unreachable ranks, explains calls that do not finish, and spreads a team's
//! error to its members.
//!
//! [`ControlPlane`] is one rank's part, as a state machine with no I/O and no clock. A driver owns the sockets. In
//! `allhands-core` that is the reactor thread, and in this crate's tests it is a simulated network of thousands of
//! ranks. The driver repeats these steps:
//!
//! 1. It passes each [`Event`] from the network or the application to [`ControlPlane::handle_event`].
//! 2. It calls [`ControlPlane::handle_timeout`] once the time from [`ControlPlane::next_timeout`] has come.
//! 3. It carries out each [`Action`] from [`ControlPlane::next_action`], in order.
//!
//! Three things must stay true:
//!
//! - **A healthy job never fails here.** A team fails only if a call on it is blocked, and either one of the call's
//!   ranks has died, there is proof that it cannot finish, or its user set a timeout. A lost message or a lack of
//!   descriptors only delays that proof.
//! - **A job whose calls move sends nothing.** There are no heartbeats, so an outage that no call meets goes unnoticed.
//! - **A rank's sockets and messages grow with the logarithm of the job,** because they follow the overlay.
//!
//! | Module | Job |
//! |---|---|
//! | `overlay` | Which ranks are neighbours, and the next hop towards any other |
//! | `links`, `dialer` | The open connections, and the attempts to open more |
//! | `data_links` | Has the lower of two ranks open their connection for TCP data |
//! | `notices` | Floods deaths and team errors to the whole job |
//! | `queries` | Asks one rank for its latest calls on a team |
//! | `surveys` | Collects an answer from every rank |
//! | `waits` | Decides what to do about a blocked call |
//! | `report` | Finds the first cause, and words errors and reports |
//! | `activity` | Follows what this rank does besides waiting for a stalled call |
//! | `confirmation` | Decides when a stall report is sure enough to print |
//! | `timers` | Every duration |

mod activity;
mod confirmation;
mod data_links;
mod description;
mod dialer;
mod error;
mod history;
mod interface;
mod links;
mod message;
mod notices;
mod overlay;
mod participation;
mod plane;
mod queries;
mod report;
mod surveys;
mod team;
mod timers;
mod waits;

pub use description::{Description, PointToPoint, Side};
pub use error::{ErrorKind, TeamError};
pub use history::{History, Record};
pub use interface::{
    Action, Awaited, Config, DialError, Event, LinkEnd, LinkId, Misfit, PeerState, Process, Purpose, Time, Trouble,
    Wait,
};
pub use message::{Message, Participation};
pub use plane::ControlPlane;
pub use report::{aborted, unreachable_at_start};
pub use team::{TeamInfo, TeamKey, Teams};
