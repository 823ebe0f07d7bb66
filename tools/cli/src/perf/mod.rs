//! The benchmark behind `allhands perftest`.
//!
//! [`sweep`] goes through the calls that the [`Options`] ask for. It checks and times each on Allhands and on any other
//! [`Contender`], and prints the results.

mod buffer;
mod call;
mod check;
mod contender;
mod gpu;
mod json;
mod measure;
mod options;
mod pattern;
mod plot;
mod sweep;
mod table;

pub use buffer::{Buffer, Buffers, Memory};
pub use call::Call;
pub use contender::{Contender, Runner};
pub use measure::{Method, Timing, measure};
pub use options::Options;
pub use sweep::sweep;

/// One call's timings, one for each contender.
struct Row {
    call: Call,
    timings: Vec<Timing>,
}
