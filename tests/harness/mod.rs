//! Runs a test's body on real processes, by starting the test binary again once for each rank.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::io::{PipeReader, Read};
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::time::Duration;

use allhands::launch::{Launcher, Outcome, Ranks};
use allhands::settings::Placement;
use allhands::{Context, Result};

const IS_RANK: &str = "ALLHANDS_TEST_RANK";
const ARGUMENT: &str = "ALLHANDS_TEST_ARGUMENT";
/// Shows that a rank got to the end of the body, and did not just find no such test.
pub const DONE: &str = "[rank done]";
pub const TIME_LIMIT: Duration = Duration::from_secs(240);

/// In a rank, this runs `body` and exits. In the test itself, it describes a job of such ranks.
pub fn job(body: impl FnOnce(Context) -> Result<()>) -> Job {
    bare_job(|| body(Context::from_env()?))
}

/// The same, for a body that makes its own context.
pub fn bare_job(body: impl FnOnce() -> Result<()>) -> Job {
    if std::env::var_os(IS_RANK).is_some() {
        let outcome = body();
        say(outcome.as_ref().map_or_else(|error| format!("error: {error}"), |()| DONE.to_owned()));
        std::process::exit(outcome.is_err().into());
    }
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    Job { test, ranks: 1, nodes: None, variables: Vec::new(), wrapper: Vec::new(), grace: Duration::from_secs(10) }
}

/// Writes a line in one piece, so that the ranks' lines do not mix.
pub fn say(line: impl std::fmt::Display) {
    eprint!("{}", format_args!("{line}\n").to_string().as_str());
}

/// What the test passed to [`Job::with`].
pub fn argument<T: FromStr>() -> T {
    std::env::var(ARGUMENT).ok().and_then(|text| text.parse().ok()).expect("the job has a fitting argument")
}

/// This process's rank, before it has a context.
pub fn own_rank() -> usize {
    allhands::Identity::from_env().unwrap().rank
}

pub fn die() -> ! {
    // SAFETY: the call takes no pointers.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!("SIGKILL cannot be caught")
}

#[derive(Clone, Debug)]
pub struct Job {
    test: String,
    ranks: usize,
    nodes: Option<Placement>,
    variables: Vec<(String, String)>,
    wrapper: Vec<String>,
    grace: Duration,
}

impl Job {
    /// `4` ranks on one node, `3+1` on two, or `0,1,0,1`.
    pub fn on(&self, layout: &str) -> Self {
        let (ranks, nodes) = match layout.parse().unwrap() {
            Placement::Blocks(ranks) => (ranks as usize, None),
            Placement::Counts(counts) => (counts.iter().sum::<u32>() as usize, Some(Placement::Counts(counts))),
            Placement::Nodes(nodes) => (nodes.len(), Some(Placement::Nodes(nodes))),
        };
        Self { ranks, nodes, ..self.clone() }
    }

    pub fn env(&self, name: &str, value: impl ToString) -> Self {
        let mut job = self.clone();
        job.variables.push((name.to_owned(), value.to_string()));
        job
    }

    pub fn with(&self, argument: impl ToString) -> Self {
        self.env(ARGUMENT, argument)
    }

    /// Starts each rank through this command.
    pub fn under(&self, wrapper: &[&str]) -> Self {
        Self { wrapper: wrapper.iter().map(|word| word.to_string()).collect(), ..self.clone() }
    }

    /// Lets the others go on when a rank fails.
    pub fn tolerant(&self) -> Self {
        Self { grace: Duration::MAX, ..self.clone() }
    }

