//! What a context tells about its calls: UCC's coll-trace lines, `tracing` spans, and the file for `allhands trace`.

pub(crate) mod coll_trace;
mod file;
mod observer;
mod recorder;

pub(crate) use observer::{Observation, Observer};
