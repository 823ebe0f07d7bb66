//! The simulated machine.

use allhands_cl::{Fabric, LEVELS, Location, Policy, Topology};
use allhands_schedule::Rank;
use allhands_settings::{TransportName, Tuning};

/// The levels that traffic is counted at, outermost first: those of a [`Location`], and the ranks themselves.
pub const LEVEL_NAMES: [&str; LEVELS + 1] = ["node", "socket", "numa", "cache", "rank"];

/// Where each rank sits.
#[derive(Clone, Debug)]
pub struct Layout {
    /// By rank.
    pub locations: Vec<Location>,
    /// Ranks for each core; at least one.
    pub oversubscription: f64,
    /// The transport between nodes that plans are made for.
    pub network: TransportName,
    /// The network that it runs on.
    pub fabric: Fabric,
}

impl Layout {
    /// Each rank on the node that is listed for it.
    pub fn of_nodes(nodes: impl IntoIterator<Item = usize>) -> Self {
        let locations = nodes.into_iter().map(|node| [node as u32, 0, 0, 0]).collect();
        Self { locations, oversubscription: 1.0, network: TransportName::Tcp, fabric: Fabric::default() }
    }

    /// Nodes with this many consecutive ranks each.
    pub fn of_sizes(sizes: &[usize]) -> Self {
        Self::of_nodes(sizes.iter().enumerate().flat_map(|(node, size)| std::iter::repeat_n(node, *size)))
    }

    /// Consecutive ranks, spread as evenly as they can be.
    pub fn even(ranks: usize, nodes: usize) -> Self {
        Self::of_nodes((0..ranks).map(|rank| rank * nodes / ranks))
    }

    /// Divides each node evenly, outermost level first: `[2, 4]` is 2 sockets of 4 cache domains, and `[2, 2, 4]` has
    /// NUMA nodes in between.
    pub fn with_levels(mut self, counts: &[u32]) -> Self {
        let levels: &[usize] = if counts.len() == 2 { &[1, 3] } else { &[1, 2, 3] };
        let nodes = self.domains(0);
        let sizes = sizes(&nodes);
        let mut placed = vec![0; self.ranks()];
        for (location, node) in self.locations.iter_mut().zip(nodes) {
            let mut domains = 1;
            for (level, count) in levels.iter().zip(counts) {
                domains = (domains * *count as usize).min(sizes[node]);
                location[*level] = (placed[node] * domains / sizes[node]) as u32;
            }
            placed[node] += 1;
        }
        self
    }

    /// Joins the nodes with this network. RDMA implies UCX, since our own transport cannot use it.
    pub fn with_fabric(self, fabric: Fabric) -> Self {
        let network = if matches!(fabric, Fabric::Rdma { .. }) { TransportName::Ucp } else { self.network };
        Self { network, fabric, ..self }
    }

    /// What chooses the algorithms on this machine.
    pub fn policy<'a>(&self, tuning: &'a Tuning) -> Policy<'a> {
        Policy { tuning, network: self.network, fabric: self.fabric }
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.locations.len()
    }

    /// The tree of a team.
    pub fn topology(&self, members: &[Rank]) -> Topology {
        Topology::new(members.to_vec(), &self.locations, self.oversubscription)
    }

    /// For each rank, its domain at one level. Domains are numbered from zero across the whole machine.
    pub(crate) fn domains(&self, level: usize) -> Vec<usize> {
        if level == LEVELS {
            return (0..self.ranks()).collect();
        }
        let mut numbers = rustc_hash::FxHashMap::default();
        let number = |location: &'_ Location| {
            let next = numbers.len();
            *numbers.entry(location[..=level].to_vec()).or_insert(next)
        };
        self.locations.iter().map(number).collect()
    }
}

/// The ranks in each domain, given the domain of each rank.
pub(crate) fn sizes(domains: &[usize]) -> Vec<usize> {
    let mut sizes = vec![0; domains.iter().max().map_or(0, |last| last + 1)];
    for domain in domains {
        sizes[*domain] += 1;
    }
    sizes
}
