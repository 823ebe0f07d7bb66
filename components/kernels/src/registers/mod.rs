//! The little that the generic loops must say about vector registers, whose size in bytes is `WIDTH`.
//!
//! Each architecture has two functions:
//!
//! - `opaque` returns its lanes unchanged, by way of whole registers that the optimiser cannot see into. This makes it
//!   vectorise across the lanes at full width. Left alone it often picks narrow vectors, or unrolls and vectorises the
//!   loop over the inputs, which is slower and many times the code.
//! - `stream` writes a block with streaming stores.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::{opaque, stream};
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::{opaque, stream};

/// Other processors are left to the optimiser.
#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
#[inline(always)]
pub(crate) unsafe fn opaque<const WIDTH: usize, T: Copy>(lanes: T) -> T {
    lanes
}
