//! The one line that says why a process was left alone. Every child of a job inherits the library, so most say nothing.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use allhands_core::report;
use allhands_core::settings::{Config, EXEC_PID};

static HAS_SEEN_INIT: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

pub fn note_init() {
    HAS_SEEN_INIT.store(true, Relaxed);
}

pub fn unknown_mpi(reason: &str) {
    let wants_summary = Config::from_env(None, None).is_ok_and(|config| config.settings().summary);
    if wants_summary || std::env::var_os(EXEC_PID).is_some() {
        report(format_args!("warning: {reason}, so it keeps all its calls"));
    }
}

extern "C" fn at_exit() {
    if !HAS_SEEN_INIT.load(Relaxed) && std::env::var(EXEC_PID).is_ok_and(|pid| pid == std::process::id().to_string()) {
        report("warning: this process never called MPI_Init in a shared library, so Allhands served nothing in it");
    }
}
