//! Calls the MPI of this process without linking to it, for the preloaded library and for `allhands perftest --mpi`.
//!
//! | Part | Job |
//! |---|---|
//! | `identify` | Tells which of three ABIs the MPI has |
//! | `function`, `handle` | Calls a function, and holds what goes in and comes out |
//! | `abi` | The constants of each ABI |
//! | `loader` | Finds the MPI's symbols |

#![expect(missing_docs, reason = "most items have the names that the MPI standard gives them")]

pub mod abi;
mod function;
mod handle;
mod identify;
pub mod loader;

pub use abi::Abi;
pub use function::{Function, LazyFunction, MAX_PARAMETERS, Word};
pub use handle::{Code, Handle, check, code_of, resolve};
pub use identify::{library_version, text_of};
