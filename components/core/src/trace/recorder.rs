//! Words the lines of the file for `allhands trace`. `docs/tracing.md` gives the format.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use allhands_settings::printable;
use foldhash::HashMap;

use super::file::TraceFile;
use crate::digest::mix;
use crate::job::Job;
use crate::plan::Prepared;
use crate::stamp::{BUILD, Stamp};
use crate::team::TeamState;

/// Goes up whenever a reader of the old format would misread the new one.
const VERSION: u32 = 1;

/// Its times count from its creation.
pub(super) struct Recorder {
    file: TraceFile,
    /// The teams, and their active sets, that have been written, and under which name.
    groups: HashMap<u64, Option<String>>,
    has_sites: bool,
}

impl Recorder {
    /// `None` unless the settings ask for a trace and its file can be made.
    pub fn open(job: &Job) -> Option<Self> {
        let directory = job.settings.trace_dir.as_ref()?;
        let file = TraceFile::create(directory, &format!("{:016x}-{}.trace", job.id, job.rank));
        let name = printable(&directory.to_string_lossy());
        let mut file = file.inspect_err(|error| job.log.warn(format_args!("no trace: {name}: {error}"))).ok()?;
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let process = &job.processes[job.rank as usize];
        let Stamp { version, commit, target } = BUILD;
        file.line(format_args!(
            "allhands-trace\t{VERSION}\t{:016x}\t{}\t{}\t{epoch}\t{}\tpid={}\tversion={version}\tcommit={commit}\ttarget={target}",
            job.id,
            job.rank,
            job.size(),
            process.host,
            process.pid,
        ));
        Some(Self { file, groups: HashMap::default(), has_sites: false })
    }

    pub fn post(&mut self, post: u64, now: Duration, team: &TeamState, prepared: &Prepared, site: Option<&str>) {
        let group = mix(team.key, prepared.layout.id);
        let members = prepared.layout.members();
        let name = team.name();
        if self.groups.get(&group) != Some(&name) {
            let members: Vec<_> = members.iter().map(u32::to_string).collect();
            let named = name.as_ref().map_or(String::new(), |name| format!("\tname={name}"));
            self.file.line(format_args!("group\t{group:x}\t{}{named}", members.join(",")));
            self.groups.insert(group, name);
        }
        self.has_sites |= site.is_some();
        let (site_key, site) = site.map_or(("", ""), |site| ("\tsite=", site));
        self.file.line(format_args!(
            "post\t{post:x}\t{}\t{group:x}\t{}\t{}\t{}{site_key}{site}",
            now.as_nanos(),
            prepared.call.shape.collective,
            prepared.call.shared_bytes(members.len()),
            prepared.choice,
        ));
    }

    pub fn stage(&mut self, post: u64, time: Range<Duration>, fragment: usize, stage: usize, label: &str) {
        let start = time.start.as_nanos();
        let end = time.end.as_nanos();
        self.file.line(format_args!("stage\t{post:x}\t{start}\t{end}\t{fragment}\t{stage}\t{label}"));
    }

    /// Only the sites' shares need the run time.
    pub fn close(&mut self, now: Duration) {
        if self.has_sites {
            self.file.line(format_args!("close\t{}", now.as_nanos()));
        }
    }

    pub fn end(&mut self, post: u64, now: Duration, status: i32) {
        self.file.line(format_args!("end\t{post:x}\t{}\t{status}", now.as_nanos()));
        // The process may be about to abort.
        if status != 0 {
            self.file.flush();
        }
    }
}
