//! `allhands mpirun`: the user's own Open MPI, with its collectives sent to our library.

mod exports;
mod library;
mod open_mpi;
mod summary;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use allhands_cli::exit::Quiet;
use allhands_cli::words::shown;
use allhands_core::report;
use anyhow::{Context, Result};
use clap::Args;
pub use library::find_library;
use rustix::process::{Pid, kill_process};

use crate::signals::{self, Signals};

/// In the environment they reach every host, and the user's own `--mca` flags still beat them.
const SWITCHES: [(&str, &str); 4] = [
    ("OMPI_MCA_coll_ucc_enable", "1"),
    ("OMPI_MCA_coll_ucc_priority", "100"),
    ("OMPI_MCA_scoll_ucc_enable", "1"),
    ("OMPI_MCA_scoll_ucc_priority", "100"),
];

#[derive(Args)]
pub struct Flags {
    /// Open MPI's launcher
    #[arg(long, value_name = "PROGRAM", default_value = "mpirun")]
    launcher: PathBuf,
    /// Our libucc.so.1, at a path that every host has [default: the one installed or built with this program]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// What mpirun is to get, such as: -n 4 ./app
    #[arg(value_name = "ARGS", required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn main(flags: &Flags) -> Result<()> {
    // With a bad setting the library would not start, and Open MPI would go on without it.
    let mut config = crate::invocation::config()?;
    if let Some(choice) = exports::users_value(&flags.arguments, exports::SUMMARY) {
        config.set(exports::SUMMARY, &choice.to_string_lossy())?;
    }
    let settings = config.settings();
    let library = library::to_preload(flags.library.as_deref())?;
    let launcher = open_mpi::find(&flags.launcher)?;
    let mut command = command(&launcher, &library, &flags.arguments);
    let mut signals = Signals::catch()?;
    let mut child =
        command.stderr(Stdio::piped()).spawn().with_context(|| format!("cannot run {}", shown(&launcher)))?;
    let errors = child.stderr.take().context("the launcher has no stderr")?;
    let reader = std::thread::spawn(move || summary::filter(errors, io::stderr(), settings.summary));
    let status = watch(&mut child, &mut signals)?;
    let summary = reader.join().unwrap_or_default();
    if let Some(message) = summary.message(status.success()) {
        report(message);
    }
    match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(0) => Ok(()),
        code => Err(Quiet(code.unwrap_or(1) as u8).into()),
    }
}

/// Leaves signals to the launcher, which knows how to end its job.
fn watch(launcher: &mut Child, signals: &mut Signals) -> io::Result<ExitStatus> {
    loop {
        for signal in signals.take_undelivered() {
            let _ = kill_process(Pid::from_child(launcher), signal);
        }
        match launcher.try_wait()? {
            Some(status) => return Ok(status),
            None => std::thread::sleep(signals::POLL_INTERVAL),
        }
    }
}

fn command(launcher: &Path, library: &Path, arguments: &[OsString]) -> Command {
    let mut command = Command::new(launcher);
    command.envs(SWITCHES.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
    command.args(exports::added_to(arguments, library));
    command
}
