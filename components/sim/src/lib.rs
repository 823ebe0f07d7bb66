//! The simulator: one more link under the real schedules, matching and flow control.
//!
//! Addresses are virtual and data is symbolic, so a gigabyte costs what its chunks cost. A [`Job`] is one collective
//! on one team, and a [`Simulation`] runs any number at once, in a seeded random order, against a serial reference.
//!
//! ```
//! use allhands_schedule::Collective;
//! use allhands_sim::{Job, Layout, Operation, Simulation};
//!
//! let layout = Layout::of_sizes(&[3, 1]);
//! let job = Job::on_all(&layout, Operation::new(Collective::Bcast, 1 << 20, 1), &Default::default())?;
//! let outcome = Simulation::seeded(7).run(&layout, &[job])?;
//! assert_eq!(outcome.traffic.levels[0].bytes, 1 << 20);
//! # Ok::<(), allhands_sim::Error>(())
//! ```

mod bounds;
mod critical_path;
mod data;
mod error;
mod executor;
mod job;
mod layout;
mod link;
mod memory;
mod network;
mod operation;
mod reference;
mod report;
mod request;
mod scenario;
mod simulation;
mod testbed;
mod traffic;
mod world;

pub use data::Sum;
pub use error::{Error, Violation};
pub use job::Job;
pub use layout::{LEVEL_NAMES, Layout};
pub use link::SimulatedLink;
pub use network::{Delivery, Protocol};
pub use operation::{Operation, Spacing};
pub use report::{Figure, LevelReport, NodeReport, Report};
pub use scenario::Scenario;
pub use simulation::{Outcome, Simulation};
pub use testbed::Testbed;
pub use traffic::{LevelTraffic, Traffic};
