//! `allhands perftest`.

use allhands_cli::perf::{Options, sweep};
use allhands_cli::world::World;
use allhands_core::report;
use anyhow::Result;
use clap::Args;

use crate::ranks::{Member, Ranks};
use crate::threads;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    ranks: Ranks,
    /// Run the ranks as threads of this process
    #[arg(long, requires = "ranks")]
    threads: bool,
    #[command(flatten)]
    options: Options,
}

pub fn main(Flags { ranks, threads, mut options }: Flags) -> Result<()> {
    options.in_threads = threads;
    if threads && options.memory.is_on_device() {
        // SAFETY: the process has only parsed its flags so far.
        unsafe { threads::configure_cuda() };
    }
    // Pretend nodes share this host's memory, which only the launcher knows.
    let check = |ranks| options.check(ranks).and_then(|()| options.check_free_memory(0, ranks, ranks));
    if threads {
        let members = ranks.members(check)?;
        return threads::run(members, move |member| run_rank(member, &options));
    }
    ranks.start(check)?.map_or(Ok(()), |member| run_rank(member, &options))
}

fn run_rank(member: Member, options: &Options) -> Result<()> {
    let size = member.identity.size;
    if size == 1 {
        options.check(size)?;
        report("note: this job has one rank; pass --ranks N, or start it under mpirun or srun");
    }
    let shared_bytes = options.shared_bytes(member.identity.rank, size);
    sweep(&World::new(&member.join(shared_bytes)?), &[], options)
}
