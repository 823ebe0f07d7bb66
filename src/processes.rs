//! The host's process tree, as `/proc` shows it.

use std::fs;

fn parent_of(process: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name before it may hold any bytes, parentheses too.
    String::from_utf8_lossy(&status).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

/// This process's parent, its parent, and so on, each with its command line.
pub(crate) fn ancestors() -> impl Iterator<Item = (u32, Vec<String>)> {
    std::iter::successors(parent_of(std::process::id()), |process| parent_of(*process)).map(|process| {
        let line = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
        (process, String::from_utf8_lossy(&line).split('\0').map(str::to_owned).collect())
    })
}

/// These processes, and all that descend from them.
pub(crate) fn with_descendants(mut family: Vec<u32>) -> Vec<u32> {
    // In a PID namespace without a `/proc` of its own, the numbers there mean other processes.
    if !fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == std::process::id().to_string().as_str()) {
        return family;
    }
    let all =
        fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let (parents, mut next) = (all.map(|process| (process, parent_of(process))).collect::<Vec<_>>(), 0);
    while let Some(&member) = family.get(next) {
        family.extend(parents.iter().filter(|(_, parent)| *parent == Some(member)).map(|(child, _)| child));
        next += 1;
    }
    family
}
