//! What this process can find out about where it runs.

use std::fs;
use std::os::unix::fs::MetadataExt;

use allhands_tl::os;
use serde::{Deserialize, Serialize};

use crate::digest::digest_of;

/// Stands for a level whose domains this process's CPUs straddle.
pub(super) const UNBOUND: u32 = u32::MAX;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Host {
    /// Equal for processes that compete for the same CPUs.
    pub kernel: u64,
    /// The socket, NUMA node and last-level cache.
    pub domains: [u32; 3],
}

impl Host {
    /// `cpus` are those that this process may run on.
    pub fn probe(cpus: &[u64]) -> Self {
        let kernel = digest_of(&read("/proc/sys/kernel/random/boot_id").unwrap_or_else(os::host_name));
        Self { kernel, domains: domains("/sys/devices/system/cpu", cpus) }
    }

    /// Equal for processes that should be able to meet on a unix socket. Only a successful call proves it.
    pub fn namespace(&self) -> u64 {
        digest_of(&(self.kernel, fs::metadata("/proc/self/ns/net").map_or(0, |file| file.ino()), os::user_id()))
    }
}

fn read(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn domains(sysfs: &str, cpus: &[u64]) -> [u32; 3] {
    let levels: [fn(&str) -> Option<u32>; 3] = [socket, numa_node, last_level_cache];
    levels.map(|domain_of| {
        let allowed = (0..cpus.len() * 64).filter(|cpu| cpus[cpu / 64] >> (cpu % 64) & 1 == 1);
        let mut domains = allowed.map(|cpu| domain_of(&format!("{sysfs}/cpu{cpu}")));
        let first = domains.next().flatten();
        first.filter(|_| domains.all(|domain| domain == first)).unwrap_or(UNBOUND)
    })
}

fn socket(cpu: &str) -> Option<u32> {
    read(&format!("{cpu}/topology/physical_package_id"))?.parse().ok()
}

fn numa_node(cpu: &str) -> Option<u32> {
    fs::read_dir(cpu).ok()?.find_map(|entry| entry.ok()?.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

/// A cache goes by the first CPU that shares it. Only a third level groups cores in a way that matters.
fn last_level_cache(cpu: &str) -> Option<u32> {
    read(&format!("{cpu}/cache/index3/shared_cpu_list"))?.split(['-', ',']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_counts_only_if_all_allowed_cpus_share_it() {
        let sysfs = std::env::temp_dir().join(format!("allhands-sysfs-{}", std::process::id()));
        for cpu in 0..8 {
            let folder = sysfs.join(format!("cpu{cpu}"));
            ["topology", "cache/index3", &format!("node{}", cpu / 4)]
                .iter()
                .for_each(|name| fs::create_dir_all(folder.join(name)).unwrap());
            fs::write(folder.join("topology/physical_package_id"), format!("{}\n", cpu / 4)).unwrap();
            fs::write(folder.join("cache/index3/shared_cpu_list"), format!("{}-{}\n", cpu & !1, cpu | 1)).unwrap();
        }
        let found = [0b0100_0000, 0b1111_0000, 0b0001_1000].map(|mask| domains(sysfs.to_str().unwrap(), &[mask]));
        fs::remove_dir_all(sysfs).unwrap();
        assert_eq!(found, [[1, 1, 6], [1, 1, UNBOUND], [UNBOUND; 3]]);
    }
}
