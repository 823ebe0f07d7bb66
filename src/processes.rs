//! The host's process tree, as `/proc` shows it.

use procfs::process::{Process, all_processes};

/// A process that this one descends from.
pub(crate) struct Ancestor {
    pub pid: i32,
    /// The first word of its command line; empty if that cannot be read.
    pub program: String,
    pub arguments: Vec<String>,
}

/// This process's parent, its parent, and so on.
pub(crate) fn ancestors() -> impl Iterator<Item = Ancestor> {
    let parent_of = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    std::iter::successors(Process::myself().ok(), parent_of).skip(1).map(|process| {
        let mut words = process.cmdline().unwrap_or_default().into_iter();
        Ancestor { pid: process.pid, program: words.next().unwrap_or_default(), arguments: words.collect() }
    })
}

/// These processes, and all that descend from them.
pub(crate) fn with_descendants(mut pids: Vec<i32>) -> Vec<i32> {
    // In a PID namespace without a `/proc` of its own, the numbers there mean other processes.
    if !Process::myself().is_ok_and(|own| own.pid as u32 == std::process::id()) {
        return pids;
    }
    let Ok(processes) = all_processes() else { return pids };
    let all: Vec<_> = processes.filter_map(|process| process.ok()?.stat().ok()).collect();
    let mut next = 0;
    while let Some(&parent) = pids.get(next) {
        pids.extend(all.iter().filter(|process| process.ppid == parent).map(|process| process.pid));
        next += 1;
    }
    pids
}

/// Whether this process has loaded an MPI library.
pub(crate) fn has_mpi() -> bool {
    let mappings = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&mappings).contains("/libmpi")
}
