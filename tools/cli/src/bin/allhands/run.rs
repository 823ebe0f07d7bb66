//! `allhands run`, which is also how `perftest` and `tune` start their ranks.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use allhands::launch::{Launcher, Outcome};
use allhands_cli::exit::Quiet;
use allhands_cli::flags::number;
use allhands_core::report;
use allhands_core::settings::Placement;
use anyhow::{Result, ensure};
use clap::Args;

use crate::signals::{self, Signals};

/// More processes than this on one host are most likely a mistake.
pub const MOST_RANKS: usize = 1024;
/// How long ranks that stop together may take to follow the first.
const STOP_TOGETHER_TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Flags {
    /// How many processes to start
    #[arg(long, value_name = "N", value_parser = number(1, MOST_RANKS))]
    ranks: usize,
    /// Pretend nodes, between which ranks use the network: 2, 3+1 or 0,1,0,1
    #[arg(long, value_name = "M", value_parser = placement)]
    nodes: Option<Placement>,
    /// Let the other ranks go on when one fails, so that they can regroup [default: kill them after 3 s]
    #[arg(long)]
    keep_going: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// How ranks answer a Ctrl-C.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// Each stops, or not, by itself.
    EachAlone,
    /// None leaves before all have saved their work, unless it has had a second Ctrl-C.
    Together,
}

pub fn main(Flags { ranks, nodes, keep_going, command: words }: &Flags) -> Result<()> {
    let mut launcher = launcher(*ranks, nodes.as_ref())?;
    if *keep_going {
        launcher = launcher.grace(Duration::MAX);
    }
    let mut signals = Signals::catch()?;
    let outcome = launch(launcher, Stop::EachAlone, &mut signals, || {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    })?;
    let failed = outcome.first_failure.and_then(|rank| Some((rank, outcome.statuses[rank].code()?)));
    if let Some((rank, code)) = failed.filter(|_| signals.interrupts == 0) {
        report(format_args!("rank {rank} exited with status {code}"));
    }
    conclude(&outcome)
}

pub fn placement(text: &str) -> Result<Placement, String> {
    text.parse()
        .map_err(|_| "expected a node count (2), the ranks on each node (3+1) or each rank's node (0,1,0,1)".into())
}

pub fn check_placement(ranks: usize, nodes: Option<&Placement>) -> Result<()> {
    let Some(nodes) = nodes else { return Ok(()) };
    let choices = format!("1 to {ranks}, counts that add up to {ranks}, or a node for each rank");
    ensure!(
        nodes.node_of(0, ranks).is_ok(),
        "--nodes {nodes} does not fit a job of {ranks}; the choices are {choices}"
    );
    Ok(())
}

pub fn launcher(ranks: usize, nodes: Option<&Placement>) -> Result<Launcher> {
    check_placement(ranks, nodes)?;
    Ok(match nodes {
        Some(nodes) => Launcher::new(ranks).nodes(nodes.clone()),
        None => Launcher::new(ranks),
    })
}

/// Runs the ranks to their end. Rank 0 gets stdin, and a second Ctrl-C kills them all.
pub fn launch(launcher: Launcher, stop: Stop, signals: &mut Signals, command: impl Fn() -> Command) -> Result<Outcome> {
    let mut job = launcher.start(|rank| {
        let mut command = command();
        command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        command
    })?;
    let mut first_left = None;
    loop {
        let was_interrupted = |child: &mut Child| child.try_wait().is_ok_and(|status| status.is_some_and(is_interrupt));
        if stop == Stop::Together && job.children().iter_mut().any(was_interrupted) {
            first_left.get_or_insert_with(Instant::now);
        }
        let undelivered = signals.take_undelivered();
        if signals.interrupts > 1 || first_left.is_some_and(|since| since.elapsed() > STOP_TOGETHER_TIMEOUT) {
            return Err(Quiet::INTERRUPTED.into());
        }
        for signal in undelivered {
            job.signal(signal.as_raw());
        }
        match job.poll()? {
            Some(outcome) => {
                // A Ctrl-C that has just ended the ranks must be counted too.
                signals.take_undelivered();
                return Ok(outcome);
            }
            None => std::thread::sleep(signals::POLL_INTERVAL),
        }
    }
}

/// Turns the job's outcome into this command's. A rank that a signal killed is reported, since it could not say so
/// itself. If any rank was interrupted, the others' failures follow from that and are not reported.
pub fn conclude(outcome: &Outcome) -> Result<()> {
    let Some(first) = outcome.first_failure else { return Ok(()) };
    if outcome.statuses.iter().copied().any(is_interrupt) {
        return Err(Quiet::INTERRUPTED.into());
    }
    if let Some(signal) = outcome.statuses[first].signal() {
        report(format_args!("rank {first} was killed by signal {signal}"));
    }
    Err(Quiet(outcome.exit_code()).into())
}

fn is_interrupt(status: ExitStatus) -> bool {
    status.code() == Some(Quiet::INTERRUPTED.0.into()) || status.signal() == Some(libc::SIGINT)
}
