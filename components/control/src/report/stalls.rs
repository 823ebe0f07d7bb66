//! Words what a wait graph shows: for a stall report, for a timeout, and for `allhands status`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use allhands_schedule::Rank;

use super::errors::Wording;
use super::names;
use super::wait_graph::{Arrival, BlockedCall, Explanation, WaitGraph};
use crate::error::TeamError;
use crate::history::Record;
use crate::message::WaitStatus;
use crate::team::TeamKey;

/// A report lists at most this many first causes, and this many calls.
const MAX_LINES: usize = 16;

pub(crate) struct StallReport {
    pub text: String,
    /// Equal for two reports with the same causes.
    pub digest: u64,
    /// Whether another survey may well show other causes.
    pub is_unsettled: bool,
    /// The first causes that have not replied, and so may be waiting themselves.
    pub silent_causes: Vec<Rank>,
}

/// The report on all calls that have been blocked for at least `shortest`, if there are any.
pub(crate) fn stall(graph: &WaitGraph, shortest: Duration) -> Option<StallReport> {
    let (headline, explanation) = explain_stall(graph, shortest)?;
    let mut hasher = DefaultHasher::new();
    for (rank, _) in &explanation.first_causes {
        (rank, activity(graph, *rank)).hash(&mut hasher);
    }
    let is_unexplained = explanation.first_causes.is_empty() && explanation.cycle.is_empty();
    let mut calls: Vec<_> = match is_unexplained {
        true => explanation.calls.iter().map(|index| &graph.calls[*index]).collect(),
        false => explanation.cycle.iter().map(|(index, _)| &graph.calls[*index]).collect(),
    };
    calls.sort_by_key(|call| (call.team.key, call.call.id));
    for call in calls {
        (call.team.key, call.call.id).hash(&mut hasher);
    }
    let text = format!("{headline}{}\n  the calls go on waiting", details(graph, &explanation));
    let is_unsettled = graph.is_unsettled(&explanation);
    let silent_causes = explanation.first_causes.iter().map(|(rank, _)| *rank).filter(|rank| graph.is_silent(*rank));
    Some(StallReport { text, digest: hasher.finish(), is_unsettled, silent_causes: silent_causes.collect() })
}

/// The error of each team on which a call has timed out.
pub(crate) fn timeouts(graph: &WaitGraph) -> impl Iterator<Item = (TeamKey, TeamError)> {
    graph.calls.iter().enumerate().filter_map(|(index, call)| {
        let limit = call.expired?;
        let explanation = graph.explain(vec![index]);
        let first_blocker = call.blockers.keys().next().copied();
        let summary = match first_blocker.filter(|_| !explanation.cycle.is_empty()) {
            Some(rank) => format!("{} has not arrived, because of a deadlock", names::rank_in_full(graph.config, rank)),
            None => first_causes(graph, &explanation),
        };
        let late = explanation.first_causes.iter().map(|(rank, _)| *rank).find(|rank| call.team.members.contains(rank));
        let text = summary + &details(graph, &explanation);
        let error = Wording::new(graph.config, call.team).timeout(call.call, limit, late.or(first_blocker), &text);
        Some((call.team.key, error))
    })
}

/// Who holds the job up, followed by a line for each rank.
pub(crate) fn status(graph: &WaitGraph) -> String {
    let mut text = match explain_stall(graph, Duration::ZERO) {
        Some((headline, explanation)) => headline + &details(graph, &explanation),
        None if graph.silent_ranks().is_empty() => "no call is blocked".to_owned(),
        None => format!("no answer from {}; no call of the others is blocked", names::ranks(graph.silent_ranks())),
    };
    text += "\n";
    for rank in 0..graph.config.processes.len() as Rank {
        text += &format!("\n{} {}", names::rank_in_full(graph.config, rank), activity(graph, rank));
    }
    text
}

fn explain_stall(graph: &WaitGraph, shortest: Duration) -> Option<(String, Explanation)> {
    let roots: Vec<_> = (0..graph.calls.len()).filter(|index| graph.calls[*index].longest_wait >= shortest).collect();
    let seconds = roots.iter().map(|index| graph.calls[*index].longest_wait).max()?.as_secs_f64();
    let explanation = graph.explain(roots);
    let headline = match &explanation.cycle[..] {
        [] => format!("stall for {seconds:.0} s: {}", first_causes(graph, &explanation)),
        [(_, rank)] => {
            let name = names::rank_in_full(graph.config, *rank);
            format!("deadlock for {seconds:.0} s: {name} waits, and no other rank can end that")
        }
        cycle => {
            let listed = cycle.iter().take(MAX_LINES).map(|(_, rank)| names::rank_in_full(graph.config, *rank));
            format!("deadlock for {seconds:.0} s: {} wait for each other", listed.collect::<Vec<_>>().join(" and "))
        }
    };
    Some((headline, explanation))
}

