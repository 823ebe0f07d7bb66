//! What the C ABI and the Rust API hold: a context, its teams and their requests.

mod context;
#[cfg(feature = "cuda")]
mod device;
mod kept;
mod recent;
mod repeated;
mod request;
mod team;

pub use context::Context;
pub use kept::KeptRequest;
pub use recent::{MAX_KEPT_BYTES, RecentCalls};
pub use repeated::RepeatedCall;
pub use request::Request;
pub use team::Team;
