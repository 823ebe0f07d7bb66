//! Finds the libraries that are preloaded into a job.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use allhands_cli::words::shown;
use anyhow::{Context, Result, ensure};

pub const PRELOAD: &str = "LD_PRELOAD";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Library {
    Ucc,
    Mpi,
}

impl Library {
    /// The one that was installed or built with this program. UCC's own may lie in the same place, and is passed over.
    pub fn find(self) -> Option<PathBuf> {
        let program = std::env::current_exe().ok()?;
        // The wheel has a folder of its own, since a conda environment may have UCC's file in `lib`.
        let installed = ["../lib/allhands", "../lib"].map(|folder| format!("{folder}/{}", self.soname()));
        let places = installed.into_iter().chain([self.name_in_build_tree().to_owned()]);
        let mut found = places.filter_map(|place| program.with_file_name(place).canonicalize().ok());
        found.find(|path| self.is_at(path))
    }

    /// Its absolute path, fit for `LD_PRELOAD`.
    pub fn to_preload(self, given: Option<&Path>) -> Result<PathBuf> {
        let library = match given {
            Some(path) => {
                let library = path.canonicalize().with_context(|| format!("--library {}", shown(path)))?;
                ensure!(self.is_at(&library), "{} is not the {} of Allhands", shown(&library), self.soname());
                library
            }
            None => self.find().with_context(|| how_to_get(self))?,
        };
        let is_plain = !library.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte));
        ensure!(is_plain, "{} cannot be preloaded, since its path has a space or a colon; move it", shown(&library));
        Ok(library)
    }

    fn soname(self) -> &'static str {
        if self == Self::Ucc { "libucc.so.1" } else { "liballhands_mpi.so" }
    }

    fn name_in_build_tree(self) -> &'static str {
        self.soname().trim_end_matches(".1")
    }

    fn is_at(self, path: &Path) -> bool {
        let holds = |bytes: &[u8], text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        let marks = |bytes: Vec<u8>| holds(&bytes, self.soname()) && holds(&bytes, "ALLHANDS_SUMMARY");
        path.is_file() && fs::read(path).is_ok_and(marks)
    }
}

/// A value for `LD_PRELOAD`. The user's own libraries come first, so that a profiler sees each call before we do.
pub fn preloaded_after(earlier: Option<&OsStr>, libraries: &[PathBuf]) -> OsString {
    let earlier = earlier.filter(|earlier| !earlier.is_empty());
    let all: Vec<_> = earlier.into_iter().chain(libraries.iter().map(|library| library.as_os_str())).collect();
    all.join(":".as_ref())
}

/// `cargo install` installs only programs, but after `--git` or `--path` the sources are still there.
fn how_to_get(library: Library) -> String {
    let program = std::env::current_exe().unwrap_or_default();
    let prefix = program.parent().filter(|bin| bin.ends_with("bin")).and_then(Path::parent);
    let installer = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("install");
    let remedy = match prefix {
        Some(prefix) if installer.is_file() => format!("{} --prefix {}", shown(&installer), shown(prefix)),
        Some(prefix) => format!("tools/install --prefix {}    # in a checkout of Allhands", shown(prefix)),
        None if cfg!(debug_assertions) => "cargo build".to_owned(),
        None => "cargo build --release".to_owned(),
    };
    let cause = "is not beside this program, since `cargo install` and `cargo run` leave it out";
    let choice = if library == Library::Ucc { "Give its path with --library, or add" } else { "Add" };
    format!("{} {cause}. {choice} it with:\n  {remedy}", library.soname())
}
