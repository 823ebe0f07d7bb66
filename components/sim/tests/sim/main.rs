//! The schedules and the algorithms, checked in the simulator.

mod arithmetic;
mod cases;
mod costs;
mod detection;
mod large_nodes;
mod mixes;
mod pacing;
mod point_to_point;
mod report;
mod sweep;
