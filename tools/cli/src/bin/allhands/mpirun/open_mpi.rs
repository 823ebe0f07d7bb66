//! Exports variables through Open MPI's launcher.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::exports::{Values, assignment, is_flag, ours, programs};

/// Open MPI's other way to export: `NAME=VALUE;NAME=VALUE`.
const LIST_PARAMETER: &str = "mca_base_env_list";

/// The launcher's arguments, with our exports before each program.
///
/// Open MPI 5 keeps the first `-x` of a name, so ours must carry what the user's own would have.
pub fn with_exports(arguments: &[OsString], libraries: &[PathBuf]) -> Vec<OsString> {
    let job_wide = job_wide_values(arguments);
    let with_exports = |program: &[OsString]| {
        let mut users = job_wide.clone();
        users.extend(exported_by(program));
        let export = |(name, value)| ["-x".into(), [name, value].join("=".as_ref())];
        ours(&users, libraries).into_iter().flat_map(export).chain(program.iter().cloned()).collect::<Vec<OsString>>()
    };
    programs(arguments).map(with_exports).collect::<Vec<_>>().join(&OsString::from(":"))
}

/// The arguments with our exports in the list, if the job has one or an app file. Open MPI 4 refuses `-x` beside a list,
/// and ignores it beside such a file.
pub fn with_listed_exports(arguments: &[OsString], libraries: &[PathBuf]) -> Option<Vec<OsString>> {
    let mut arguments = arguments.to_vec();
    let flagged =
        arguments.windows(3).position(|words| words[0].as_bytes().ends_with(b"mca") && words[1] == LIST_PARAMETER);
    let list = match flagged {
        Some(place) => arguments.drain(place..place + 3).next_back(),
        None => list_in_environment(),
    };
    let has_app_file = matches!(&arguments[..], [.., flag, _file] if flag == "--app" || flag == "-app");
    let list = list.or_else(|| has_app_file.then(OsString::new))?;
    let ours = ours(&listed(&list).collect(), libraries);
    let is_kept = |item: &&OsStr| {
        !item.is_empty() && !ours.contains_key(&assignment(item).map_or((*item).to_owned(), |(name, _)| name))
    };
    let mut all: Vec<OsString> = items(&list).filter(is_kept).map(OsStr::to_owned).collect();
    all.extend(ours.into_iter().map(|(name, value)| [name, value].join("=".as_ref())));
    Some(["--mca".into(), LIST_PARAMETER.into(), all.join(";".as_ref())].into_iter().chain(arguments).collect())
}

/// The first program's exports reach the others too.
pub fn job_wide_values(arguments: &[OsString]) -> Values {
    let list = list_in_environment().unwrap_or_default();
    let mut values: Values = listed(&list).collect();
    values.extend(exported_by(programs(arguments).next().unwrap_or_default()));
    values
}

/// The exports among the launcher's flags, which end at the program's name.
fn exported_by(mut words: &[OsString]) -> Values {
    let mut flagged = Values::new();
    let mut values = Values::new();
    while let [word, rest @ ..] = words
        && is_flag(word)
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

fn list_in_environment() -> Option<OsString> {
    env::var_os(format!("OMPI_MCA_{LIST_PARAMETER}"))
}

fn items(list: &OsStr) -> impl Iterator<Item = &OsStr> {
    list.as_bytes().split(|byte| *byte == b';').map(OsStr::from_bytes)
}

fn listed(list: &OsStr) -> impl Iterator<Item = (OsString, OsString)> {
    items(list).filter_map(assignment)
}
