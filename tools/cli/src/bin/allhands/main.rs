//! The `allhands` command.

mod choices;
mod cluster;
mod exec;
mod info;
mod invocation;
mod library;
mod mpirun;
mod perftest;
mod ranks;
mod run;
mod signals;
mod simulate;
mod status;
mod threads;
mod trace;
mod tune;

use std::process::ExitCode;

use clap::Parser;

/// Collective communication: measure it, tune it, trace it, and run MPI jobs on it
#[derive(Parser)]
#[command(name = "allhands", bin_name = "allhands", version, args_override_self = true)]
enum Command {
    /// Check and time collectives
    Perftest(perftest::Flags),
    /// Run an MPI job with its collectives sent to Allhands
    Mpirun(mpirun::Flags),
    /// Run one process of an MPI job with its collectives sent to Allhands, under any launcher
    Exec(exec::Flags),
    /// Start the ranks of a program on this host
    Run(run::Flags),
    /// Show what every rank of a running job is doing, and who waits for whom
    Status(status::Flags),
    /// Show the version, transports, settings and algorithms, and which algorithm a call gets
    Info(info::Flags),
    /// Check a call's plans for a machine of any size, and count their traffic
    Simulate(simulate::Flags),
    /// Sum up what the ranks recorded under ALLHANDS_TRACE_DIR, and make a timeline of it
    Trace(trace::Flags),
    /// Time the algorithms on this machine, and write a ucc.conf that picks the fastest
    Tune(tune::Flags),
}

fn main() -> ExitCode {
    allhands_cli::exit::conclude(match Command::parse_from(invocation::arguments()) {
        Command::Perftest(flags) => perftest::main(flags),
        Command::Mpirun(flags) => mpirun::main(&flags),
        Command::Exec(flags) => exec::main(&flags),
        Command::Run(flags) => run::main(&flags),
        Command::Status(flags) => status::main(&flags),
        Command::Info(flags) => info::main(&flags),
        Command::Simulate(flags) => simulate::main(&flags),
        Command::Trace(flags) => trace::main(&flags),
        Command::Tune(flags) => tune::main(&flags),
    })
}