    /// One process of the job, which nothing has told its rank.
    pub fn command(&self) -> Command {
        let binary = std::env::current_exe().unwrap().to_str().unwrap().to_owned();
        let mut words = self.wrapper.iter().chain([&binary]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(["--exact", &self.test, "--include-ignored", "--nocapture"])
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command.env(IS_RANK, "1").env("UCC_CONFIG_FILE", "").env("UCC_LOG_FILE", "stderr");
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn start(&self) -> Running {
        let (reader, writer) = std::io::pipe().unwrap();
        let launcher = Launcher::new(self.ranks).grace(self.grace).time_limit(TIME_LIMIT);
        let ranks = self.nodes.iter().cloned().fold(launcher, Launcher::nodes).start(|_| {
            let mut command = self.command();
            command.stderr(writer.try_clone().unwrap());
            command
        });
        Running { job: self.clone(), ranks: ranks.unwrap(), stderr: reader }
    }

    pub fn run(&self) -> Report {
        self.start().finish()
    }

    /// Asserts that all ranks get to the end, and gives what they wrote.
    #[track_caller]
    pub fn pass(&self) -> String {
        self.run().expect_done(self.ranks)
    }

    #[track_caller]
    pub fn pass_on(&self, layouts: &[&str]) {
        for layout in layouts {
            self.on(layout).pass();
        }
    }
}

pub struct Running {
    job: Job,
    pub ranks: Ranks,
    pub stderr: PipeReader,
}

impl Running {
    /// The next line that any rank writes.
    pub fn line(&mut self) -> String {
        let next = || {
            let mut byte = [0];
            self.stderr.read_exact(&mut byte).ok().filter(|()| byte != *b"\n").map(|()| char::from(byte[0]))
        };
        std::iter::from_fn(next).collect()
    }

    /// The pipe ends only when no process of the job is left, so this also checks that.
    pub fn finish(self) -> Report {
        let Self { job, mut ranks, mut stderr } = self;
        let reader = std::thread::spawn(move || std::io::read_to_string(&mut stderr).unwrap());
        let outcome = ranks.wait().unwrap();
        let report = Report { job, outcome, text: reader.join().unwrap() };
        assert!(!report.outcome.timed_out, "the job hung: {report}");
        report
    }
}

pub struct Report {
    job: Job,
    pub outcome: Outcome,
    pub text: String,
}

impl Report {
    /// Asserts that this many ranks got to the end, and that none panicked.
    #[track_caller]
    pub fn expect_done(self, ranks: usize) -> String {
        assert!(self.text.matches(DONE).count() == ranks && !self.text.contains("panicked"), "{self}");
        self.text
    }

    /// Asserts that this many ranks ended with an error that has these words, or one of several joined by `|`.
    #[track_caller]
    pub fn expect_errors(&self, ranks: usize, words: &str) {
        assert!(!words.split('|').any(str::is_empty), "empty words would match any error");
        let matches = |line: &str| words.split('|').any(|words| line.contains(words));
        let found = self.text.lines().filter(|line| line.starts_with("error: ") && matches(line));
        assert_eq!(found.count(), ranks, "errors with '{words}' in {self}");
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}\n{:?}\n{}", self.job, self.outcome, self.text)
    }
}

/// What a process holds that could leak.
#[derive(Debug)]
pub struct Usage {
    pub private_kib: usize,
    pub shared_kib: usize,
    pub descriptors: usize,
    pub mappings: usize,
}

impl Usage {
    pub fn now() -> Self {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let field = |name| status.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap().parse().unwrap();
        Self {
            private_kib: field("RssAnon:"),
            shared_kib: field("RssShmem:"),
            descriptors: std::fs::read_dir("/proc/self/fd").unwrap().count(),
            mappings: std::fs::read_to_string("/proc/self/maps").unwrap().lines().count(),
        }
    }

    /// The slack is for the control plane's probes, which a slow moment may start.
    #[track_caller]
    pub fn assert_flat(&self) {
        let now = Self::now();
        let memory_is_flat = now.private_kib < self.private_kib + 1024 && now.shared_kib < self.shared_kib + 4096;
        assert!(
            memory_is_flat && now.descriptors <= self.descriptors + 8 && now.mappings <= self.mappings + 16,
            "{self:?} -> {now:?}"
        );
    }
}
