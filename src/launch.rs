//! Starts the ranks of a job on this host.
//!
//! ```
//! use std::process::Command;
//! use allhands::launch::Launcher;
//!
//! let mut ranks = Launcher::new(4).nodes("3+1".parse()?).start(|_rank| {
//!     let mut command = Command::new("sh");
//!     command.args(["-c", "test $ALLHANDS_RANK != 2 || exit 7"]);
//!     command
//! })?;
//! let outcome = ranks.wait()?;
//! assert_eq!((outcome.first_failure, outcome.exit_code()), (Some(2), 7));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use allhands_tl::os;
use crossbeam_channel::{Receiver, Sender};
use rustix::io::Errno;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use crate::settings::{Placement, printable};
use crate::{Error, ErrorKind, Result, processes};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The same as that of the `timeout` command.
const TIMED_OUT_CODE: u8 = 124;

/// How to start a job's ranks.
///
/// ```
/// use std::{process::Command, time::Duration};
/// use allhands::launch::Launcher;
///
/// let launcher = Launcher::new(2).grace(Duration::ZERO).time_limit(Duration::from_secs(10));
/// assert_eq!(launcher.start(|_| Command::new("true"))?.wait()?.exit_code(), 0);
/// # Ok::<(), allhands::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Launcher {
    ranks: usize,
    nodes: Option<Placement>,
    grace: Duration,
    time_limit: Duration,
}

impl Launcher {
    /// A job of this many ranks.
    pub fn new(ranks: usize) -> Self {
        Self { ranks, nodes: None, grace: Duration::from_secs(3), time_limit: Duration::MAX }
    }

    /// Puts the ranks on pretend nodes, between which they use the network.
    pub fn nodes(self, placement: Placement) -> Self {
        Self { nodes: Some(placement), ..self }
    }

    /// How long the other ranks may go on once one has failed, so that they can say why: 3 s by default.
    /// [`Duration::MAX`] suits a job that regroups.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// How long the job may run; by default for ever.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Starts each rank's command, with the variables that [`Context::from_env`](crate::Context::from_env) reads. The
    /// ranks stay in this process group, so a terminal's Ctrl-C reaches them, and they are killed if this process dies.
    pub fn start(&self, mut command_for: impl FnMut(usize) -> Command) -> Result<Ranks> {
        if self.ranks == 0 {
            return Err(Error::invalid("a job needs at least one rank"));
        }
        if let Some(nodes) = &self.nodes {
            nodes.node_of(0, self.ranks)?;
        }
        let job = format!("{:032x}", u128::from_le_bytes(os::random()?));
        let mut ranks = Ranks {
            children: Vec::new(),
            launcher: self.clone(),
            started: Instant::now(),
            first_failure: None,
            timed_out: false,
            spawner: Spawner::start()?,
        };
        for rank in 0..self.ranks {
            let mut command = command_for(rank);
            command.env("ALLHANDS_RANK", rank.to_string()).env("ALLHANDS_SIZE", self.ranks.to_string());
            command.env("ALLHANDS_JOB", &job);
            if let Some(nodes) = &self.nodes {
                command.env("ALLHANDS_NODES", nodes.to_string());
            }
            let program = printable(&command.get_program().to_string_lossy());
            let cannot_start = |cause| Error::new(ErrorKind::Io, format!("cannot start {program}: {cause}"));
            ranks.children.push(ranks.spawner.spawn(command).map_err(cannot_start)?);
        }
        Ok(ranks)
    }
}

/// Linux signals a child when the *thread* that started it ends, so one thread does that and stays as long as needed.
#[derive(Debug)]
struct Spawner {
    /// Dropping this ends the thread.
    commands: Sender<Command>,
    children: Receiver<io::Result<Child>>,
}

impl Spawner {
    fn start() -> io::Result<Self> {
        let (commands, to_spawn) = crossbeam_channel::unbounded();
        let (spawned, children) = crossbeam_channel::unbounded();
        std::thread::Builder::new().name("allhands-launch".to_owned()).spawn(move || {
            for command in to_spawn {
                let _ = spawned.send(spawn_tied_to_launcher(command));
            }
        })?;
        Ok(Self { commands, children })
    }

