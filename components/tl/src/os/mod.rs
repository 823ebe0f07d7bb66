//! The system calls, each behind a safe function. They go through rustix, and through libc where rustix has none.

mod interfaces;
mod memory;
mod process;
mod socket;
mod thread;

use std::io;

pub use interfaces::{Interface, interfaces};
pub use memory::{Mapping, commit, discard, sparse_file};
pub use process::{affinity, coarse_clock, host_name, preemptions, random, thread_id, user_id};
pub use socket::{await_readable, peer_user, receive_descriptor, send_all, send_descriptor, unacknowledged_bytes};
pub use thread::spawn_without_signals;

/// Repeats a call that a signal interrupts. `SA_RESTART` does not cover sockets that have a timeout.
pub fn retry<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// Turns libc's "negative, and look at errno" into a result.
fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
