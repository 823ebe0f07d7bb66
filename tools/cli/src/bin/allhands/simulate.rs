//! `allhands simulate`.

use std::io::{self, Write};

use allhands_cli::flags::Calls;
use allhands_sim::Scenario;
use anyhow::{Context, Result};
use clap::Args;

use crate::machine::Machine;

#[derive(Args)]
#[command(mut_arg("op", |op| op.hide(true)))]
pub struct Flags {
    #[command(flatten)]
    machine: Machine,
    #[command(flatten)]
    calls: Calls,
}

pub fn main(Flags { machine, calls }: &Flags) -> Result<()> {
    calls.check()?;
    let (config, &Machine { ranks, nodes }) = (crate::config()?, machine);
    let (tuning, element) = (machine.tuning(&config)?, calls.datatype.size());
    for collective in calls.collectives() {
        for count in calls.counts(collective) {
            let scenario = Scenario { collective, count, element, ranks, nodes, levels: Machine::levels(&config) };
            let title = machine.describe(collective, count, calls.datatype);
            let report = scenario.report(&tuning).context(title.clone())?;
            writeln!(io::stdout(), "{title}\n{report}\n")?;
        }
    }
    Ok(())
}
