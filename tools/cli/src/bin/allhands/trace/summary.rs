//! Where a job's time in collectives went, who kept the others waiting, and what never finished.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use allhands_cli::words::{counted, short_size};
use allhands_core::Collective;

use super::job::{Job, Part};
use super::record::Nanos;

/// The most rows in the lists of late ranks and of unfinished calls.
const ROWS: usize = 8;

/// The calls of one collective and size class. Times are summed over calls, and are means over ranks.
#[derive(Default)]
struct Class<'a> {
    calls: usize,
    time: Nanos,
    longest: Nanos,
    /// The part of `time` that passed before the last rank arrived.
    waiting: Nanos,
    algorithms: BTreeSet<&'a str>,
}

#[derive(Default)]
struct Latecomer<'a> {
    host: &'a str,
    calls: usize,
    /// How long the others waited for it alone.
    delay: Nanos,
}

pub fn text(job: &Job) -> String {
    let (header, calls) = (&job.records[0].header, job.calls());
    let hosts: BTreeSet<_> = job.records.iter().map(|record| &record.header.host).collect();
    let (ranks, hosts, count) =
        (counted(header.ranks, "rank"), counted(hosts.len(), "host"), counted(calls.len(), "call"));
    let notes: String = job.notes.iter().map(|note| format!("Note: {note}\n")).collect();
    let sections = [by_class(&calls), latecomers(&calls), unfinished(job, &calls)];
    format!("Job {}: {ranks} on {hosts}, {count}\n{notes}{}", header.job, sections.concat())
}

fn by_class(calls: &[Vec<Part>]) -> String {
    let mut classes = BTreeMap::<(Collective, usize), Class>::new();
    for call in calls {
        let last_start = call.iter().map(|part| part.start()).max().unwrap_or(0);
        let spans: Vec<_> = call.iter().filter_map(|part| Some((part.start(), part.end()?))).collect();
        let Some(longest) = spans.iter().map(|(start, end)| end - start).max() else { continue };
        let mean = |of: &dyn Fn(&(Nanos, Nanos)) -> Nanos| spans.iter().map(of).sum::<Nanos>() / spans.len() as Nanos;
        let post = call[0].post;
        let size = if post.bytes == 0 { 0 } else { post.bytes.checked_next_power_of_two().unwrap_or(usize::MAX) };
        let class = classes.entry((post.collective, size)).or_default();
        class.calls += 1;
        class.time += mean(&|(start, end)| end - start);
        class.waiting += mean(&|(start, end)| last_start.min(*end) - start);
        class.longest = class.longest.max(longest);
        class.algorithms.insert(&post.algorithm);
    }
    let mut classes = Vec::from_iter(classes);
    classes.sort_by_key(|(_, class)| Reverse(class.time));
    let mut text = class_row(
        ["Collective", "Up to", "Calls", "Total ms", "Mean us", "Max us", "Waiting", "Algorithm"].map(String::from),
    );
    for ((collective, size), Class { calls, time, longest, waiting, algorithms }) in classes {
        text += &class_row([
            collective.to_string(),
            if size == 0 { "-".to_owned() } else { short_size(size) },
            calls.to_string(),
            format!("{:.2}", time as f64 / 1e6),
            format!("{:.1}", time as f64 / 1e3 / calls as f64),
            format!("{:.1}", longest as f64 / 1e3),
            format!("{}%", 100 * waiting / time.max(1)),
            Vec::from_iter(algorithms).join(", "),
        ]);
    }
    format!("\n{text}")
}

fn class_row([collective, size, calls, total, mean, longest, waiting, algorithms]: [String; 8]) -> String {
    format!("{collective:<15} {size:>8} {calls:>8} {total:>11} {mean:>11} {longest:>11} {waiting:>8}  {algorithms}\n")
}

fn latecomers(calls: &[Vec<Part>]) -> String {
    let mut ranks = BTreeMap::<usize, Latecomer>::new();
    for call in calls.iter().filter(|call| call.len() == call[0].members().len()) {
        let mut arrivals = call.clone();
        arrivals.sort_by_key(|part| part.start());
        let [others @ .., last] = &arrivals[..] else { continue };
        let Some(previous) = others.last() else { continue };
        // A rank that nobody was waiting for, such as a broadcast's receiver, delays nobody.
        let waited_until = others.iter().map(|part| part.end().unwrap_or(Nanos::MAX)).max().unwrap_or(0);
        let rank = ranks.entry(last.rank()).or_default();
        (rank.host, rank.calls) = (&last.record.header.host, rank.calls + 1);
        rank.delay += (waited_until.min(last.start()) - previous.start()).max(0);
    }
    let mut ranks = Vec::from_iter(ranks);
    ranks.sort_by_key(|(_, rank)| Reverse(rank.delay));
    let row = |(rank, Latecomer { host, calls, delay }): &(usize, Latecomer)| {
        let (calls, millis) = (counted(*calls, "call"), *delay as f64 / 1e6);
        format!("  rank {rank} on {host}: last in {calls}, and kept the others waiting for {millis:.2} ms\n")
    };
    section("Last to arrive", &ranks, row)
}

fn unfinished(job: &Job, calls: &[Vec<Part>]) -> String {
    let mut calls: Vec<_> = calls.iter().filter(|call| call.iter().any(|part| part.end().is_none())).collect();
    calls.sort_by_key(|call| call[0].start());
    let row = |call: &&Vec<Part>| {
        let ranks = |is: fn(Part) -> bool| call.iter().filter(|part| is(**part)).map(|part| part.rank()).collect();
        let is_absent = |member: &usize| call.binary_search_by_key(member, |part| part.rank()).is_err();
        let states: [(&str, Vec<_>); 3] = [
            ("no start is recorded for", call[0].members().iter().copied().filter(is_absent).collect()),
            ("failed on", ranks(|part| part.post.end.is_some_and(|(_, status)| status != 0))),
            ("still running on", ranks(|part| part.post.end.is_none())),
        ];
        let states = states.into_iter().filter(|(_, ranks)| !ranks.is_empty());
        let states: Vec<_> = states.map(|(state, ranks)| format!("{state} {}", rank_list(ranks))).collect();
        let (post, seconds) = (call[0].post, (call[0].start() - job.records[0].header.started) as f64 / 1e9);
        let size = if post.bytes == 0 { String::new() } else { format!(" of {}", short_size(post.bytes)) };
        format!("  {}{size} at {seconds:.3} s: {}\n", post.collective, states.join("; "))
    };
    section("Not finished", &calls, row)
}

fn section<T>(title: &str, items: &[T], row: impl Fn(&T) -> String) -> String {
    let rows: String = items.iter().take(ROWS).map(row).collect();
    match items.len() {
        0 => String::new(),
        1..=ROWS => format!("\n{title}:\n{rows}"),
        all => format!("\n{title}:\n{rows}  and {} more\n", all - ROWS),
    }
}

/// Such as `ranks 0-2, 5`.
fn rank_list(mut ranks: Vec<usize>) -> String {
    ranks.sort_unstable();
    let runs = ranks.chunk_by(|left, right| right - left == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.collect::<Vec<_>>().join(", "))
}
