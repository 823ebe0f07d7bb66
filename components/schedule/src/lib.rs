//! Plans and the engine that runs them. Nothing here does I/O or reads a clock.
//!
//! A [`Builder`] turns data movements into a [`Graph`] of tasks and infers the edges. A [`Plan`] repeats a graph over
//! the fragments of a message. A [`Schedule`] is the run state of one plan, and advances it on a [`Machine`].

mod buffer_rules;
mod builder;
mod collective;
mod event;
mod fragment;
mod fused;
mod graph;
mod hazard;
mod machine;
mod pipeline;
mod region;
mod schedule;
mod span;
mod stream;

pub use buffer_rules::{BufferRules, Extent, HeldBy, RankBuffers, Sharing};
pub use builder::Builder;
pub use collective::Collective;
pub use graph::{Graph, Input, Lane, Stage, Streaming, Task};
pub use machine::{Combine, Fault, Header, Machine, Message, Sent, Tag, Transport};
pub use pipeline::{Order, Pipeline, Plan};
pub use region::{Buffers, Region};
#[cfg(feature = "sabotage")]
pub use schedule::Sabotage;
pub use schedule::{CallId, Progress, Schedule, StageState};
pub use span::{Slot, Span};

/// A process's number within its context.
pub type Rank = u32;
