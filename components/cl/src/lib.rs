//! The collective layers: pure functions from a call and a layout to one rank's plan.
//!
//! `basic` holds the flat algorithms, and `hier` composes them over the levels of the machine. [`ALGORITHMS`] lists
//! them all, and [`Policy`] picks one by score and by modelled time.

#![forbid(unsafe_code)]

mod basic;
mod blocks;
mod call;
mod cost;
mod direct;
mod fused;
mod group;
mod hier;
mod link_costs;
mod neighbors;
mod pipelining;
mod plan;
mod planner;
mod resizable;
mod select;
mod table;
mod topology;
mod ucc_names;

pub use allhands_settings::AlgorithmId;
pub use call::{Aliasing, BlocksError, Call, Counts, Precision, Shape};
pub use cost::{Link, Medium, point_to_point_streaming};
pub use direct::{Direct, Rounds};
pub use fused::{BlockId, FusedStep, plan_fused};
pub use group::Group;
pub use link_costs::Fabric;
pub use neighbors::Neighbors;
pub use plan::Planned;
pub use resizable::{Resizer, SizeClass};
pub use select::{Choice, Policy, Refusal};
pub use table::{ALGORITHMS, Algorithm, Layer, algorithms_for};
pub use topology::{LEVELS, Location, NodeCounts, Topology};
pub use ucc_names::{UnknownAlgorithm, check_algorithm_names, names_one_sided_alltoallv};
