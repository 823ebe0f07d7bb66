//! How many ranks compete for each core. If several do, they yield instead of spinning, and get other algorithms.

use std::path::Path;

use allhands_tl::os;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::cgroup::{self, Quota};

/// The CPU time that one rank may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CpuLimits {
    /// One bit for each CPU that it may run on.
    pub affinity: Vec<u64>,
    pub quotas: Vec<Quota>,
}

impl CpuLimits {
    /// A rank that may not ask for its affinity is taken to have plenty of CPUs.
    pub fn probe() -> Self {
        let affinity = os::affinity().unwrap_or_else(|_| vec![u64::MAX; 16]);
        Self { affinity, quotas: cgroup::quotas(Path::new("/proc/self")) }
    }
}

/// The ranks for each CPU under the tightest limit of any host, and at least one. Each rank comes with its kernel.
pub(super) fn ranks_per_cpu<'a>(ranks: impl Iterator<Item = (u64, &'a CpuLimits)>) -> f64 {
    let mut hosts = HashMap::<u64, (u64, Vec<u64>)>::default();
    let mut cgroups = HashMap::<(u64, Quota), u64>::default();
    for (kernel, limits) in ranks {
        let (ranks, cpus) = hosts.entry(kernel).or_default();
        *ranks += 1;
        cpus.resize(cpus.len().max(limits.affinity.len()), 0);
        for (all, own) in cpus.iter_mut().zip(&limits.affinity) {
            *all |= own;
        }
        for quota in &limits.quotas {
            *cgroups.entry((kernel, *quota)).or_default() += 1;
        }
    }
    let count = |cpus: &[u64]| cpus.iter().map(|word| u64::from(word.count_ones())).sum();
    let by_affinity = hosts.values().map(|(ranks, cpus)| (*ranks, count(cpus)));
    let by_quota = cgroups.iter().map(|((_, quota), ranks)| (*ranks, quota.cpus));
    by_affinity.chain(by_quota).map(|(ranks, cpus)| ranks as f64 / cpus.max(1) as f64).fold(1.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_one_host(ranks: impl Iterator<Item = CpuLimits>) -> f64 {
        let ranks: Vec<_> = ranks.collect();
        ranks_per_cpu(ranks.iter().map(|limits| (1, limits)))
    }

    #[test]
    fn quotas_of_separate_containers_add_up_to_at_most_their_parents() {
        let containers = |parent_cpus| {
            let parent = Quota { cgroup: 100, cpus: parent_cpus };
            (0..4)
                .map(move |cgroup| CpuLimits { affinity: vec![0xff], quotas: vec![Quota { cgroup, cpus: 1 }, parent] })
        };
        assert_eq!(on_one_host(containers(8)), 1.0);
        assert_eq!(on_one_host(containers(2)), 2.0);
    }

    #[test]
    fn cpus_past_the_first_1024_count() {
        let bound_to = |cpu: usize| {
            let mut affinity = vec![0; cpu / 64 + 1];
            affinity[cpu / 64] = 1 << (cpu % 64);
            CpuLimits { affinity, quotas: Vec::new() }
        };
        assert_eq!(on_one_host((0..2000).map(bound_to)), 1.0);
        assert_eq!(on_one_host([1500; 3].into_iter().map(bound_to)), 3.0);
    }
}
