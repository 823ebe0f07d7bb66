//! What a job's trace comes to: where its time in collectives went, who kept the others waiting, and what never
//! finished. `--json` prints these types as they are, so their fields' names must stay.

use std::collections::{BTreeMap, BTreeSet};

use allhands_core::Collective;
use serde::Serialize;

use super::delays;
use super::job::{Call, Job, Part};
use super::record::{Nanos, Stamp};
use super::sites::{self, Site};
use super::unfinished::WaitsFor;

/// Goes up when a field changes its meaning or goes away.
const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Summary<'a> {
    pub version: u32,
    pub job: &'a str,
    pub size: usize,
    pub hosts: usize,
    pub calls: usize,
    /// The library that wrote the first file.
    pub build: Option<&'a Stamp>,
    pub notes: &'a [String],
    /// Those that have a file, by rising rank.
    pub ranks: Vec<Process<'a>>,
    /// In the order of their first calls.
    pub teams: Vec<TeamSummary<'a>>,
    /// See [`sites::run_micros`].
    pub run_us: f64,
    /// The most time first.
    pub sites: Vec<Site<'a>>,
    /// The worst first.
    pub late: Vec<LateRank<'a>>,
    /// The earliest first.
    pub unfinished: Vec<Unfinished>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Process<'a> {
    pub rank: usize,
    pub host: &'a str,
    pub pid: Option<u32>,
}

#[derive(Serialize)]
pub struct TeamSummary<'a> {
    pub name: Option<&'a str>,
    pub members: &'a [usize],
    /// The most time first.
    pub collectives: Vec<SizeClass<'a>>,
}

/// A team's calls of one collective and size. Times are means over ranks, summed over calls.
#[derive(Default, Serialize)]
pub struct SizeClass<'a> {
    pub collective: &'static str,
    pub up_to_bytes: usize,
    pub calls: usize,
    pub total_us: f64,
    /// The longest call on any rank.
    pub max_us: f64,
    /// The part of `total_us` that passed before the last rank arrived.
    pub waiting_us: f64,
    pub algorithms: BTreeSet<&'a str>,
}

/// See [`delays::Blame`].
#[derive(Serialize)]
pub struct LateRank<'a> {
    #[serde(flatten)]
    pub process: Process<'a>,
    pub calls: usize,
    pub caused_us: f64,
    pub indirect_us: f64,
    pub through: Vec<usize>,
}

#[derive(Serialize)]
pub struct Unfinished {
    /// An index into [`Summary::teams`].
    pub team: usize,
    pub collective: &'static str,
    pub bytes: usize,
    /// Since the first rank began to record.
    pub start_us: f64,
    pub absent: Vec<usize>,
    pub failed: Vec<usize>,
    pub running: Vec<usize>,
    /// The ranks at the ends of the chains of waits that begin with `absent`.
    pub held_up_by: Vec<usize>,
    pub deadlock: bool,
}

impl<'a> Summary<'a> {
    pub fn of(job: &'a Job) -> Self {
        let header = &job.records[0].header;
        let calls = job.calls();
        let by_team = by_team(&calls);
        let ranks = job.records.iter().map(|record| &record.header);
        let mut summary = Self {
            version: JSON_VERSION,
            job: &header.job,
            size: header.ranks,
            hosts: job.hosts(),
            calls: calls.len(),
            build: header.stamp.as_ref(),
            notes: &job.notes,
            ranks: ranks.map(|header| Process { rank: header.rank, host: &header.host, pid: header.pid }).collect(),
            teams: by_team.iter().map(|calls| team_summary(calls)).collect(),
            run_us: sites::run_micros(job),
            sites: sites::of(job),
            late: Vec::new(),
            unfinished: unfinished(&by_team, header.started),
        };
        summary.late = summary.late_ranks(delays::blame(job, &calls));
        summary
    }

