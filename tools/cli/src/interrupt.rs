//! Ctrl-C on a rank: the first is noted, for the ranks to act on together, and the second ends the process.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{c_int, c_void, siginfo_t};

use crate::exit::Quiet;

/// From the parent, and from anywhere else. A signal to the whole process group comes both ways, and counts once.
static HAS_COME: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// Starts to catch Ctrl-C. Until then it ends the process as usual.
pub fn catch() {
    // SAFETY: the handler only touches atomics and calls `getppid` and `_exit`.
    unsafe { handle(libc::SIGINT, on_interrupt) }
}

/// Whether this process has been asked to stop.
pub fn is_requested() -> bool {
    HAS_COME.iter().any(|has_come| has_come.load(Relaxed))
}

/// Installs a signal handler.
///
/// # Safety
/// The handler does only what is async-signal-safe.
pub unsafe fn handle(signal: c_int, handler: extern "C" fn(c_int, &siginfo_t, *mut c_void)) {
    // SAFETY: all zeros are a valid `sigaction`, and with `SA_SIGINFO` the kernel passes what the handler takes.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as libc::sighandler_t, libc::SA_SIGINFO | libc::SA_RESTART);
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

extern "C" fn on_interrupt(_: c_int, info: &siginfo_t, _: *mut c_void) {
    // SAFETY: a signal that a process sent names that process, and a handler may make both calls.
    unsafe {
        let is_from_parent = info.si_code == libc::SI_USER && info.si_pid() == libc::getppid();
        if HAS_COME[usize::from(is_from_parent)].swap(true, Relaxed) {
            libc::_exit(Quiet::INTERRUPTED.0.into())
        }
    }
}
