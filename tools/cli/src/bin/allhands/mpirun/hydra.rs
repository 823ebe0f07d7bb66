//! Exports variables through Hydra, the launcher of MPICH and Intel MPI.

use std::ffi::OsString;
use std::path::PathBuf;

use super::exports::{SUMMARY, Values, assignment, is_flag, ours, programs};
use crate::library::PRELOAD;

/// Any other flag is taken to have a value.
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "aps", "check-mpi", "check_mpi", "disable-auto-cleanup", "disable-hostname-propagation", "disable-x", "enable-x", "envall",
    "envnone", "envuser", "genvall", "genvnone", "genvuser", "hybrid-hosts", "ilp64", "l", "noconf", "nolocal",
    "ordered-output", "prepend-rank", "prepend-timestamp", "print-all-exitcodes", "print-rank-map", "profile", "rr",
    "silent-abort", "skip-launch-node", "v", "verbose",
];

/// The exports among one program's flags.
#[derive(Default)]
struct Exports {
    job_wide: Values,
    own: Values,
    /// The words without the exports that ours replace. All others stay, in case they are the program's own arguments.
    rest: Vec<OsString>,
}

/// The launcher's arguments, in which the user's exports are joined with ours.
pub fn with_exports(arguments: &[OsString], libraries: &[PathBuf]) -> Vec<OsString> {
    let job_wide = job_wide_values(arguments);
    let for_all = ours(&job_wide, libraries);
    let with_own_exports = |program| {
        let Exports { own, rest, .. } = exported_by(program);
        let replaced = ours(&own, libraries).into_iter().filter(|(name, _)| own.contains_key(name)).collect();
        flags("-env", replaced).chain(rest).collect::<Vec<_>>()
    };
    let programs = programs(arguments).map(with_own_exports).collect::<Vec<_>>().join(&OsString::from(":"));
    flags("-genv", for_all).chain(programs).collect()
}

pub fn job_wide_values(arguments: &[OsString]) -> Values {
    programs(arguments).flat_map(|program| exported_by(program).job_wide).collect()
}

fn flags(flag: &str, values: Values) -> impl Iterator<Item = OsString> {
    values.into_iter().flat_map(move |(name, value)| [flag.into(), name, value])
}

/// The launcher's flags end at the program's name.
fn exported_by(mut words: &[OsString]) -> Exports {
    let mut exports = Exports::default();
    while let [word, following @ ..] = words
        && is_flag(word)
    {
        let flag = word.to_str().unwrap_or_default().trim_start_matches('-');
        if let ("genv" | "env", Some((name, value, rest))) = (flag, exported(following)) {
            if name != PRELOAD && name != SUMMARY {
                exports.rest.extend_from_slice(&words[..words.len() - rest.len()]);
            }
            if flag == "genv" { &mut exports.job_wide } else { &mut exports.own }.insert(name, value);
            words = rest;
        } else {
            let has_value = !SWITCHES.contains(&flag)
                && !flag.contains('=')
                && following.first().is_some_and(|word| !is_flag(word));
            let (taken, rest) = words.split_at(1 + usize::from(has_value));
            exports.rest.extend_from_slice(taken);
            words = rest;
        }
    }
    exports.rest.extend_from_slice(words);
    exports
}

/// `NAME=VALUE` or `NAME VALUE`, and the words after it.
fn exported(words: &[OsString]) -> Option<(OsString, OsString, &[OsString])> {
    let (first, rest) = words.split_first()?;
    let separate = || rest.split_first().map(|(value, rest)| (first.clone(), value.clone(), rest));
    assignment(first).map(|(name, value)| (name, value, rest)).or_else(separate)
}
