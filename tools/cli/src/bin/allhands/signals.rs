//! Signals to a command that only watches over other processes. It passes them on, and stays until those have ended.
//!
//! The command calls `Signals::catch` before it starts its children, so that no signal is missed, and then polls
//! `take_undelivered`. A child gets each signal once: from the terminal or from here.

use std::io;
use std::time::Duration;

use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// How often to look for signals and for the end of the job.
pub const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub struct Signals {
    caught: SignalsInfo<WithRawSiginfo>,
    /// The Ctrl-Cs that [`Self::take_undelivered`] has seen.
    pub interrupts: usize,
}

impl Signals {
    /// Under `nohup` a hang-up stays ignored, for this process and its children.
    pub fn catch() -> io::Result<Self> {
        let caught = SignalsInfo::new([SIGINT, SIGTERM, SIGUSR1, SIGUSR2])?;
        if !is_ignored(SIGHUP) {
            caught.add_signal(SIGHUP)?;
        }
        Ok(Self { caught, interrupts: 0 })
    }

    /// The signals that have come since the last call, and that the children have not had.
    pub fn take_undelivered(&mut self) -> Vec<Signal> {
        let mut undelivered = Vec::new();
        for signal in self.caught.pending() {
            let is_interrupt = signal.si_signo == SIGINT;
            self.interrupts += usize::from(is_interrupt);
            // A terminal's Ctrl-C reaches the children by itself.
            if !(is_interrupt && signal.si_code == libc::SI_KERNEL) {
                undelivered.extend(Signal::from_named_raw(signal.si_signo));
            }
        }
        // To a rank, two Ctrl-Cs mean more than one, so a burst is passed on once.
        undelivered.dedup();
        undelivered
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
