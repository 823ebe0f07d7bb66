//! `allhands perftest`.

use allhands_cli::perf::{Options, sweep};
use allhands_cli::world::World;
use allhands_core::report;
use anyhow::Result;
use clap::Args;

use crate::ranks::Ranks;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    ranks: Ranks,
    #[command(flatten)]
    options: Options,
}

pub fn main(Flags { ranks, options }: &Flags) -> Result<()> {
    // Pretend nodes share this host's memory, which only the launcher knows.
    let check = |ranks| options.check(ranks).and_then(|()| options.check_free_memory(0, ranks, ranks));
    let Some(member) = ranks.start(check)? else { return Ok(()) };
    let size = member.identity.size;
    if size == 1 {
        options.check(size)?;
        report("note: this job has one rank; pass --ranks N, or start it under mpirun or srun");
    }
    let shared_bytes = options.shared_bytes(member.identity.rank, size);
    sweep(&World::new(&member.join(shared_bytes)?), &[], options)
}
