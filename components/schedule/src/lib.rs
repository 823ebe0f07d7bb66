//! Plans and the code that runs them. Nothing here does I/O or reads a clock.
//!
//! A [`Builder`] turns data movements into a [`Graph`] of tasks and infers the edges. A [`Plan`] repeats a graph over
//! the fragments of a message. A [`Schedule`] is the run state of one plan, and advances it on an [`Executor`].
//! A [`Transfer`] does the same for a point-to-point message, which needs no plan.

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
mod point_to_point;
mod region;
mod resize;
mod schedule;
mod span;
mod stream;
mod transfer;
mod transport;
mod ucc_collective;

pub use buffer_rules::{BufferRules, Extent, HeldBy, RankBuffers, Sharing};
pub use builder::{Builder, SendWindow};
pub use collective::Collective;
pub use executor::{Combine, Executor, Operand};
pub use fast_path::{Position, SMALL_BYTES};
pub use fault::Fault;
pub use graph::{Graph, Input, Lane, Stage, Streaming, Task};
pub use pipeline::{Order, Pipeline, Plan};
pub use point_to_point::{MAX_SHORT_BYTES, MatchKey, Matched, Offer, PointToPoint};
pub use region::{Buffers, Region};
pub use resize::Bindings;
#[cfg(feature = "sabotage")]
pub use schedule::Sabotage;
pub use schedule::{Progress, Schedule, StageState};
pub use span::{Slot, Span};
pub use transfer::{Incoming, Outgoing, Receipt, Transfer};
pub use transport::{
    Borrowed, CallId, Chunk, Destination, Header, MAX_MESSAGE_BYTES, MAX_NETWORK_MESSAGE_BYTES, OperationId, Pending,
    Probe, Received, SendBuffer, Sent, Source, Status, Tag, Token, Traffic, Transport,
};
pub use ucc_collective::UccCollective;

/// A process's number within its context.
pub type Rank = u32;
