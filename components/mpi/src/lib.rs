//! `liballhands_mpi.so`: a preloaded library that defines the MPI collectives, for any of three ABIs.
//!
//! All ranks must make the same choice between us and the MPI. So it rests only on what the standard makes equal on
//! them: the communicator, the function, and a reduction's datatype and op.
//!
//! The one safety argument throughout this crate is that callers keep to the MPI standard: handles are live, and
//! buffers and arrays are as long as their counts say, wherever the standard gives them a meaning.
//!
//! Each part uses only those below it.
//!
//! | Part | Job |
//! |---|---|
//! | `export` | The exported names, and what each leads to |
//! | `start` | `MPI_Init`, and the end |
//! | `completion`, `constructors` | The calls that take requests, and those that make communicators |
//! | `collective` | Turns a collective call into an operation, or leaves it to the MPI |
//! | `runtime` | What exists between `MPI_Init` and `MPI_Finalize` |
//! | `request`, `communicator`, `recent`, `datatype` | What we know about each handle |
//! | `point_to_point` | The MPI as a transport |
//! | `sites`, `summary` | Where the program calls from, and who served it |
//! | `call` | One intercepted call |
//! | `mpi` | The MPI underneath |

mod call;
mod collective;
mod communicator;
mod completion;
mod constructors;
mod datatype;
mod export;
mod failure;
mod get_status;
mod mpi;
mod notice;
mod point_to_point;
mod pointer_authentication;
mod recent;
mod reentry;
mod request;
mod runtime;
mod sites;
mod start;
mod summary;
mod table;

use allhands_mpi_abi::loader;
