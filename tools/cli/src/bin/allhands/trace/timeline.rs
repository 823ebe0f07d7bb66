//! The timeline, in the JSON trace-event format that Perfetto opens. Each rank is a process, with a track for its
//! calls and one for each stage, on which the slices are fragments.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::job::Job;
use super::record::{Nanos, Post, Record, Stage};

/// `None` for the calls' track, otherwise a stage's number and label.
type Track<'a> = Option<(usize, &'a str)>;

struct Slice<'a> {
    start: Nanos,
    end: Nanos,
    post: &'a Post,
    stage: Option<&'a Stage>,
}

pub fn write(job: &Job, mut out: impl Write) -> io::Result<()> {
    let origin = job.records.iter().map(|record| record.header.started).min().unwrap_or(0);
    let last_time = |record: &Record| {
        let post = record.posts.last()?;
        Some(record.header.started + post.end.map_or(post.start, |end| end.time))
    };
    let horizon = job.records.iter().filter_map(last_time).max().unwrap_or(origin);
    let mut separator = "";
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    for record in &job.records {
        let mut emit = |event: Value| write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","));
        write_rank(record, record.header.started - origin, horizon - record.header.started, &mut emit)?;
    }
    writeln!(out, "\n]}}")?;
    out.flush()
}

/// Calls that never ended are drawn up to `horizon`.
fn write_rank(
    record: &Record,
    shift: Nanos,
    horizon: Nanos,
    emit: &mut dyn FnMut(Value) -> io::Result<()>,
) -> io::Result<()> {
    // Perfetto takes process 0 for the kernel's idle task.
    let header = &record.header;
    let pid = record.header.rank + 1;
    let mut tid = 0;
    let name = format!("rank {} on {}", header.rank, header.host);
    emit(json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } }))?;
    for (track, slices) in tracks(record, horizon) {
        let name = track.map_or("calls".to_owned(), |(number, label)| format!("stage {number}: {label}"));
        for lane in lanes(slices) {
            tid += 1;
            emit(json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": { "name": name } }))?;
            for Slice { start, end, post, stage } in lane {
                let name = stage.map_or(post.collective.to_string(), |stage| format!("fragment {}", stage.fragment));
                let call = format!("{:x}", post.name);
                let status = post.end.map(|end| end.status);
                let args = json!({ "call": call, "bytes": post.bytes, "algorithm": post.algorithm, "status": status });
                let ts = (start + shift) as f64 / 1e3;
                let dur = (end - start).max(0) as f64 / 1e3;
                emit(json!({ "ph": "X", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args }))?;
            }
        }
    }
    Ok(())
}

fn tracks(record: &Record, horizon: Nanos) -> BTreeMap<Track<'_>, Vec<Slice<'_>>> {
    let mut tracks = BTreeMap::<Track, Vec<Slice>>::new();
    for post in &record.posts {
        let end = post.end.map_or(horizon, |end| end.time);
        tracks.entry(None).or_default().push(Slice { start: post.start, end, post, stage: None });
        for stage in &post.stages {
            let slice = Slice { start: stage.start, end: stage.end, post, stage: Some(stage) };
            tracks.entry(Some((stage.number, &stage.label))).or_default().push(slice);
        }
    }
    tracks
}

/// Slices of one thread may not overlap, so a track takes as many threads as it has slices at once.
fn lanes(mut slices: Vec<Slice>) -> Vec<Vec<Slice>> {
    slices.sort_by_key(|slice| slice.start);
    let mut lanes = Vec::<Vec<Slice>>::new();
    for slice in slices {
        match lanes.iter_mut().find(|lane| lane.last().is_some_and(|last| last.end < slice.start)) {
            Some(lane) => lane.push(slice),
            None => lanes.push(vec![slice]),
        }
    }
    lanes
}
