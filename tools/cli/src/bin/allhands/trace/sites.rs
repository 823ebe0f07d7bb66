//! The time that went to each place in the program that makes calls.

use std::collections::BTreeMap;

use serde::Serialize;

use super::job::Job;
use super::record::{Nanos, Record};

/// `--json` prints this as it is, so its fields' names must stay.
#[derive(Serialize)]
pub struct Site<'a> {
    pub site: &'a str,
    /// On the rank that made the most.
    pub calls: usize,
    /// The mean over all ranks of the time for which any of its calls was running.
    pub total_us: f64,
    /// The part of the run time that this is.
    pub share: f64,
}

/// The mean over the ranks of the time from the context's start to its end, or to its last record.
pub fn run_micros(job: &Job) -> f64 {
    let last = |record: &Record| record.posts.iter().map(|post| post.end.map_or(post.start, |end| end.time)).max();
    let sum: Nanos = job.records.iter().filter_map(|record| record.closed.or_else(|| last(record))).sum();
    sum as f64 / 1e3 / job.records.len() as f64
}

/// The most time first.
pub fn of(job: &Job) -> Vec<Site<'_>> {
    let mut sites = BTreeMap::new();
    for record in &job.records {
        for (site, usage) in usage_by_site(record) {
            let all = sites.entry(site).or_insert(Site { site, calls: 0, total_us: 0.0, share: 0.0 });
            all.calls = all.calls.max(usage.calls);
            all.total_us += usage.time as f64 / 1e3 / job.records.len() as f64;
        }
    }
    let run = run_micros(job).max(f64::MIN_POSITIVE);
    let mut sites: Vec<_> = sites.into_values().map(|site| Site { share: site.total_us / run, ..site }).collect();
    sites.sort_by(|left, right| right.total_us.total_cmp(&left.total_us));
    sites
}

#[derive(Default)]
struct Usage {
    calls: usize,
    time: Nanos,
    /// Calls may overlap, and no moment counts twice.
    counted_until: Nanos,
}

fn usage_by_site(record: &Record) -> BTreeMap<&str, Usage> {
    let mut sites = BTreeMap::<&str, Usage>::new();
    for post in &record.posts {
        let (Some(site), Some(end)) = (&post.site, post.end) else { continue };
        let usage = sites.entry(site).or_default();
        usage.calls += 1;
        usage.time += (end.time - post.start.max(usage.counted_until)).max(0);
        usage.counted_until = usage.counted_until.max(end.time);
    }
    sites
}
