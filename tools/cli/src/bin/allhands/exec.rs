//! `allhands exec`: becomes a program, with the MPI library preloaded.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use allhands_cli::words::shown;
use allhands_core::settings::EXEC_PID;
use anyhow::{Context, Result};
use clap::Args;

use crate::library::{Library, PRELOAD, preloaded_after};

#[derive(Args)]
pub struct Flags {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(flags: &Flags) -> Result<()> {
    let (program, arguments) = flags.command.split_first().context("no program was given")?;
    let preload = preloaded_after(std::env::var_os(PRELOAD).as_deref(), &[Library::Mpi.to_preload(None)?]);
    let error = Command::new(program)
        .args(arguments)
        .env(PRELOAD, preload)
        .env(EXEC_PID, std::process::id().to_string())
        .exec();
    Err(error).with_context(|| format!("cannot run {}", shown(program.as_ref())))
}
