//! The transport layer. Transports move chunks and know no algorithm; the [`Router`] picks one for each peer.

mod buffer;
pub mod os;
mod router;
pub mod shm;
pub mod tcp;
pub mod ucp;
mod unexpected;

pub use router::{Network, Router};
