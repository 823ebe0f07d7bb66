//! What the `allhands` command shares with other benchmarks: the measuring loop, its flags and its Ctrl-C.

pub mod elements;
pub mod exit;
pub mod flags;
pub mod interrupt;
pub mod mpi;
pub mod noise;
pub mod output;
pub mod perf;
pub mod words;
pub mod world;
