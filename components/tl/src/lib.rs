//! The transport layer. Shared memory, TCP, UCX and an MPI are links that know no algorithm; [`Links`] picks one for each peer.

mod buffer;
mod doorbell;
mod links;
mod loopback;
pub mod mpi;
pub mod os;
pub mod shm;
pub mod tcp;
pub mod ucp;
mod wire;

pub use doorbell::Doorbell;
pub use links::{Links, Network};

/// The transport of a context.
pub type Router = allhands_matching::Endpoint<Links>;
