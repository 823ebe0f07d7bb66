//! `allhands status`: what every rank of a running job is doing.

use std::io::{ErrorKind, Write, stdout};

use allhands_cli::exit::Quiet;
use allhands_core::{RunningJob, report, running_jobs};
use anyhow::{Context, Result, ensure};
use clap::Args;

#[derive(Args)]
pub struct Flags {
    /// The process id of one of the job's ranks on this host [default: all your jobs that have a rank here]
    #[arg(value_name = "PID")]
    pid: Option<u32>,
}

pub fn main(flags: &Flags) -> Result<()> {
    let mut jobs = running_jobs().context("cannot list the sockets of this host")?;
    if let Some(pid) = flags.pid {
        jobs.retain(|job| job.pids.contains(&pid));
        ensure!(!jobs.is_empty(), "process {pid} is no rank of a job of yours, or it is stopped");
    }
    ensure!(!jobs.is_empty(), "no job of yours answers on this host; run this on a host of the job, as its user");

    let mut has_failed = false;
    for (index, job) in jobs.iter().enumerate() {
        let separator = if index == 0 { "" } else { "\n" };
        match job.status() {
            Ok(status) => writeln!(stdout(), "{separator}{}\n{status}", title(job))?,
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                writeln!(stdout(), "{separator}{}\nits ranks on this host have just ended", title(job))?;
            }
            Err(error) => {
                report(format_args!("error: {} has stopped answering: {error}", title(job)));
                has_failed = true;
            }
        }
    }
    ensure!(!has_failed, Quiet::FAILED);
    Ok(())
}

fn title(job: &RunningJob) -> String {
    let noun = if job.ranks == 1 { "rank" } else { "ranks" };
    format!("job {:016x} ({}, {} {noun})", job.id, job.program, job.ranks)
}
