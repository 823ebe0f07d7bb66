//! The tests, and what they share.

mod damaged_messages;
mod deaths;
mod healthy;
mod hot_spots;
mod mismatches;
mod outages;
mod point_to_point;
mod random_faults;
mod stalls;
mod start;

use std::fmt::Debug;
use std::time::Duration;

use allhands_control::{ErrorKind, TeamError, TeamKey, Time};
use allhands_schedule::Rank;

use crate::algorithms::Algorithm;
use crate::application::{Call, Step};
use crate::cost::{Cost, assert_logarithmic};
use crate::job::{Job, Setup};
use crate::reactor::Transport;

/// The first call of [`allreduce`], as texts show it.
const FIRST_ALLREDUCE: &str = "call 1 (allreduce of 100 int32, op sum)";

fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

/// The seeds of a test that takes this many by default.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("SIMULATION_SEEDS").map_or(default, |count| count.parse().expect("SIMULATION_SEEDS is a count"))
}

fn setup(size: Rank, seed: u64) -> Setup {
    Setup {
        size,
        seed,
        ranks_per_host: (size / 4).clamp(1, 8),
        transport: if seed.is_multiple_of(2) { Transport::Ucx } else { Transport::Tcp },
        longest_latency: seconds(0.002),
        link_timeout: seconds(30.0),
        stall_report: None,
    }
}

/// Runs a scenario on small jobs with both transports.
fn on_small_jobs(mut scenario: impl FnMut(Setup)) {
    for seed in seeds(4) {
        for size in [8, 27, 64] {
            run(setup(size, seed), &mut scenario);
        }
    }
}

/// The same, and then on ever larger jobs. The busiest rank's cost may grow only with the logarithm of their size.
fn at_every_size(scenario: impl Fn(Setup) -> Job) {
    on_small_jobs(|setup| drop(scenario(setup)));
    // A waiting rank costs the simulation 20 events a second, so these get a short link timeout.
    let large_setup = |size| Setup { link_timeout: seconds(2.0), ..setup(size, 2) };
    let costs = [64, 512, 4096].map(|size| Cost::of(&run(large_setup(size), &scenario)));
    println!("{}: {costs:?}", std::thread::current().name().unwrap_or_default());
    assert_logarithmic(&costs);
}

fn run<S: Copy + Debug, T>(setup: S, scenario: impl FnOnce(S) -> T) -> T {
    struct PrintOnPanic<S: Debug>(S);
    impl<S: Debug> Drop for PrintOnPanic<S> {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("in {:?}", self.0);
            }
        }
    }
    let _guard = PrintOnPanic(setup);
    scenario(setup)
}

/// The job's seed chooses the algorithm.
fn allreduce(setup: Setup, team: TeamKey) -> Call {
    Call::new(team, if setup.seed % 4 < 2 { Algorithm::RecursiveDoubling } else { Algorithm::Tree })
}

fn compute(duration: f64) -> Step {
    Step::Compute(seconds(duration))
}

impl Job {
    fn any_rank(&mut self) -> Rank {
        self.random.u32(self.ranks())
    }

    fn all_but(&self, excluded: &[Rank]) -> Vec<Rank> {
        self.ranks().filter(|rank| !excluded.contains(rank)).collect()
    }

    fn call_on(&mut self, ranks: &[Rank], call: Call) {
        for rank in ranks {
            self.run_on(*rank, vec![Step::Call(call)]);
        }
    }

    /// How texts name a rank at fault.
    fn name(&self, rank: Rank) -> String {
        let process = self.setup.process(rank);
        format!("rank {rank} on {} (pid {})", process.host, process.pid)
    }

    #[track_caller]
    fn assert_no_failure(&self) {
        for rank in self.ranks() {
            for team in self.reactor(rank).registry.teams.values() {
                assert_eq!(team.failure, None, "on rank {rank}");
            }
        }
    }

    /// Every program has run to its end, with no error.
    #[track_caller]
    fn assert_finished(&self) {
        self.assert_no_failure();
        for rank in self.ranks() {
            assert!(self.application(rank).is_done(), "rank {rank} has not finished");
        }
    }

    #[track_caller]
    fn error(&self, rank: Rank, team: TeamKey) -> &TeamError {
        let Some((_, error)) = self.failure(rank, team) else { panic!("team {team} has not failed on rank {rank}") };
        error
    }

    /// The team has failed on all these ranks, with this error.
    #[track_caller]
    fn assert_error(&self, ranks: &[Rank], team: TeamKey, kind: ErrorKind, team_rank: Rank, message: &str) {
        let expected = TeamError { kind, team_rank: Some(team_rank as usize), message: message.to_owned() };
        assert!(!ranks.is_empty());
        for rank in ranks {
            assert_eq!(*self.error(*rank, team), expected, "on rank {rank}");
        }
    }

    fn first_failure(&self, team: TeamKey) -> Option<Time> {
        self.ranks().filter_map(|rank| Some(self.failure(rank, team)?.0)).min()
    }
}

/// How texts list the ranks of a sorted list that has few gaps.
fn listed(ranks: &[Rank]) -> String {
    let runs = ranks.chunk_by(|left, right| left + 1 == *right).map(|run| match run {
        [only] => format!("{only}"),
        [first, second] => format!("{first}, {second}"),
        _ => format!("{}-{}", run[0], run[run.len() - 1]),
    });
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, runs.collect::<Vec<_>>().join(", "))
}
