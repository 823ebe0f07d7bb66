//! `allhands simulate`.

use std::io::{self, Write};

use allhands_cli::flags::Calls;
use allhands_sim::Scenario;
use anyhow::{Context, Result};
use clap::Args;

use crate::cluster::Cluster;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    calls: Calls,
}

pub fn main(Flags { cluster, calls }: &Flags) -> Result<()> {
    calls.check()?;
    let config = crate::invocation::config()?;
    let Cluster { ranks, nodes, .. } = *cluster;
    let tuning = cluster.tuning(&config)?;
    for collective in calls.collectives() {
        let elements = calls.elements(collective);
        for count in calls.counts(collective) {
            let scenario = Scenario {
                collective,
                count,
                element: elements.size(),
                precision: elements.precision(),
                average: elements.is_average(),
                ranks,
                nodes,
                levels: Cluster::levels(&config),
                network: Cluster::network(&config),
                fabric: cluster.fabric(),
            };
            let title = cluster.describe(collective, count, elements);
            let report = scenario.report(&tuning).context(title.clone())?;
            writeln!(io::stdout(), "{title}\n{report}\n")?;
        }
    }
    Ok(())
}