fn first_causes(graph: &WaitGraph, explanation: &Explanation) -> String {
    let Some((rank, arrival)) = explanation.first_causes.first() else {
        let has_own_counts =
            explanation.calls.iter().any(|index| graph.calls[*index].call.description.has_own_counts());
        let other_cause = if has_own_counts { "the ranks' counts or neighbours do not match, or " } else { "" };
        return format!("no rank is missing, so {other_cause}a link or a GPU is slow");
    };
    let name = names::rank_in_full(graph.config, *rank);
    match (explanation.first_causes.len() - 1, arrival) {
        (0, _) if !graph.snapshot.ranks.contains_key(rank) => format!("{name} {}", activity(graph, *rank)),
        (0, Arrival::Arrived) => format!("{name} has arrived, but does not make progress"),
        (0, Arrival::Absent | Arrival::Unknown) => format!("{name} has not arrived"),
        (0, Arrival::HasNotSent) => format!("{name} has not sent"),
        (0, Arrival::HasNotReceived) => format!("{name} has not received"),
        (others, _) if explanation.first_causes.iter().all(|(_, each)| *each == Arrival::HasNotSent) => {
            format!("{name} and {others} more have not sent")
        }
        (others, _) => format!("{name} and {others} more have not arrived or do not make progress"),
    }
}

/// A line for each first cause and for each call, each after a line break.
fn details(graph: &WaitGraph, explanation: &Explanation) -> String {
    let mut text = String::new();
    for (rank, _) in explanation.first_causes.iter().take(MAX_LINES) {
        text += &format!("\n  {} {}", names::rank_in_full(graph.config, *rank), activity(graph, *rank));
    }
    for index in explanation.calls.iter().take(MAX_LINES) {
        text += &format!("\n  {}", who_waits_for_whom(graph, &graph.calls[*index]));
    }
    if explanation.calls.len() > MAX_LINES {
        text += &format!("\n  {} more calls are blocked", explanation.calls.len() - MAX_LINES);
    }
    text
}

fn who_waits_for_whom(graph: &WaitGraph, call: &BlockedCall) -> String {
    let waiters = names::ranks(call.waiters.iter().copied());
    let verb = if call.waiters.len() == 1 { "waits" } else { "wait" };
    let blockers = match call.blockers.is_empty() {
        true => String::new(),
        false => format!(" for {}", names::ranks(call.blockers.keys().copied())),
    };
    let site =
        call.waiters.iter().find_map(|rank| graph.snapshot.ranks.get(rank)?.site_of(call.team.key, call.call.id));
    format!("{waiters} {verb}{blockers} in {} on {}{}", call.call, names::team(call.team), names::origin(site))
}

/// What a rank is in, or last did.
fn activity(graph: &WaitGraph, rank: Rank) -> String {
    let Some(status) = graph.snapshot.ranks.get(&rank) else {
        return match (graph.dead.contains(&rank), graph.left.contains(&rank)) {
            (true, _) => "has died".to_owned(),
            (false, true) => "has exited or destroyed its context".to_owned(),
            (false, false) => "does not answer".to_owned(),
        };
    };
    let in_full = |key, call: Record| {
        let team = graph.snapshot.teams.get(&key).map_or(String::new(), |team| format!(" on {}", names::team(team)));
        format!("{call}{team}{}", names::origin(status.site_of(key, call.id)))
    };
    let describe = |wait: &WaitStatus| match wait.is_polled() {
        true => format!("has waited for {:.0} s in {}", wait.blocked_for.as_secs_f64(), in_full(wait.team, wait.call)),
        false => format!("has posted {}, and does not test it", in_full(wait.team, wait.call)),
    };
    let waits = if status.is_busy { &[] } else { &status.waits[..] };
    match (waits, status.positions.first()) {
        ([], None) => "has made no call".to_owned(),
        ([], Some(position)) => format!("last did {}", in_full(position.team, position.last)),
        (waits, _) => waits.iter().map(describe).collect::<Vec<_>>().join("; "),
    }
}
