//! Everything that follows from a call's arguments, worked out once and cached.

mod cache;
mod post;
mod prepared;
mod steps;

pub(crate) use cache::PlanCache;
pub(crate) use post::Post;
pub use prepared::{MAX_ELEMENT_BYTES, precision};
pub(crate) use prepared::{Prepared, UNCACHEABLE_BYTES};
pub(crate) use steps::Steps;
