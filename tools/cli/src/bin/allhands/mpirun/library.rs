//! Finds our `libucc.so.1`.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use allhands_cli::words::shown;
use anyhow::{Context, Result, ensure};

/// From this program's directory: in an installation, and in Cargo's build tree.
const PLACES: [&str; 2] = ["../lib/libucc.so.1", "libucc.so"];

/// The library that was installed or built with this program. UCC's own may lie in the same place, and is passed over.
pub fn find_library() -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?;
    let mut found = PLACES.into_iter().filter_map(|place| program.with_file_name(place).canonicalize().ok());
    found.find(|path| is_ours(path))
}

/// The library's absolute path, fit for `LD_PRELOAD`.
pub fn to_preload(given: Option<&Path>) -> Result<PathBuf> {
    let library = match given {
        Some(path) => path.canonicalize().with_context(|| format!("--library {}", shown(path)))?,
        None => find_library().with_context(how_to_get_it)?,
    };
    ensure!(is_ours(&library), "{} is not the libucc.so.1 of Allhands", shown(&library));
    let is_plain = !library.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte));
    ensure!(is_plain, "{} cannot be preloaded, since its path has a space or a colon; move it", shown(&library));
    Ok(library)
}

fn is_ours(path: &Path) -> bool {
    let holds = |bytes: &[u8], text: &[u8]| bytes.windows(text.len()).any(|window| window == text);
    let marks = |bytes: Vec<u8>| holds(&bytes, b"libucc.so.1") && holds(&bytes, b"ALLHANDS_SUMMARY");
    path.is_file() && fs::read(path).is_ok_and(marks)
}

/// `cargo install` installs only programs, but after `--git` or `--path` the sources are still there.
fn how_to_get_it() -> String {
    let program = std::env::current_exe().unwrap_or_default();
    let prefix = program.parent().filter(|bin| bin.ends_with("bin")).and_then(Path::parent);
    let installer = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("install");
    let remedy = match prefix {
        Some(prefix) if installer.is_file() => format!("{} --prefix {}", shown(&installer), shown(prefix)),
        Some(prefix) => format!("tools/install --prefix {}    # in a checkout of Allhands", shown(prefix)),
        None if cfg!(debug_assertions) => "cargo build".to_owned(),
        None => "cargo build --release".to_owned(),
    };
    let cause = "libucc.so.1 is not beside this program, since `cargo install` and `cargo run` leave it out";
    format!("{cause}. Give its path with --library, or add it with:\n  {remedy}")
}
