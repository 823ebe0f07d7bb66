//! Algorithms that follow the machine's levels.
//!
//! Each splits its group once, and runs ordinary collectives within the parts and across them. A part that has levels
//! of its own is split again by the same code. The comments say "node" for a part at any level.

pub mod allgather;
pub mod allreduce;
pub mod alltoall;
pub mod by_level;
mod by_node;
mod estimate;
pub mod reduce_scatter;
pub mod rooted;
pub mod striped;

use crate::Group;
use crate::group::Split;

fn split(group: Group) -> Split {
    group.split().expect("a hierarchical algorithm is chosen only for a group with parts")
}
