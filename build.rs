//! Stamps the version, the commit and the target into the library, for `allhands info` and for traces.
//!
//! Every way into Allhands goes through `components/core`, so that crate runs this script, and the others read
//! `allhands_core::BUILD`. Its `build.rs` is a link to this file, because Cargo packages no script outside a crate.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// `git archive` puts the commit here, as `.gitattributes` asks.
const ARCHIVED_COMMIT: &str = "$Format:%H$";
const COMMIT_DIGITS: usize = 12;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let commit = packaged_commit().or_else(archived_commit).or_else(checked_out_commit);
    println!("cargo::rustc-env=STAMP_COMMIT={}", commit.as_deref().unwrap_or("unknown"));
    for (stamp, source) in [("STAMP_VERSION", "CARGO_PKG_VERSION"), ("STAMP_TARGET", "TARGET")] {
        println!("cargo::rustc-env={stamp}={}", env::var(source).expect("Cargo sets it for build scripts"));
    }
}

/// `cargo package` leaves the commit in a file, as its only hexadecimal string of that length.
fn packaged_commit() -> Option<String> {
    fs::read_to_string(".cargo_vcs_info.json").ok()?.split('"').find_map(abbreviate)
}

fn archived_commit() -> Option<String> {
    abbreviate(ARCHIVED_COMMIT)
}

/// Edits that are not committed do not show, since watching for them would rebuild the library after each.
fn checked_out_commit() -> Option<String> {
    let script = fs::canonicalize("build.rs").ok()?;
    let root = script.parent()?;
    // Sources that were unpacked inside some other repository must not take its commit.
    if !root.join(".git").exists() {
        return None;
    }
    let branch = git(root, &["rev-parse", "--symbolic-full-name", "HEAD"])?;
    for name in ["HEAD", &branch] {
        let path = root.join(git(root, &["rev-parse", "--git-path", name])?);
        // A packed branch has no file until it moves, and Cargo takes a missing file for a changed one.
        let watched = path.ancestors().find(|path| path.exists())?;
        println!("cargo::rerun-if-changed={}", watched.display());
    }
    abbreviate(&git(root, &["rev-parse", "HEAD"])?)
}

fn git(directory: &Path, arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).current_dir(directory).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

/// `None` unless `text` is a whole commit hash.
fn abbreviate(text: &str) -> Option<String> {
    let is_hash = text.len() >= 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then(|| text[..COMMIT_DIGITS].to_owned())
}
