//! The cluster that `simulate` and `info` are asked about.

use allhands_cl::Fabric;
use allhands_cli::elements::Elements;
use allhands_cli::flags::number;
use allhands_cli::words::counted;
use allhands_core::Collective;
use allhands_core::settings::{Config, TeamFacts, TransportName, Tuning};
use allhands_sim::Layout;
use anyhow::{Result, ensure};
use clap::Args;

const MOST_RANKS: usize = 1 << 16;
const DEFAULT_RDMA_MBITS: u32 = 100_000;

#[derive(Args)]
pub struct Cluster {
    /// The ranks of the job
    #[arg(long, value_name = "N", value_parser = number(1, MOST_RANKS))]
    pub ranks: usize,
    /// The nodes that they are spread over; ALLHANDS_TOPOLOGY gives the levels within each
    #[arg(long, value_name = "M", default_value_t = 1, value_parser = number(1, MOST_RANKS))]
    pub nodes: usize,
    /// The network between the nodes does RDMA, through UCX
    #[arg(long)]
    rdma: bool,
    /// The network's rated speed in Gbit/s [default: 100 with --rdma, otherwise unknown]
    #[arg(long, value_name = "N", value_parser = number(1, 1 << 16))]
    gbits: Option<usize>,
}

impl Cluster {
    pub fn levels(config: &Config) -> Vec<u32> {
        config.settings().topology.unwrap_or_default()
    }

    pub fn network(config: &Config) -> TransportName {
        if config.settings().transports.names(TransportName::Ucp) { TransportName::Ucp } else { TransportName::Tcp }
    }

    pub fn fabric(&self) -> Fabric {
        let mbits = self.gbits.map(|gbits| gbits as u32 * 1000);
        if self.rdma { Fabric::Rdma { mbits: mbits.unwrap_or(DEFAULT_RDMA_MBITS) } } else { Fabric::Tcp { mbits } }
    }

    pub fn layout(&self, config: &Config) -> Layout {
        let nodes = Layout { network: Self::network(config), ..Layout::even(self.ranks, self.nodes) };
        nodes.with_levels(&Self::levels(config)).with_fabric(self.fabric())
    }

    /// The tuning that a team of all ranks would have, with the sections of `ucc.conf` that match it.
    pub fn tuning(&self, config: &Config) -> Result<Tuning> {
        let Self { ranks, nodes, .. } = *self;
        ensure!(nodes <= ranks, "--nodes {nodes} is too many: {ranks} ranks fill 1 to {ranks} nodes");
        let sockets = Self::levels(config).first().map_or(1, |sockets| *sockets as usize);
        let facts = TeamFacts { team_size: ranks, ppn: ranks.div_ceil(nodes), nodes, sockets };
        let tuning = config.settings_for(&facts).tuning;
        allhands_cl::check_algorithm_names(&tuning)?;
        Ok(tuning)
    }

    /// Such as `allreduce of 128 float32 on 4 ranks, 2 nodes`.
    pub fn describe(&self, collective: Collective, count: usize, elements: Elements) -> String {
        let data = if collective.is_dataless() { String::new() } else { format!(" of {count} {elements}") };
        format!("{collective}{data} on {}, {}", counted(self.ranks, "rank"), counted(self.nodes, "node"))
    }
}
