//! Plans and the engine that runs them.

mod collective;
mod pipeline;

pub use collective::Collective;
pub use pipeline::Order;
