//! Runs the ranks of a job as threads of this process.

use std::{env, panic, thread};

use allhands_cli::exit::Quiet;
use anyhow::{Context, Result};

use crate::ranks::Member;

/// The kernels of such ranks wait for each other. So no launch may wait for a module to be loaded, and no two streams
/// may share a hardware queue, of which there are 32 at most.
const CUDA_SETTINGS: [(&str, &str); 2] = [("CUDA_MODULE_LOADING", "EAGER"), ("CUDA_DEVICE_MAX_CONNECTIONS", "32")];

/// Sets what the user has not set. The driver reads it when it starts.
///
/// # Safety
/// The process has no other thread yet.
pub unsafe fn configure_cuda() {
    for (name, value) in CUDA_SETTINGS {
        if env::var_os(name).is_none() {
            // SAFETY: the caller's promise.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// Does each member's `work` on a thread, and waits for all. The error is the first that has a message, if any has.
pub fn run(members: Vec<Member>, work: impl Fn(Member) -> Result<()> + Clone + Send + 'static) -> Result<()> {
    let mut threads = Vec::new();
    for member in members {
        let rank = member.identity.rank;
        let work = work.clone();
        let spawned = thread::Builder::new().name(format!("rank-{rank}")).spawn(move || work(member));
        threads.push(spawned.with_context(|| format!("cannot start a thread for rank {rank}"))?);
    }
    let outcomes = threads.into_iter().map(|thread| thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
    outcomes.filter_map(Result::err).min_by_key(|error| error.is::<Quiet>()).map_or(Ok(()), Err)
}
