//! An MPI as a baseline of the benchmark. It is loaded at run time, so the build needs none.
//!
//! Every call goes straight to the `PMPI_` function in the MPI's own library. So no preloaded library takes it, not even
//! ours under `allhands mpirun`.

mod arguments;
mod backend;
mod library;
mod session;

pub use arguments::{Arguments, reduction};
pub use session::Mpi;
