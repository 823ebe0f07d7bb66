//! The arguments and settings that the command was started with.

use std::ffi::OsString;
use std::path::Path;

use allhands_core::settings::Config;
use anyhow::Result;

/// The command line, in which the name of one of UCC's tools stands for the command that replaces it.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let name = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let command: &[&str] = match name {
        Some("ucc_perftest") => &["perftest", "--ucc-counts"],
        Some("ucc_info") => &["info"],
        _ => return arguments,
    };
    arguments.splice(1..1, command.iter().map(OsString::from));
    arguments
}

/// The user's settings, checked as a context checks them.
pub fn config() -> Result<Config> {
    let mut config = Config::from_env(None, None)?;
    allhands_core::report_notes(&mut config);
    allhands_cl::check_algorithm_names(&config.settings().tuning)?;
    Ok(config)
}
