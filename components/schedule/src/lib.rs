//! Plans and the code that runs them. Nothing here does I/O or reads a clock.
//!
//! A [`Builder`] turns data movements into a [`Graph`] of tasks and infers the edges. A [`Plan`] repeats a graph over
//! the fragments of a message. A [`Schedule`] is the run state of one plan, and advances it on an [`Executor`].

mod buffer_rules;
mod builder;
mod collective;
mod cursor;
mod event;
mod executor;
mod fast_path;
mod fault;
mod fragment;
mod graph;
mod hazard;
mod pipeline;
mod region;
mod resize;
mod schedule;
mod span;
mod stream;
mod transport;

pub use buffer_rules::{BufferRules, Extent, HeldBy, RankBuffers, Sharing};
pub use builder::{Builder, SendWindow};
pub use collective::Collective;
pub use executor::{Combine, Executor, Operand};
pub use fast_path::SMALL_BYTES;
pub use fault::Fault;
pub use graph::{Graph, Input, Lane, Stage, Streaming, Task};
pub use pipeline::{Order, Pipeline, Plan};
pub use region::{Buffers, Region};
pub use resize::Bindings;
#[cfg(feature = "sabotage")]
pub use schedule::Sabotage;
pub use schedule::{Progress, Schedule, StageState};
pub use span::{Slot, Span};
pub use transport::{
    Borrowed, CallId, Chunk, Destination, Header, MAX_MESSAGE_BYTES, MAX_NETWORK_MESSAGE_BYTES, OperationId, Pending,
    Probe, Received, SendBuffer, Sent, Source, Status, Tag, Token, Transport,
};

/// A process's number within its context.
pub type Rank = u32;
