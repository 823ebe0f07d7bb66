//! `allhands perftest`, started through MPI and with the MPI's own collectives timed beside ours.

mod backend;

use std::process::ExitCode;

use allhands_cli::perf::{Options, sweep};
use allhands_cli::world::World;
use clap::Parser;
use mpi::topology::SimpleCommunicator;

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
    allhands_cli::exit::conclude(run(&universe.world(), &flags.options))
}

fn run(world: &SimpleCommunicator, options: &Options) -> anyhow::Result<()> {
    sweep(&World::new(&allhands_mpi::context(world)?), &[&backend::Mpi(world)], options)
}
