//! The calls into libc, each behind a safe function.

mod interfaces;
mod memory;
mod process;
mod socket;

use std::io;

pub use interfaces::{Interface, interfaces};
pub use memory::{Mapping, commit, discard, sparse_file};
pub use process::{
    CpuSet, affinity, coarse_clock, host_name, preemptions, random, spawn_without_signals, thread_id, user_id,
};
pub use socket::{await_readable, await_writable, peer_user, receive_descriptor, send_all, send_descriptor};

/// Turns libc's "negative, and look at errno" into a result.
fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
