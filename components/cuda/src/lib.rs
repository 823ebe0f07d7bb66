//! Everything that talks to CUDA or NCCL. Both are loaded at run time, and only once something needs them.
//!
//! A call on a stream puts all its work there through an [`Enqueuer`]: kernels over [`Windows`], an NCCL call, or copies
//! to and from a [`HostCopy`] with a [`Gate`] in between. The host follows it through a [`Status`].
//!
//! For a plain post, a [`Worker`] launches [`Move`]s over [`Mappings`] of the peers' memory, or stages data through
//! pinned memory for a [`StagedExecutor`]. A [`Fence`] lets it wait for the default stream.

mod api;
mod context;
mod copier;
mod copy_kernel;
mod driver;
mod enqueue;
mod error;
mod fence;
mod gate;
mod graph;
mod host_copy;
mod ipc;
mod kernel;
mod launch;
mod memory;
pub mod nccl;
mod pointer;
mod presence;
mod queue;
mod raw_stream;
mod staged;
mod staging;
mod status;
mod stream;
mod timer;
mod window;
mod worker;

pub use context::Context;
pub use copier::{Copier, Rows};
pub use copy_kernel::CopyKernel;
pub use driver::{device_count, driver_version};
pub use enqueue::Enqueuer;
pub use error::Error;
pub use fence::{Fence, FenceEvents, HeldStream, NoHeldStreams};
pub use gate::{Gate, GatePool, Mark};
pub use graph::Graph;
pub use host_copy::{HostCopies, HostCopy};
pub use ipc::{Exports, Handle, Mapping, Mappings};
pub use kernel::Kernel;
pub use launch::{MAX_POINTERS, Move};
pub use memory::DeviceMemory;
pub use pointer::Allocation;
pub use presence::is_loaded;
pub use raw_stream::RawStream;
pub use staged::{Copies, StagedExecutor};
pub use staging::View;
pub use status::{KernelFault, MAX_MEMBERS, Status, Ticket};
pub use stream::{Event, Stream};
pub use timer::Timer;
pub use window::{Geometry, Post, Program, WindowAddress, WindowKernels, Windows};
pub use worker::Worker;
