//! The variables that the ranks get: ours, joined with those that the user exports through the launcher.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::library::{PRELOAD, preloaded_after};

pub const SUMMARY: &str = "ALLHANDS_SUMMARY";

pub type Values = BTreeMap<OsString, OsString>;

/// The settings in our environment that the user does not export, and the two variables that this command needs.
pub fn ours(users: &Values, libraries: &[PathBuf]) -> Values {
    let is_setting = |name: &str| name.starts_with("UCC_") || name.starts_with("ALLHANDS_");
    let mut values: Values =
        env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_setting) && !users.contains_key(name)).collect();
    // `LD_LIBRARY_PATH` would not do, since a run path in `libmpi` beats it.
    let earlier = users.get(OsStr::new(PRELOAD)).cloned().or_else(|| env::var_os(PRELOAD));
    values.insert(PRELOAD.into(), preloaded_after(earlier.as_deref(), libraries));
    values.insert(SUMMARY.into(), "y".into());
    values
}

/// The parts of a job such as `-n 1 ./a : -n 3 ./b`.
pub fn programs(arguments: &[OsString]) -> impl Iterator<Item = &[OsString]> {
    arguments.split(|argument| argument == ":")
}

pub fn is_flag(word: &OsStr) -> bool {
    word.as_bytes().starts_with(b"-") && word != "--"
}

/// The two sides of `NAME=VALUE`.
pub fn assignment(text: &OsStr) -> Option<(OsString, OsString)> {
    let mut sides = text.as_bytes().splitn(2, |byte| *byte == b'=').map(|side| OsStr::from_bytes(side).to_owned());
    sides.next().zip(sides.next())
}
