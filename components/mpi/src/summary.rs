//! What `ALLHANDS_SUMMARY` adds on this route: the bytes that were served, and why calls were left to the MPI.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use allhands_core::report;

/// Each holds on all ranks of a call, or on none. `docs/mpi.md` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Intercommunicator,
    SpansJobs,
    UnknownOrigin,
    Background,
    Reduction,
    Settings,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Intercommunicator => "an intercommunicator",
            Self::SpansJobs => "a communicator that spans jobs",
            Self::UnknownOrigin => "a communicator from a session or from within the MPI",
            Self::Background => "it could not safely move in the background",
            Self::Reduction => "a reduction that Allhands lacks",
            Self::Settings => "the settings leave it no algorithm",
        }
    }
}

#[derive(Default)]
struct Left {
    calls: u64,
    bytes: u64,
}

static SERVED_BYTES: AtomicU64 = AtomicU64::new(0);
static LEFT: Mutex<BTreeMap<(&str, Reason), Left>> = Mutex::new(BTreeMap::new());

pub fn add_served(bytes: u64) {
    SERVED_BYTES.fetch_add(bytes, Relaxed);
}

pub fn add_left(function: &'static str, reason: Reason, bytes: u64) {
    let mut all = LEFT.lock().unwrap_or_else(PoisonError::into_inner);
    let left = all.entry((function, reason)).or_default();
    left.calls += 1;
    left.bytes = left.bytes.saturating_add(bytes);
}

pub fn print(rank: usize) {
    report(format_args!("summary: rank {rank}: {} bytes served", SERVED_BYTES.load(Relaxed)));
    for ((function, reason), Left { calls, bytes }) in &*LEFT.lock().unwrap_or_else(PoisonError::into_inner) {
        let reason = reason.text();
        report(format_args!(
            "summary: rank {rank}: {bytes} bytes in {calls} calls of {function} left to the MPI: {reason}"
        ));
    }
}
