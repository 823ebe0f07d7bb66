//! Everything that follows from a call's arguments, worked out once and cached.

mod cache;
mod prepared;

pub(crate) use cache::PlanCache;
pub(crate) use prepared::Prepared;
pub use prepared::precision;
