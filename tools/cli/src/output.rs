//! Files that a tool writes when its work is done.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};

use crate::words::shown;

/// Finds out before a long run whether its result can be saved, and leaves the file as it is.
pub fn check_writable(path: &Path) -> Result<()> {
    let existed = path.symlink_metadata().is_ok();
    File::options().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
    if existed { Ok(()) } else { Ok(fs::remove_file(path)?) }
}

/// The start of the message for a failed write.
pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", shown(path))
}
