//! Everything that talks to CUDA or NCCL. Both are loaded at run time, and only once something needs them.
//!
//! A [`Worker`] does one CUDA context's share of the collectives: it launches [`Move`]s over [`Mappings`] of the peers'
//! memory, or stages data through pinned memory for a [`StagedExecutor`]. A [`Gate`] holds a caller's stream meanwhile,
//! and a [`Fence`] lets a call wait for the default stream.

mod api;
mod context;
mod copier;
mod driver;
mod error;
mod fence;
mod gate;
mod ipc;
mod launch;
mod memory;
pub mod nccl;
mod pointer;
mod presence;
mod queue;
mod raw_stream;
mod staged;
mod staging;
mod stream;
mod worker;

pub use context::Context;
pub use copier::{Copier, Rows};
pub use driver::{device_count, driver_version};
pub use error::Error;
pub use fence::{Fence, FenceEvents};
pub use gate::{Gate, GatePool};
pub use ipc::{Exports, Handle, Mapping, Mappings};
pub use launch::{Kernel, MAX_POINTERS, Move};
pub use memory::DeviceMemory;
pub use pointer::Allocation;
pub use presence::is_loaded;
pub use raw_stream::RawStream;
pub use staged::{Copies, StagedExecutor};
pub use staging::View;
pub use stream::{Event, Stream};
pub use worker::Worker;
