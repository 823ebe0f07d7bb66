//! `allhands info`. The short flags are those of `ucc_info`.

mod choice;
mod transports;

use std::io::{self, Write};

use crate::library::Library;
use allhands_cl::{Layer, algorithms_for};
use allhands_cli::words::shown;
use allhands_core::{BUILD, Collective, Stamp};
use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Flags {
    /// The version (with -t, what is shown when no flag is given)
    #[arg(short, long)]
    version: bool,
    /// The transports that can be used here, and why the others cannot
    #[arg(short, long)]
    transports: bool,
    /// How this program was built, and the libucc.so.1 that belongs to it
    #[arg(short, long)]
    build: bool,
    /// The settings in force, as NAME=value
    #[arg(short, long)]
    config: bool,
    /// The same as -c, since no setting is hidden
    #[arg(short, long)]
    all: bool,
    /// The settings with their meanings and defaults
    #[arg(short, long)]
    full: bool,
    /// The default scores of the layers
    #[arg(short, long)]
    scores: bool,
    /// The algorithms, with the indices and names that *_TUNE settings take
    #[arg(short = 'A', long)]
    algorithms: bool,
    /// What -v and -b show, as JSON
    #[arg(long, conflicts_with_all = ["transports", "config", "all", "full", "scores", "algorithms"])]
    json: bool,
    #[command(subcommand)]
    query: Option<Query>,
}

#[derive(Subcommand)]
enum Query {
    /// Which algorithm a call gets, and why
    Call(choice::Flags),
}

pub fn main(flags: &Flags) -> Result<()> {
    let config = crate::invocation::config()?;
    if let Some(Query::Call(call)) = &flags.query {
        return choice::explain(call, &config);
    }
    if flags.json {
        return Ok(writeln!(io::stdout(), "{:#}", document())?);
    }
    let wants_settings = flags.config || flags.all || flags.full;
    let is_bare =
        ![flags.version, flags.transports, flags.build, wants_settings, flags.scores, flags.algorithms].contains(&true);
    let sections: [(bool, &dyn Fn() -> String); 6] = [
        (flags.version || is_bare, &version),
        (flags.build, &build),
        (flags.transports || is_bare, &|| transports::table(&config.settings())),
        (wants_settings, &|| config.render(flags.full)),
        (flags.scores, &scores),
        (flags.algorithms, &algorithms),
    ];
    for (_, section) in sections.into_iter().filter(|(is_wanted, _)| *is_wanted) {
        io::stdout().write_all(section().as_bytes())?;
    }
    Ok(())
}

/// Scripts look for UCC's first line.
fn version() -> String {
    let Stamp { version, commit, target } = BUILD;
    format!("# UCC version=1.10.0 revision allhands-{version}\n# Allhands {version}, commit {commit}, for {target}\n")
}

fn document() -> Value {
    json!({
        "version": 1,
        "build": {
            "version": BUILD.version,
            "commit": BUILD.commit,
            "target": BUILD.target,
            "profile": if cfg!(debug_assertions) { "debug" } else { "release" },
        },
        "kernels": allhands_kernels::instruction_set(),
        "library": Library::Ucc.find().map(|path| path.to_string_lossy().into_owned()),
    })
}

fn build() -> String {
    let library = Library::Ucc.find().map_or("not found".to_owned(), |path| shown(&path));
    let arch = std::env::consts::ARCH;
    let kernels = allhands_kernels::instruction_set();
    let profile = if cfg!(debug_assertions) { "debug, which is slow" } else { "release" };
    format!("# Build: {profile}\n# Processor: {arch}, {kernels} kernels\n# Library: {library}\n")
}

fn scores() -> String {
    format!("Default CLs scores: basic={} hier={}\n", Layer::Basic.default_score(), Layer::Hier.default_score())
}

fn algorithms() -> String {
    let mut text = String::new();
    for layer in [Layer::Hier, Layer::Basic] {
        text += &format!("cl/{} algorithms:\n", layer.name());
        for collective in Collective::ALL {
            let mut rows: Vec<_> = algorithms_for(collective).filter(|algorithm| algorithm.layer == layer).collect();
            rows.sort_by_key(|algorithm| algorithm.index(collective));
            if !rows.is_empty() {
                text += &format!("  {}{}\n", collective.name()[..1].to_uppercase(), &collective.name()[1..]);
            }
            for algorithm in rows {
                let index = algorithm.index(collective).unwrap_or_default();
                text += &format!("    {index} : {:>16} : {}\n", algorithm.id, algorithm.about);
            }
        }
    }
    text
}
