//! Ctrl-C on a rank: the first is noted, for the ranks to act on together, and the second ends the process.
//!
//! A rank calls [`catch`] once. The measuring loop reads [`is_requested`] and carries it in its barrier, so all ranks
//! stop before the same call and the finished results are kept.

use std::collections::HashSet;
use std::io;
use std::os::unix::process::parent_id;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use signal_hook::consts::SIGINT;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::exit::Quiet;

static IS_CAUGHT: AtomicBool = AtomicBool::new(false);
static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

/// A signal to the whole process group also comes by way of the parent, so each sender's are counted apart.
#[derive(PartialEq, Eq, Hash)]
enum Sender {
    Parent,
    Other,
}

/// Starts to catch Ctrl-C. Until then it ends the process as usual.
pub fn catch() -> io::Result<()> {
    // Ranks that are threads share one watcher.
    if IS_CAUGHT.swap(true, Relaxed) {
        return Ok(());
    }
    let mut signals = SignalsInfo::<WithRawSiginfo>::new([SIGINT])?;
    let watch = move || {
        let mut senders = HashSet::new();
        for signal in &mut signals {
            IS_REQUESTED.store(true, Relaxed);
            if !senders.insert(sender_of(&signal)) {
                signal_hook::low_level::exit(Quiet::INTERRUPTED.0.into());
            }
        }
    };
    std::thread::Builder::new().name("allhands-sigint".to_owned()).spawn(watch)?;
    Ok(())
}

/// Whether this process has been asked to stop.
pub fn is_requested() -> bool {
    IS_REQUESTED.load(Relaxed)
}

fn sender_of(signal: &libc::siginfo_t) -> Sender {
    // SAFETY: a signal that a process sent names that process.
    let is_from_parent = signal.si_code == libc::SI_USER && unsafe { signal.si_pid() } as u32 == parent_id();
    if is_from_parent { Sender::Parent } else { Sender::Other }
}
