//! `allhands trace`: merges the ranks' records of one job.

mod clocks;
mod delays;
mod job;
mod record;
mod sites;
mod summary;
mod text;
mod timeline;
mod unfinished;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use allhands_cli::output::cannot_write;
use allhands_cli::words::shown;
use anyhow::{Context, Result};
use clap::Args;

#[derive(Args)]
pub struct Flags {
    /// What ALLHANDS_TRACE_DIR was set to
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Which job, if the directory holds several [default: the latest]
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Write a timeline for Perfetto too
    #[arg(long, value_name = "FILE.json")]
    timeline: Option<PathBuf>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(flags: &Flags) -> Result<()> {
    let mut job = job::Job::load(&flags.directory, flags.job.as_deref())?;
    clocks::align(&mut job);
    if let Some(path) = &flags.timeline {
        let write = |file| timeline::write(&job, BufWriter::new(file));
        File::create(path).and_then(write).with_context(|| cannot_write(path))?;
    }
    let summary = summary::Summary::of(&job);
    if flags.json {
        return Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&summary)?)?);
    }
    io::stdout().write_all(text::render(&summary).as_bytes())?;
    if let Some(path) = &flags.timeline {
        writeln!(io::stdout(), "\nWrote {}; open it in Perfetto.", shown(path))?;
    }
    Ok(())
}
