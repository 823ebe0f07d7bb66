//! Signals to a command that only watches over other processes. It passes them on, and stays until those have ended.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, c_int, c_void, siginfo_t};

/// How often to look for signals and for the end of the job.
pub const POLL_INTERVAL: Duration = Duration::from_millis(25);
const CAUGHT: [c_int; 5] = [SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2];

/// A bit for each signal.
static PENDING: AtomicU32 = AtomicU32::new(0);
static INTERRUPTS: AtomicUsize = AtomicUsize::new(0);

/// Under `nohup` a hang-up stays ignored, for this process and its children.
pub fn catch() {
    for signal in CAUGHT.into_iter().filter(|signal| *signal != SIGHUP || !is_ignored(SIGHUP)) {
        // SAFETY: the handler only touches atomics.
        unsafe { allhands_cli::interrupt::handle(signal, note) }
    }
}

/// The signals that have come since the last call, and that the children have not had.
pub fn to_pass_on() -> impl Iterator<Item = c_int> {
    let pending = PENDING.swap(0, Relaxed);
    CAUGHT.into_iter().filter(move |signal| pending >> signal & 1 == 1)
}

/// The number of Ctrl-Cs so far.
pub fn interrupts() -> usize {
    INTERRUPTS.load(Relaxed)
}

pub fn send(child: &std::process::Child, signal: c_int) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(child.id() as libc::pid_t, signal) };
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// A terminal's Ctrl-C reaches the children by itself.
extern "C" fn note(signal: c_int, info: &siginfo_t, _: *mut c_void) {
    INTERRUPTS.fetch_add(usize::from(signal == SIGINT), Relaxed);
    PENDING.fetch_or(u32::from(signal != SIGINT || info.si_code != libc::SI_KERNEL) << signal, Relaxed);
}
