//! The engine and the algorithms, checked in the simulator.

mod cases;
mod sweep;
