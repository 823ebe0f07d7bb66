//! The benchmark behind `allhands perftest`.
//!
//! [`sweep`] goes through the calls that the [`Options`] ask for. It checks and times each on Allhands and on any other
//! [`Backend`], and prints the results.

mod algorithm;
mod backend;
mod batch;
mod buffer;
mod call;
mod check;
mod describe;
mod gpu;
mod json;
mod measure;
mod options;
mod pattern;
mod plot;
mod stream;
mod sweep;
mod table;

pub use backend::{Backend, Runner};
pub use buffer::{Buffer, Buffers, Memory};
pub use call::Call;
pub use measure::{Method, Timing, measure};
pub use options::Options;
pub use sweep::sweep;
