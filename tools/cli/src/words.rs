//! Numbers and paths as people read them.

use std::path::Path;

use allhands_core::settings::printable;

/// Such as `1 rank` or `4 ranks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as `512 B` or `4 MiB`, in the largest unit that leaves a whole number.
pub fn short_size(bytes: usize) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(3) };
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power])
}

/// A path with its control characters escaped.
pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
