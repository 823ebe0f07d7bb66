//! The transport layer. Transports move chunks and know no algorithm; the [`Router`] picks one for each peer.
//!
//! Beside them, the [`mesh`] finds and authenticates peers, and notices when they go.

mod buffer;
pub mod mesh;
pub mod os;
mod router;
pub mod shm;
pub mod tcp;
pub mod ucp;
mod unexpected;

pub use router::{Network, Router};