    /// `None` if the rank has no file.
    pub fn process(&self, rank: usize) -> Option<Process<'a>> {
        let index = self.ranks.binary_search_by_key(&rank, |process| process.rank).ok()?;
        Some(self.ranks[index])
    }

    fn late_ranks(&self, blames: BTreeMap<usize, delays::Blame>) -> Vec<LateRank<'a>> {
        let late_rank = |(rank, blame): (usize, delays::Blame)| {
            Some(LateRank {
                process: self.process(rank)?,
                calls: blame.calls,
                caused_us: blame.caused / 1e3,
                indirect_us: blame.indirect / 1e3,
                through: Vec::from_iter(blame.through),
            })
        };
        let mut late: Vec<_> = blames.into_iter().filter_map(late_rank).collect();
        late.sort_by(|left, right| right.caused_us.total_cmp(&left.caused_us));
        late
    }
}

/// Each team's calls, with the teams in the order of their first calls.
fn by_team<'a, 'b>(calls: &'b [Call<'a>]) -> Vec<Vec<&'b Call<'a>>> {
    let mut teams = BTreeMap::<u64, Vec<&Call>>::new();
    for call in calls {
        teams.entry(call.post().team).or_default().push(call);
    }
    let mut teams = Vec::from_iter(teams.into_values());
    teams.sort_by_key(|calls| calls[0].first_start());
    teams
}

fn team_summary<'a>(calls: &[&Call<'a>]) -> TeamSummary<'a> {
    let mut classes = BTreeMap::<(Collective, usize), SizeClass>::new();
    for call in calls.iter().filter(|call| call.parts.iter().any(|part| part.end().is_some())) {
        let post = call.post();
        let up_to_bytes =
            if post.bytes == 0 { 0 } else { post.bytes.checked_next_power_of_two().unwrap_or(usize::MAX) };
        let empty = SizeClass { collective: post.collective.name(), up_to_bytes, ..SizeClass::default() };
        classes.entry((post.collective, up_to_bytes)).or_insert(empty).add(call);
    }
    let mut collectives = Vec::from_iter(classes.into_values());
    collectives.sort_by(|left, right| right.total_us.total_cmp(&left.total_us));
    // A rank need not name a team that the others do.
    let name = calls[0].parts.iter().find_map(|part| part.team().name.as_deref());
    TeamSummary { name, members: &calls[0].team().members, collectives }
}

impl<'a> SizeClass<'a> {
    /// Counts the ranks on which the call succeeded.
    fn add(&mut self, call: &Call<'a>) {
        let last_start = call.parts.iter().map(|part| part.start()).max().unwrap_or(0);
        let spans: Vec<_> = call.parts.iter().filter_map(|part| Some(part.start()..part.end()?)).collect();
        for span in &spans {
            let time = micros(span.end - span.start);
            self.total_us += time / spans.len() as f64;
            self.waiting_us += micros(last_start.min(span.end) - span.start) / spans.len() as f64;
            self.max_us = self.max_us.max(time);
        }
        self.calls += 1;
        self.algorithms.insert(&call.post().algorithm);
    }
}

fn unfinished(by_team: &[Vec<&Call>], origin: Nanos) -> Vec<Unfinished> {
    let is_unfinished = |call: &&Call| call.parts.iter().any(|part| part.end().is_none());
    let waits_for = WaitsFor::new(&Vec::from_iter(by_team.iter().flatten().copied().filter(is_unfinished)));
    let mut all = Vec::new();
    for (team, calls) in by_team.iter().enumerate() {
        for call in calls.iter().copied().filter(is_unfinished) {
            let ranks = |is: fn(&&Part) -> bool| call.parts.iter().filter(is).map(|part| part.rank()).collect();
            let absent = call.absent();
            let held_up_by = waits_for.first_causes(&absent);
            all.push(Unfinished {
                team,
                collective: call.post().collective.name(),
                bytes: call.post().bytes,
                start_us: micros(call.first_start() - origin),
                failed: ranks(|part| part.stop().is_some() && part.end().is_none()),
                running: ranks(|part| part.stop().is_none()),
                deadlock: !absent.is_empty() && held_up_by.is_empty(),
                absent,
                held_up_by,
            });
        }
    }
    all.sort_by(|left, right| left.start_us.total_cmp(&right.start_us));
    all
}

fn micros(nanos: Nanos) -> f64 {
    nanos as f64 / 1e3
}
