//! The loops that touch payload: [`copy`], [`RowCopy`] and [`Reducer::fold`].
//!
//! All make one pass over memory, write to one or two [`Sink`]s and assume no alignment. Each is written once and
//! compiled for several instruction sets, of which the widest that the processor has is chosen at run time. On
//! AArch64 the baseline is NEON, and there is no other.

mod combine;
mod copy;
mod element;
#[cfg(target_arch = "x86_64")]
mod extended;
mod float16;
mod fold;
mod isa;
mod located;
mod names;
mod prefetch;
#[cfg(target_arch = "aarch64")]
mod quad;
mod reducer;
mod registers;
mod rows;
mod sink;
mod string_copy;
#[cfg(test)]
mod tests;

pub use copy::copy;
pub use isa::instruction_set;
pub use located::LOCATED_BYTES;
pub use names::{Datatype, Op};
pub use prefetch::{prefetch, prefetch_for_write};
pub use reducer::Reducer;
pub use rows::RowCopy;
pub use sink::{Sink, Store};
