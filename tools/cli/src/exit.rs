//! How a tool ends.

use std::process::ExitCode;
use std::{fmt, io};

use allhands_core::report;

/// An error that needs no message, since the user caused it or some process has given one. It holds the exit status.
#[derive(Clone, Copy, Debug)]
pub struct Quiet(pub u8);

impl Quiet {
    /// Ctrl-C.
    pub const INTERRUPTED: Self = Self(130);
    /// A failure that another rank explains.
    pub const FAILED: Self = Self(1);
}

impl fmt::Display for Quiet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit status {}", self.0)
    }
}

impl std::error::Error for Quiet {}

/// Prints the error, if it needs printing, and gives the exit status.
pub fn conclude(outcome: anyhow::Result<()>) -> ExitCode {
    outcome.map_or_else(|error| ExitCode::from(explain(&error).0), |()| ExitCode::SUCCESS)
}

/// Prints the error, if it needs printing, and gives what stands for it from then on.
pub fn explain(error: &anyhow::Error) -> Quiet {
    if let Some(quiet) = error.downcast_ref() {
        return *quiet;
    }
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return Quiet(128 + libc::SIGPIPE as u8);
    }
    report(format_args!("error: {error:#}"));
    Quiet::FAILED
}
