//! Flat algorithms. Each is written as if its steps ran one after another, and is followed by its cost.

pub mod allgather;
pub mod allreduce;
pub mod alltoall;
pub mod bcast;
mod circulant;
pub mod gather;
mod hypercube;
pub mod neighbor;
pub mod reduce;
pub mod reduce_scatter;
pub mod scan;
pub mod scatter;
pub mod tree;
