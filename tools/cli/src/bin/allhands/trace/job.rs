//! Finds one job's files, and matches up its ranks' posts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use allhands_cli::words::{rank_list, shown};
use allhands_core::Collective::{Allgather, Allreduce, Alltoall, Barrier};
use allhands_core::settings::printable;
use anyhow::{Context, Result, bail};

use super::record::{Header, Nanos, Post, Record, Team};

pub struct Job {
    /// By rising rank; never empty.
    pub records: Vec<Record>,
    /// What the reader should know about the data.
    pub notes: Vec<String>,
}

/// One run of a collective.
pub struct Call<'a> {
    /// By rising rank; never empty.
    pub parts: Vec<Part<'a>>,
}

/// One rank's part in a call.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub record: &'a Record,
    pub post: &'a Post,
}

impl Job {
    /// Reads the job with this id, or else the latest.
    pub fn load(directory: &Path, wanted: Option<&str>) -> Result<Self> {
        let mut jobs = BTreeMap::<String, Vec<(Header, PathBuf)>>::new();
        let mut notes = Vec::new();
        for path in trace_files(directory).with_context(|| format!("cannot read {}", shown(directory)))? {
            match Header::read(&path).with_context(|| format!("cannot read {}", shown(&path)))? {
                Some(header) => jobs.entry(header.job.clone()).or_default().push((header, path)),
                None => notes.push(format!("{} ends before its first record.", shown(&path))),
            }
        }
        let ids = jobs.keys().cloned().collect::<Vec<_>>().join(", ");
        let Some((latest, _)) = jobs.iter().max_by_key(|(_, files)| files[0].0.started) else {
            bail!("{0} holds no trace; run the job with ALLHANDS_TRACE_DIR={0}", shown(directory));
        };
        let unknown = || format!("there is no job {}; the choices are: {ids}", printable(wanted.unwrap_or_default()));
        let files = jobs.get(wanted.unwrap_or(latest)).with_context(unknown)?;
        if wanted.is_none() && jobs.len() > 1 {
            notes.push(format!("This is the latest of the jobs here. --job takes: {ids}."));
        }
        let read =
            |(_, path): &(_, PathBuf)| Record::read(path).with_context(|| format!("cannot read {}", shown(path)));
        let mut records = files.iter().map(read).collect::<Result<Vec<_>>>()?;
        records.sort_by_key(|record| record.header.rank);
        records.dedup_by_key(|record| record.header.rank);
        notes.extend(gaps(&records));
        let mut job = Self { records, notes };
        job.notes.extend(job.early_ends());
        Ok(job)
    }

    /// A file that is cut between two lines shows no damage. Only the calls that other members have finished tell of it.
    fn early_ends(&self) -> Option<String> {
        let calls = self.calls();
        let finished = calls.iter().filter(|call| call.parts.iter().all(|part| part.end().is_some()));
        let absent = BTreeSet::from_iter(finished.flat_map(Call::absent));
        let whole = self.records.iter().filter(|record| record.broken_at.is_none());
        let ranks = Vec::from_iter(whole.map(|record| record.header.rank).filter(|rank| absent.contains(rank)));
        (!ranks.is_empty()).then(|| {
            format!(
                "The records of {} lack calls that other members have finished: they are cut short, or the job got no further.",
                rank_list(&ranks)
            )
        })
    }

    pub fn calls(&self) -> Vec<Call<'_>> {
        let mut calls = Vec::<Call>::new();
        let mut places = HashMap::new();
        for record in &self.records {
            for post in &record.posts {
                let place = *places.entry((post.name, post.team)).or_insert(calls.len());
                calls.resize_with(places.len(), || Call { parts: Vec::new() });
                calls[place].parts.push(Part { record, post });
            }
        }
        calls
    }

    /// The number of hosts.
    pub fn hosts(&self) -> usize {
        BTreeSet::from_iter(self.records.iter().map(|record| &record.header.host)).len()
    }
}

impl<'a> Call<'a> {
    /// The first rank's post, for what is equal on all ranks.
    pub fn post(&self) -> &'a Post {
        self.parts[0].post
    }

    pub fn team(&self) -> &'a Team {
        self.parts[0].team()
    }

    pub fn first_start(&self) -> Nanos {
        self.parts.iter().map(|part| part.start()).min().unwrap_or(0)
    }

    /// Whether no rank can leave before all have arrived.
    pub fn waits_for_all(&self) -> bool {
        let post = self.post();
        post.collective == Barrier || matches!(post.collective, Allgather | Allreduce | Alltoall) && post.bytes > 0
    }

    /// The members for which no start is recorded.
    pub fn absent(&self) -> Vec<usize> {
        let is_absent = |member: &usize| self.parts.binary_search_by_key(member, |part| part.rank()).is_err();
        self.team().members.iter().copied().filter(is_absent).collect()
    }
}

impl<'a> Part<'a> {
    pub fn rank(self) -> usize {
        self.record.header.rank
    }

    pub fn team(self) -> &'a Team {
        &self.record.teams[&self.post.team]
    }

    pub fn start(self) -> Nanos {
        self.record.header.started + self.post.start
    }

    /// When the call succeeded or failed on this rank; `None` if it was still running.
    pub fn stop(self) -> Option<Nanos> {
        self.post.end.map(|end| self.record.header.started + end.time)
    }

    /// `None` unless the call succeeded on this rank.
    pub fn end(self) -> Option<Nanos> {
        self.post.end.filter(|end| end.status == 0).map(|end| self.record.header.started + end.time)
    }
}

fn trace_files(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "trace") && path.is_file());
    paths.sort();
    Ok(paths)
}

fn gaps(records: &[Record]) -> impl Iterator<Item = String> {
    let found = records.len();
    let ranks = records[0].header.ranks;
    let absent = (found < ranks).then(|| format!("Only {found} of the {ranks} ranks have a file here."));
    let broken = |Record { header, broken_at, .. }: &Record| {
        broken_at.map(|line| format!("The file of rank {} is cut short or damaged at line {line}.", header.rank))
    };
    absent.into_iter().chain(records.iter().filter_map(broken))
}
