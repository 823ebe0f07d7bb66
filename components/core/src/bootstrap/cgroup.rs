//! The limits that cgroups, of version 1 or 2, put on this process's CPU time.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use procfs_core::process::{MountInfo, MountInfos};
use procfs_core::{FromRead, ProcessCGroup, ProcessCGroups};
use serde::{Deserialize, Serialize};

/// A limit that all processes in one cgroup and below it share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Quota {
    /// The inode of the cgroup's directory, which is the same in every container that sees it.
    pub cgroup: u64,
    /// The CPUs' worth of time, rounded up.
    pub cpus: u64,
}

/// The quotas of a process's cgroup and its parents. `process` is its directory in `/proc`.
pub(super) fn quotas(process: &Path) -> Vec<Quota> {
    let cgroups = ProcessCGroups::from_file(process.join("cgroup"));
    let mounts = MountInfos::from_file(process.join("mountinfo"));
    let (Ok(cgroups), Ok(mounts)) = (cgroups, mounts) else { return Vec::new() };
    let mut quotas = Vec::new();
    for cgroup in &cgroups.0 {
        if let Some((mount, own)) = mounts.iter().find_map(|mount| Some((mount, directory(cgroup, mount)?))) {
            quotas.extend(own.ancestors().take_while(|path| path.starts_with(&mount.mount_point)).filter_map(quota));
        }
    }
    quotas
}

/// Where `mount` shows `cgroup`, if it does and the cgroup can limit CPU time.
fn directory(cgroup: &ProcessCGroup, mount: &MountInfo) -> Option<PathBuf> {
    let is_its_hierarchy = match &mount.fs_type[..] {
        "cgroup2" => cgroup.hierarchy == 0,
        "cgroup" => mount.super_options.contains_key("cpu") && cgroup.controllers.iter().any(|name| name == "cpu"),
        _ => false,
    };
    let below_root = Path::new(&cgroup.pathname).strip_prefix(&mount.root).ok()?;
    is_its_hierarchy.then(|| mount.mount_point.join(below_root))
}

/// No limit is written `max` in version 2, and `-1` in version 1.
fn quota(directory: &Path) -> Option<Quota> {
    let read = |name| fs::read_to_string(directory.join(name)).ok();
    let text = read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
    let mut numbers = text.split_whitespace().map(str::parse::<u64>);
    let time = numbers.next()?.ok()?;
    let period = numbers.next()?.ok().filter(|period| *period > 0)?;
    Some(Quota { cgroup: fs::metadata(directory).ok()?.ino(), cpus: time.div_ceil(period) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus_found(name: &str, cgroup: &str, mount: &str, files: &[(&str, &str)]) -> Vec<u64> {
        let root = std::env::temp_dir().join(format!("allhands-cgroup-{name}-{}", std::process::id()));
        let mountinfo = format!("30 20 0:26 {}\n", mount.replace("POINT", root.join("fs").to_str().unwrap()));
        for (path, text) in [("cgroup", cgroup), ("mountinfo", &mountinfo)].iter().chain(files) {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        let found = quotas(&root);
        fs::remove_dir_all(root).unwrap();
        found.iter().map(|quota| quota.cpus).collect()
    }

    #[test]
    fn a_parents_quota_counts() {
        let files = [
            ("fs/job/step/task/cpu.max", "max 100000\n"),
            ("fs/job/step/cpu.max", "150000 100000\n"),
            ("fs/job/cpu.max", "800000 100000\n"),
            ("cpu.max", "100000 100000\n"),
        ];
        assert_eq!(cpus_found("v2", "0::/job/step/task\n", "/ POINT rw - cgroup2 cgroup2 rw", &files), [2, 8]);
    }

    #[test]
    fn version_1_counts_where_a_container_mounts_only_its_own_part() {
        let files = [
            ("fs/inner/cpu.cfs_quota_us", "-1\n"),
            ("fs/inner/cpu.cfs_period_us", "100000\n"),
            ("fs/cpu.cfs_quota_us", "300000\n"),
            ("fs/cpu.cfs_period_us", "100000\n"),
        ];
        let cgroups = "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a/inner\n0::/\n";
        assert_eq!(cpus_found("v1", cgroups, "/docker/a POINT rw - cgroup cgroup rw,cpu,cpuacct", &files), [3]);
    }
}
