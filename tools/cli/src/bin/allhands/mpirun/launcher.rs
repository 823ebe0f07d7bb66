//! Finds the user's launcher, and asks which MPI it belongs to.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use allhands_cli::words::shown;
use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    OpenMpi,
    /// That of MPICH, MVAPICH and Intel MPI.
    Hydra,
    /// It is taken to pass its environment on, as `srun` does.
    Other,
}

const VERSION_MARKS: [(&str, Kind); 4] =
    [("Open MPI", Kind::OpenMpi), ("OpenRTE", Kind::OpenMpi), ("HYDRA", Kind::Hydra), ("Intel(R) MPI", Kind::Hydra)];

pub struct Launcher {
    pub path: PathBuf,
    pub kind: Kind,
    /// Whether it is that of Open MPI 4, whose exports have rules of their own.
    pub is_orte: bool,
}

impl Launcher {
    pub fn find(name: &Path) -> Result<Self> {
        let path = on_path(name)
            .with_context(|| format!("{} was not found. Name your MPI's launcher with --launcher", shown(name)))?;
        let version = output(&path, "--version").with_context(|| format!("cannot run {}", shown(&path)))?;
        let known = VERSION_MARKS.into_iter().find(|(mark, _)| version.contains(mark));
        let is_orte = version.contains("OpenRTE") || version.contains("(Open MPI) 4.");
        Ok(Self { path, kind: known.map_or(Kind::Other, |(_, kind)| kind), is_orte })
    }

    pub fn require_ucc_support(&self) -> Result<()> {
        const EFFECT: &str = "so it would never call libucc.so.1. Leave out --ucc and --library, or use an Open MPI that \
            was configured --with-ucc";
        let path = shown(&self.path);
        ensure!(self.kind == Kind::OpenMpi, "{path} is not Open MPI's launcher, {EFFECT}");
        // If `ompi_info` does not answer, the run itself will tell.
        let components =
            output(&self.path.canonicalize()?.with_file_name("ompi_info"), "--parsable").unwrap_or_default();
        let lacks_ucc = components.contains("mca:coll:") && !components.contains("mca:coll:ucc:");
        ensure!(!lacks_ucc, "the Open MPI of {path} has no UCC support, {EFFECT}");
        Ok(())
    }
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
