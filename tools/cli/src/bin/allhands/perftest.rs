//! `allhands perftest`.

use std::path::{Path, PathBuf};

use allhands::{Config, Context, Oob};
use allhands_cli::mpi::Mpi;
use allhands_cli::perf::{Options, sweep};
use allhands_cli::world::{World, is_agreed};
use allhands_core::report;
use anyhow::Result;
use clap::Args;

use crate::ranks::{Member, Ranks};
use crate::threads;

/// The launcher alone places an MPI's ranks, and ours meet through the MPI.
const OWN_START: [&str; 5] = ["ranks", "nodes", "host", "port", "threads"];

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    ranks: Ranks,
    /// Run the ranks as threads of this process
    #[arg(long, requires = "ranks")]
    threads: bool,
    /// Under mpirun or srun: check and time the MPI's own collectives beside ours
    #[arg(long, conflicts_with_all = OWN_START)]
    mpi: bool,
    /// The same with this library, where that of the launcher's MPI, such as libmpi.so.40 or libmpi.so.12, is not found
    #[arg(long, value_name = "FILE", conflicts_with_all = OWN_START)]
    mpi_library: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub fn main(Flags { ranks, threads, mpi, mpi_library, mut options }: Flags) -> Result<()> {
    if mpi || mpi_library.is_some() {
        return run_beside_mpi(mpi_library.as_deref(), &options);
    }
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

fn run_beside_mpi(library: Option<&Path>, options: &Options) -> Result<()> {
    let config = Config::from_env(None, None)?;
    // SAFETY: the process has only parsed its flags and its settings so far.
    let mpi = unsafe { Mpi::start(library) }?;
    let mut exchange = &mpi;
    let size = exchange.size();
    if size == 1 {
        report("note: this job has one rank; start it under mpirun or srun");
    }
    let shared_bytes = options.shared_bytes(exchange.rank(), size);
    let context = Context::with_shared_bytes(&mut exchange, config, shared_bytes);
    let outcome = context.map_err(Into::into).and_then(|context| sweep(&World::new(&context), &[&mpi], options));
    // `MPI_Finalize` waits for all ranks. An error that they have agreed on has been printed already.
    if is_agreed(&outcome) { outcome.and(mpi.finish()) } else { outcome }
}
