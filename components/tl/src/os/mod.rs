//! The system calls, each behind a safe function. They go through rustix, and through libc where rustix has none.

mod errno;
mod interfaces;
mod memory;
mod other_process;
mod process;
mod socket;
mod thread;

pub use errno::retry;
pub use interfaces::{Interface, interfaces};
pub use memory::{Mapping, commit, discard, sparse_file, write_at};
pub use other_process::{has_seccomp_filter, read_process};
pub use process::{affinity, coarse_clock, host_name, preemptions, random, thread_id, user_id};
pub use socket::{
    free_segments, listen_at, peer_user, receive_descriptor, send_all, send_descriptor, socket_for,
    unacknowledged_bytes, unsent_bytes,
};
pub use thread::{schedule_as_batch, spawn_without_signals};
