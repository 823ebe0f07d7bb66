//! Collective communication between processes, on one host or many.
//!
//! A [`Context`] joins the job and gives its [`Team`] of all ranks. A [`Call`] describes one collective, send or receive,
//! which can run in four ways:
//!
//! ```
//! use allhands::{Call, Context, InPlace, Op};
//!
//! let world = Context::from_env()?.world();
//! let ones = [1.0f32; 4];
//! let mut sums = [0.0; 4];
//!
//! // Blocking.
//! world.run(Call::allreduce(&ones, &mut sums, Op::Sum))?;
//!
//! // In the background, until the scope ends.
//! allhands::scope(|scope| {
//!     world.start(scope, Call::allreduce(&ones, &mut sums, Op::Sum))?;
//!     Ok(())
//! })?;
//! assert_eq!(sums, [world.size() as f32; 4]);
//!
//! // In the background, on buffers that the request owns. It is also a future.
//! let request = world.submit(Call::allreduce(InPlace, vec![1], Op::Sum))?;
//! assert_eq!(request.wait()?.1, [world.size()]);
//!
//! // Many times, on buffers that the request owns.
//! let mut request = world.persistent(Call::allreduce(InPlace, vec![0; 4], Op::Max))?;
//! for step in 0..3 {
//!     request.dst()?.fill(step);
//!     request.start()?;
//!     assert_eq!(request.dst()?[0], step);
//! }
//! # Ok::<(), allhands::Error>(())
//! ```
//!
//! Start the program with `allhands run`, `mpirun`, `srun` or `torchrun`, or alone as a job of one rank.

mod bools;
mod buffer;
mod call;
mod context;
#[cfg(feature = "cuda")]
pub mod cuda;
mod element;
mod in_flight;
pub mod launch;
mod located;
#[cfg(feature = "ndarray")]
mod nd_array;
mod persistent;
mod point_to_point;
mod processes;
mod reduction;
mod request;
mod scope;
mod shared;
mod start;
mod subteams;
mod team;
mod vectors;

pub use allhands_core::settings::{self, Config};
pub use allhands_core::{Datatype, Error, ErrorKind, Oob, Op, Solo, Tally, UccCollective as Collective};
pub use bools::Bools;
pub use buffer::{Buffer, BufferMut, InPlace, Raw, Source, View};
pub use bytemuck::{Pod, Zeroable};
pub use call::{Blocks, Call, Neighbors};
pub use context::Context;
pub use element::{Element, Scalar};
pub use half::{bf16, f16};
pub use located::Located;
#[cfg(feature = "ndarray")]
pub use nd_array::NdArray;
pub use num_complex::Complex;
pub use persistent::Persistent;
pub use point_to_point::{AnySource, NoBuffer, Receipt, Received, Sender};
pub use reduction::{CustomOp, Reduction};
pub use request::Request;
pub use scope::{Pending, Scope, scope, try_scope};
pub use shared::SharedBuffer;
pub use start::{Identity, Rendezvous};
pub use team::Team;

/// A result whose error is by default this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
