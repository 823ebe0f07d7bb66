//! The variables that the ranks get: ours, joined with those that the user exports.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const SUMMARY: &str = "ALLHANDS_SUMMARY";
const PRELOAD: &str = "LD_PRELOAD";
/// Open MPI's other way to export: `NAME=VALUE;NAME=VALUE`.
const LIST_PARAMETER: &str = "mca_base_env_list";

type Values = BTreeMap<OsString, OsString>;

/// The launcher's arguments, with our exports before each program of a job such as `-n 1 ./a : -n 3 ./b`.
///
/// Open MPI keeps the first `-x` of a name, so ours must carry what the user's own would have.
pub fn added_to(arguments: &[OsString], library: &Path) -> Vec<OsString> {
    let job_wide = job_wide_values(arguments);
    let mut words = Vec::new();
    for (index, program) in programs(arguments).enumerate() {
        if index > 0 {
            words.push(":".into());
        }
        let mut values = job_wide.clone();
        values.extend(exported_by(program));
        for export in ours(&values, library) {
            words.extend(["-x".into(), export]);
        }
        words.extend_from_slice(program);
    }
    words
}

/// What the user's flags give all ranks for this variable.
pub fn users_value(arguments: &[OsString], name: &str) -> Option<OsString> {
    job_wide_values(arguments).remove(OsStr::new(name))
}

fn ours(users: &Values, library: &Path) -> Vec<OsString> {
    let value_of = |name: &OsStr| users.get(name).cloned().or_else(|| env::var_os(name));
    // `LD_LIBRARY_PATH` would not do, since a run path in `libmpi` beats it.
    let mut preload = OsString::from(format!("{PRELOAD}="));
    if let Some(earlier) = value_of(PRELOAD.as_ref()).filter(|earlier| !earlier.is_empty()) {
        preload.push(earlier);
        preload.push(":");
    }
    preload.push(library);
    let is_setting = |name: &str| name != SUMMARY && (name.starts_with("UCC_") || name.starts_with("ALLHANDS_"));
    let settings = env::vars_os().map(|(name, _)| name).filter(|name| name.to_str().is_some_and(is_setting));
    settings.filter(|name| !users.contains_key(name)).chain([preload, format!("{SUMMARY}=y").into()]).collect()
}

fn programs(arguments: &[OsString]) -> impl Iterator<Item = &[OsString]> {
    arguments.split(|argument| argument == ":")
}

/// The first program's exports reach the others too.
fn job_wide_values(arguments: &[OsString]) -> Values {
    let list = env::var_os(format!("OMPI_MCA_{LIST_PARAMETER}")).unwrap_or_default();
    let mut values: Values = listed(&list).collect();
    values.extend(exported_by(programs(arguments).next().unwrap_or_default()));
    values
}

/// The exports among the launcher's flags, which end at the program's name.
fn exported_by(mut words: &[OsString]) -> Values {
    let mut flagged = Values::new();
    let mut values = Values::new();
    while let [word, rest @ ..] = words
        && word.as_bytes().starts_with(b"-")
        && word != "--"
    {
        let (flag, attached) = match assignment(word) {
            Some((flag, value)) => (flag, Some(value)),
            None => (word.clone(), None),
        };
        let flag = flag.to_str().unwrap_or_default().trim_start_matches('-');
        let (operands, rest) = rest.split_at(if attached.is_some() { 0 } else { operand_count(flag, rest) });
        if flag == "x" {
            if let Some((name, value)) = attached.as_ref().or(operands.first()).and_then(|text| assignment(text)) {
                flagged.entry(name).or_insert(value);
            }
        } else if let [parameter, list] = operands
            && parameter == LIST_PARAMETER
        {
            values.extend(listed(list));
        }
        words = rest;
    }
    values.extend(flagged);
    values
}

/// How many of the following words belong to a flag. One that is not known here is taken to have a value.
fn operand_count(flag: &str, following: &[OsString]) -> usize {
    const SWITCHES: [&str; 5] =
        ["allow-run-as-root", "oversubscribe", "report-bindings", "tag-output", "use-hwthread-cpus"];
    if flag.ends_with("mca") {
        following.len().min(2)
    } else {
        let has_value = following.first().is_some_and(|word| !word.as_bytes().starts_with(b"-"));
        usize::from(has_value && !SWITCHES.contains(&flag))
    }
}

fn listed(list: &OsStr) -> impl Iterator<Item = (OsString, OsString)> {
    list.as_bytes().split(|byte| *byte == b';').filter_map(|item| assignment(OsStr::from_bytes(item)))
}

/// The two sides of `NAME=VALUE`.
fn assignment(text: &OsStr) -> Option<(OsString, OsString)> {
    let mut sides = text.as_bytes().splitn(2, |byte| *byte == b'=').map(|side| OsStr::from_bytes(side).to_owned());
    sides.next().zip(sides.next())
}
