//! `allhands mpirun`: the user's own MPI, with its collectives sent to our library.

mod exports;
mod hydra;
mod launcher;
mod open_mpi;
mod summary;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use allhands_cli::exit::Quiet;
use allhands_cli::words::shown;
use allhands_core::report;
use anyhow::{Context, Result};
use clap::Args;
use launcher::{Kind, Launcher};
use rustix::process::{Pid, kill_process};

use crate::library::Library;
use crate::signals::{self, Signals};

#[derive(Args)]
pub struct Flags {
    /// The MPI's launcher
    #[arg(long, value_name = "PROGRAM", default_value = "mpirun")]
    launcher: PathBuf,
    /// Go through Open MPI's UCC component, rather than define the MPI's collectives
    #[arg(long)]
    ucc: bool,
    /// The same with this libucc.so.1 of ours, at a path that every host has
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// What mpirun is to get, such as: -n 4 ./app
    #[arg(value_name = "ARGS", required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Flags {
    fn route(&self) -> Library {
        if self.ucc || self.library.is_some() { Library::Ucc } else { Library::Mpi }
    }
}

pub fn main(flags: &Flags) -> Result<()> {
    // With a bad setting the library would not start, and the MPI would go on without it.
    let mut config = crate::invocation::config()?;
    let route = flags.route();
    let library = route.to_preload(flags.library.as_deref())?;
    let launcher = Launcher::find(&flags.launcher)?;
    if route == Library::Ucc {
        launcher.require_ucc_support()?;
    }
    if let Some(choice) = users_exports(launcher.kind, &flags.arguments).get(OsStr::new(exports::SUMMARY)) {
        config.set(exports::SUMMARY, &choice.to_string_lossy())?;
    }
    let settings = config.settings();
    let mut command = command(&launcher, route, library, &flags.arguments);
    let mut signals = Signals::catch()?;
    let mut child =
        command.stderr(Stdio::piped()).spawn().with_context(|| format!("cannot run {}", shown(&launcher.path)))?;
    let errors = child.stderr.take().context("the launcher has no stderr")?;
    let reader = std::thread::spawn(move || summary::filter(errors, io::stderr(), settings.summary));
    let status = watch(&mut child, &mut signals)?;
    let summary = reader.join().unwrap_or_default();
    // Ranks report as they finalize, so after a failure a missing report means nothing.
    if !summary.is_empty() {
        summary.lines().into_iter().for_each(report);
    } else if status.success() {
        report(never_called(route));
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

fn users_exports(launcher: Kind, arguments: &[OsString]) -> exports::Values {
    match launcher {
        Kind::OpenMpi => open_mpi::job_wide_values(arguments),
        Kind::Hydra => hydra::job_wide_values(arguments),
        Kind::Other => exports::Values::new(),
    }
}

fn command(launcher: &Launcher, route: Library, library: PathBuf, arguments: &[OsString]) -> Command {
    let mut command = Command::new(&launcher.path);
    let mut libraries = vec![library];
    match launcher.kind {
        Kind::OpenMpi => {
            if route == Library::Ucc {
                switch_on(&mut command, "coll_ucc");
                switch_on(&mut command, "scoll_ucc");
            } else if let Ok(for_openshmem) = Library::Ucc.to_preload(None) {
                switch_on(&mut command, "scoll_ucc");
                libraries.insert(0, for_openshmem);
            }
            let listed = open_mpi::with_listed_exports(arguments, &libraries).filter(|_| launcher.is_orte);
            command.args(listed.unwrap_or_else(|| open_mpi::with_exports(arguments, &libraries)))
        }
        Kind::Hydra => command.args(hydra::with_exports(arguments, &libraries)),
        Kind::Other => command.envs(exports::ours(&exports::Values::new(), &libraries)).args(arguments),
    };
    command
}

/// In the environment the switches reach every host, and the user's own `--mca` flags still beat them.
fn switch_on(command: &mut Command, component: &str) {
    let switches =
        [("enable", "1"), ("priority", "100")].map(|(name, value)| (format!("OMPI_MCA_{component}_{name}"), value));
    command.envs(switches.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
}

fn never_called(route: Library) -> &'static str {
    match route {
        Library::Ucc => {
            "warning: Open MPI never called Allhands, as far as the ranks' stderr shows. A job needs two ranks and a \
             collective on a predefined datatype; `--mca coll_ucc_verbose 3` shows what Open MPI decided"
        }
        Library::Mpi => {
            "warning: the job never called Allhands, as far as the ranks' stderr shows. A program must have its MPI as \
             a shared library, and call MPI_Init and MPI_Finalize"
        }
    }
}
