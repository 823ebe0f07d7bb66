//! Finds the user's launcher, and asks whether its MPI can call us.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use allhands_cli::words::shown;
use anyhow::{Context, Result, ensure};

const REMEDY: &str =
    "Use an Open MPI that was configured --with-ucc, such as conda-forge's, and name its mpirun with --launcher";

pub fn find(launcher: &Path) -> Result<PathBuf> {
    let path = on_path(launcher).with_context(|| format!("{} was not found. {REMEDY}", shown(launcher)))?;
    let version = output(&path, "--version").with_context(|| format!("cannot run {}", shown(&path)))?;
    let is_open_mpi = ["Open MPI", "OpenRTE"].iter().any(|name| version.contains(name));
    ensure!(is_open_mpi, "{} is not Open MPI's launcher, so it would never call Allhands. {REMEDY}", shown(&path));
    // If `ompi_info` does not answer, the run itself will tell.
    let components = output(&path.canonicalize()?.with_file_name("ompi_info"), "--parsable").unwrap_or_default();
    let lacks_ucc = components.contains("mca:coll:") && !components.contains("mca:coll:ucc:");
    ensure!(
        !lacks_ucc,
        "the Open MPI of {} has no UCC support, so it would never call Allhands. {REMEDY}",
        shown(&path)
    );
    Ok(path)
}

fn on_path(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return program.is_file().then(|| program.to_owned());
    }
    let path: OsString = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|directory| directory.join(program)).find(|path| path.is_file())
}

fn output(program: &Path, flag: &str) -> Result<String> {
    let output = Command::new(program).arg(flag).stdin(Stdio::null()).output()?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}
