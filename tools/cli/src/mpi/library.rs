//! Where the library of the launcher's MPI may be.

use std::env;
use std::path::{Path, PathBuf};

use procfs::process::Process;

const OPEN_MPI: &[&str] = &["libmpi.so.40"];
/// Intel MPI and MVAPICH share MPICH's name, and Debian's MPICH has one of its own.
const MPICH: &[&str] = &["libmpi.so.12", "libmpich.so.12"];
const OTHERS: &[&str] = &["libmpi_cray.so.12", "libmpi_abi.so.1"];

/// The programs by which Open MPI 5, Open MPI 4 and Hydra start ranks, on the launcher's host and on the others.
const DAEMONS: [&str; 5] = ["prterun", "prted", "orterun", "orted", "hydra_pmi_proxy"];
/// Intel MPI had its library in the last of these until 2021.10.
const FOLDERS: [&str; 3] = ["lib", "lib64", "lib/release"];

/// The files to try, best first. A bare name is for the dynamic loader to search for.
pub(super) fn candidates() -> Vec<PathBuf> {
    let names = names();
    // The loader's own search may lead to another MPI with the same name, so the launcher's prefix comes first.
    let mut folders = Vec::from_iter(env::var_os("OMPI_LIBDIR_LOC").map(PathBuf::from));
    if let Some(prefix) = launcher_prefix() {
        folders.extend(FOLDERS.map(|folder| prefix.join(folder)));
    }
    let paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    match paths.into_iter().find(|path| path.is_file()) {
        Some(path) => vec![path],
        None => names.iter().map(PathBuf::from).collect(),
    }
}

/// A launcher such as `srun` starts any MPI.
fn names() -> Vec<&'static str> {
    if env::var_os("OMPI_COMM_WORLD_RANK").is_some() {
        OPEN_MPI.to_vec()
    } else if env::var_os("MPI_LOCALNRANKS").is_some() {
        MPICH.to_vec()
    } else {
        [OPEN_MPI, MPICH, OTHERS].concat()
    }
}

/// The folder above the `bin` of the daemon that this process descends from.
fn launcher_prefix() -> Option<PathBuf> {
    let parent_of = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let mut programs =
        std::iter::successors(Process::myself().ok(), parent_of).filter_map(|process| process.exe().ok());
    let daemon = programs.find(|program| DAEMONS.iter().any(|name| program.ends_with(name)))?;
    daemon.ancestors().nth(2).map(Path::to_owned)
}