    fn spawn(&self, command: Command) -> io::Result<Child> {
        self.commands.send(command).map_err(io::Error::other)?;
        self.children.recv().map_err(io::Error::other)?
    }
}

fn spawn_tied_to_launcher(mut command: Command) -> io::Result<Child> {
    let launcher = getpid();
    let die_with_launcher = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The launcher may have died before the request was made.
        if getppid() == Some(launcher) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(die_with_launcher) }.spawn()
}

/// A running job. Dropping it kills the ranks that are left, and what they have started.
///
/// ```
/// let mut ranks = allhands::launch::Launcher::new(2).start(|_| {
///     let mut command = std::process::Command::new("sleep");
///     command.arg("60");
///     command
/// })?;
/// assert_eq!(ranks.children().len(), 2);
/// assert!(ranks.poll()?.is_none());
/// ranks.signal(15);
/// assert_eq!(ranks.wait()?.exit_code(), 128 + 15);
/// # Ok::<(), allhands::Error>(())
/// ```
#[derive(Debug)]
pub struct Ranks {
    children: Vec<Child>,
    launcher: Launcher,
    started: Instant,
    first_failure: Option<Failure>,
    timed_out: bool,
    spawner: Spawner,
}

#[derive(Clone, Copy, Debug)]
struct Failure {
    rank: usize,
    seen_at: Instant,
}

impl Ranks {
    /// Each rank's process.
    pub fn children(&mut self) -> &mut [Child] {
        &mut self.children
    }

    /// Sends a signal to the ranks that are left, and to what they have started.
    pub fn signal(&mut self, signal: i32) {
        let living = self
            .children
            .iter_mut()
            .filter_map(|child| matches!(child.try_wait(), Ok(None)).then(|| child.id() as i32));
        for process in processes::with_descendants(living.collect()) {
            // SAFETY: the call takes no pointers.
            unsafe { libc::kill(process, signal) };
        }
    }

    /// The outcome, if all ranks have ended. It kills those whose grace or time limit is over.
    pub fn poll(&mut self) -> Result<Option<Outcome>> {
        let statuses = self.children.iter_mut().map(Child::try_wait).collect::<io::Result<Vec<_>>>()?;
        if let Some(rank) = statuses.iter().position(|status| status.is_some_and(|status| !status.success())) {
            self.first_failure.get_or_insert(Failure { rank, seen_at: Instant::now() });
        }
        if let Some(statuses) = statuses.into_iter().collect() {
            return Ok(Some(Outcome {
                statuses,
                first_failure: self.first_failure.map(|failure| failure.rank),
                timed_out: self.timed_out,
            }));
        }
        self.timed_out = self.started.elapsed() >= self.launcher.time_limit;
        let is_grace_over = self.first_failure.is_some_and(|failure| failure.seen_at.elapsed() >= self.launcher.grace);
        if self.timed_out || is_grace_over {
            self.signal(libc::SIGKILL);
        }
        Ok(None)
    }

    /// [Polls](Self::poll) until all ranks have ended.
    pub fn wait(&mut self) -> Result<Outcome> {
        loop {
            match self.poll()? {
                Some(outcome) => return Ok(outcome),
                None => std::thread::sleep((self.started.elapsed() / 16).clamp(POLL_INTERVAL, 25 * POLL_INTERVAL)),
            }
        }
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        for child in &mut self.children {
            let _ = child.wait();
        }
    }
}

/// How a job ended.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Each rank's status.
    pub statuses: Vec<ExitStatus>,
    /// The rank that was first seen to fail.
    pub first_failure: Option<usize>,
    /// Whether the time limit ended the job.
    pub timed_out: bool,
}

impl Outcome {
    /// What a shell would report for the first rank that failed: its code, or 128 and its signal. 124 after a timeout.
    pub fn exit_code(&self) -> u8 {
        match self.first_failure.map(|rank| self.statuses[rank]) {
            _ if self.timed_out => TIMED_OUT_CODE,
            Some(status) => status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
            None => 0,
        }
    }
}
