//! `allhands perftest`, started through MPI and with the MPI's own collectives timed beside ours.

mod backend;

use std::process::ExitCode;

use allhands::Context;
use allhands_cli::perf::{Options, sweep};
use allhands_cli::world::{World, is_agreed};
use allhands_mpi::Exchange;
use clap::Parser;
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

/// Check and time the collectives of Allhands and of this MPI, side by side
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    let universe = mpi::initialize().expect("MPI starts once");
    let outcome = run(&universe.world(), &flags.options);
    if !is_agreed(&outcome) {
        // Its drop calls `MPI_Finalize`, which waits for all ranks.
        std::mem::forget(universe);
    }
    allhands_cli::exit::conclude(outcome)
}

fn run(world: &SimpleCommunicator, options: &Options) -> anyhow::Result<()> {
    let shared_bytes = options.shared_bytes(world.rank() as usize, world.size() as usize);
    let context = Context::with_shared_bytes(&mut Exchange(world), allhands_mpi::config(world)?, shared_bytes)?;
    sweep(&World::new(&context), &[&backend::Mpi(world)], options)
}
