//! Finds the ranks that made others wait, and follows each delay back to its first cause.
//!
//! In a call, a rank waits for the last rank that arrived before it left. That rank may be late only because it had
//! itself waited, in an earlier call of any team. So the two are compared since they last left a call together:
//! whatever the late rank has waited more than the other is passed on to the causes of those waits, and only the rest
//! is its own doing. Delays are worked out in the order of time, so the causes of earlier ones are known.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::job::{Call, Job, Part};
use super::record::Nanos;

/// With aligned clocks, a rank may still seem to leave a call this long before the arrival that it waited for.
const CLOCK_ERROR: Nanos = 200_000;
/// Timings are noisy, so a rank whose own waits explain this much of its lateness is not blamed for the rest.
const ENOUGH_EXPLAINED: f64 = 0.9;
/// The most causes that are kept for one delay.
const MOST_CAUSES: usize = 16;

/// What one rank is to blame for. Times are in nanoseconds.
#[derive(Default)]
pub struct Blame {
    /// The calls in which others waited for it through its own doing.
    pub calls: usize,
    /// How long others waited because of it, in those calls and in the later ones that they held up.
    pub caused: f64,
    /// The part of `caused` that other ranks passed on.
    pub indirect: f64,
    /// Those ranks.
    pub through: BTreeSet<usize>,
}

/// How one rank spent one call.
#[derive(Clone, Copy)]
struct Wait {
    /// The call's index.
    call: usize,
    rank: usize,
    start: Nanos,
    end: Nanos,
    /// The last rank that arrived before this one left, which may be itself.
    awaited: usize,
    /// When that was.
    until: Nanos,
}

/// Each rank's share of a delay.
type Causes = BTreeMap<usize, f64>;

struct Analysis {
    /// Each rank's waits, in the order of their ends.
    histories: HashMap<usize, Vec<Wait>>,
    /// By call and rank.
    awaited: HashMap<(usize, usize), usize>,
    /// By call and late rank: the longest wait, until its causes are known.
    unexplained: HashMap<(usize, usize), Wait>,
    /// By call and late rank. The shares add up to one.
    causes: HashMap<(usize, usize), Causes>,
}

/// The blame of each rank that has any.
pub fn blame(job: &Job, calls: &[Call]) -> BTreeMap<usize, Blame> {
    let clock_error = if job.hosts() > 1 { CLOCK_ERROR } else { 0 };
    let complete = calls.iter().enumerate().filter(|(_, call)| call.parts.len() == call.team().members.len());
    let waits: Vec<_> = complete.flat_map(|(index, call)| waits_in(call, index, clock_error)).collect();

    let delays = longest_waits(&waits);
    let mut analysis = Analysis::new(&waits, &delays);
    let mut blames = BTreeMap::<usize, Blame>::new();
    for wait in &delays {
        for (rank, share) in analysis.causes(wait) {
            let blame = blames.entry(rank).or_default();
            let time = share * wait.length() as f64;
            blame.caused += time;
            if rank == wait.awaited {
                blame.calls += 1;
            } else {
                blame.indirect += time;
                blame.through.insert(wait.awaited);
            }
        }
    }
    blames
}

fn waits_in(call: &Call, index: usize, clock_error: Nanos) -> Vec<Wait> {
    let mut arrivals = call.parts.clone();
    arrivals.sort_by_key(|part| part.start());
    let wait = |part: &Part| {
        let end = part.stop().unwrap_or(Nanos::MAX).max(part.start());
        // A rank that left early, such as a broadcast's root, did not wait for those that came after.
        let horizon = if call.waits_for_all() { Nanos::MAX } else { end.saturating_add(clock_error) };
        let last = arrivals[arrivals.partition_point(|other| other.start() <= horizon) - 1];
        Wait {
            call: index,
            rank: part.rank(),
            start: part.start(),
            end,
            awaited: last.rank(),
            until: last.start().min(end),
        }
    };
    call.parts.iter().map(wait).collect()
}

