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

/// Such as `ranks 0-2, 5`.
pub fn rank_list(ranks: &[usize]) -> String {
    let mut ranks = ranks.to_vec();
    ranks.sort_unstable();
    let runs = ranks.chunk_by(|left, right| right - left == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.collect::<Vec<_>>().join(", "))
}
