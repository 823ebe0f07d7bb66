//! The schedules and the algorithms, checked in the simulator.

mod arithmetic;
mod cases;
mod costs;
mod detection;
mod mixes;
mod pacing;
mod report;
mod sweep;