/// For each late arrival at a call, the longest wait for it, in the order of time.
fn longest_waits(waits: &[Wait]) -> Vec<Wait> {
    let mut longest: Vec<_> = waits.iter().copied().filter(|wait| wait.length() > 0).collect();
    longest.sort_by_key(|wait| (wait.call, wait.awaited, -wait.length()));
    longest.dedup_by_key(|wait| (wait.call, wait.awaited));
    longest.sort_by_key(|wait| wait.until);
    longest
}

impl Wait {
    fn length(&self) -> Nanos {
        self.until - self.start
    }
}

impl Analysis {
    fn new(waits: &[Wait], delays: &[Wait]) -> Self {
        let mut histories = HashMap::<usize, Vec<Wait>>::new();
        for wait in waits {
            histories.entry(wait.rank).or_default().push(*wait);
        }
        for history in histories.values_mut() {
            history.sort_by_key(|wait| (wait.end, wait.start));
        }
        let awaited = waits.iter().map(|wait| ((wait.call, wait.rank), wait.awaited)).collect();
        let unexplained = delays.iter().map(|wait| ((wait.call, wait.awaited), *wait)).collect();
        Self { histories, awaited, unexplained, causes: HashMap::new() }
    }

    /// The causes of the late arrival that `wait` was for. Clocks that disagree can put it before a delay that it
    /// follows from, and that one is then explained first.
    fn causes(&mut self, wait: &Wait) -> Causes {
        let arrival = (wait.call, wait.awaited);
        if let Some(longest) = self.unexplained.remove(&arrival) {
            let causes = self.explain(&longest);
            self.causes.insert(arrival, causes);
        }
        self.causes.get(&arrival).cloned().unwrap_or_else(|| Causes::from([(wait.awaited, 1.0)]))
    }

    /// Shares `wait` out between the rank that it was for, and the causes of that rank's own waits.
    fn explain(&mut self, wait: &Wait) -> Causes {
        let late_ranks_waits = self.since_in_step(wait.awaited, wait.rank, wait.until, wait.call);
        let waiters_waits = self.since_in_step(wait.rank, wait.awaited, wait.start, wait.call);
        let total = |waits: &[Wait]| waits.iter().map(Wait::length).sum::<Nanos>() as f64;
        let waited = total(&late_ranks_waits);
        let explained = ((waited - total(&waiters_waits)) / wait.length() as f64).max(0.0);
        let inherited = if explained >= ENOUGH_EXPLAINED { 1.0 } else { explained };

        let mut causes = Causes::from([(wait.awaited, 1.0 - inherited)]);
        for earlier in &late_ranks_waits {
            let weight = inherited * earlier.length() as f64 / waited;
            for (rank, share) in self.causes(earlier) {
                *causes.entry(rank).or_default() += weight * share;
            }
        }
        largest(causes)
    }

    /// The waits of `rank` that ended by `time`, when it came to `call`, back to the last call that it left together
    /// with `other`. Where it was in several calls at once, the time counts once.
    fn since_in_step(&self, rank: usize, other: usize, time: Nanos, call: usize) -> Vec<Wait> {
        let history = &self.histories[&rank];
        let ended = &history[..history.partition_point(|wait| wait.end <= time)];
        let mut waits = Vec::new();
        let mut counted_from = time;
        for wait in ended.iter().rev().filter(|wait| wait.call != call) {
            if self.awaited.get(&(wait.call, other)) == Some(&wait.awaited) {
                break;
            }
            let uncounted = Wait { until: wait.until.min(counted_from), ..*wait };
            if uncounted.length() > 0 {
                counted_from = uncounted.start;
                waits.push(uncounted);
            }
        }
        waits
    }
}

/// Keeps the largest shares, and scales them to add up to one.
fn largest(causes: Causes) -> Causes {
    let mut shares: Vec<_> = causes.into_iter().filter(|(_, share)| *share > 0.0).collect();
    shares.sort_by(|left, right| right.1.total_cmp(&left.1));
    shares.truncate(MOST_CAUSES);
    let sum: f64 = shares.iter().map(|(_, share)| share).sum();
    shares.into_iter().map(|(rank, share)| (rank, share / sum)).collect()
}
