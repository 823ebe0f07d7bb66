//! Reads one rank's file. `docs/tracing.md` gives the format.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use allhands_core::Collective;
use allhands_core::settings::printable;
use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

const MAGIC: &str = "allhands-trace\t";
const VERSION: &str = "1";
/// No line is this long, so a file of something else is not read whole.
const LONGEST_LINE: u64 = 16 << 20;

/// Wide enough that no sum of times overflows.
pub type Nanos = i128;

pub struct Header {
    pub job: String,
    pub rank: usize,
    pub ranks: usize,
    /// Since 1970, on the host's clock until the clocks are aligned.
    pub started: Nanos,
    pub host: String,
    /// Older files have no PID and no stamp.
    pub pid: Option<u32>,
    pub stamp: Option<Stamp>,
}

/// The build of the library that wrote a file.
#[derive(Serialize)]
pub struct Stamp {
    pub version: String,
    pub commit: String,
    pub target: String,
}

/// A team or an active set. In older files it stands for all teams with these members.
pub struct Team {
    /// Their ranks in the job.
    pub members: Vec<usize>,
    pub name: Option<String>,
}

/// All that one rank recorded. Times count from `header.started`.
pub struct Record {
    pub header: Header,
    /// In the order of their starts.
    pub posts: Vec<Post>,
    pub teams: HashMap<u64, Team>,
    /// The line at which reading stopped, if the file is cut short or damaged.
    pub broken_at: Option<usize>,
    /// When the context was closed. Only a file with call sites says.
    pub closed: Option<Nanos>,
}

/// One rank's part in one run of a collective.
pub struct Post {
    /// Equal on all ranks that take part.
    pub name: u64,
    pub team: u64,
    pub collective: Collective,
    pub bytes: usize,
    pub algorithm: String,
    /// Where the program has made the call.
    pub site: Option<String>,
    pub start: Nanos,
    /// `None` if the record ends first.
    pub end: Option<End>,
    pub stages: Vec<Stage>,
}

/// How a post ended.
#[derive(Clone, Copy)]
pub struct End {
    pub time: Nanos,
    /// As UCC numbers it: zero is success.
    pub status: i32,
}

pub struct Stage {
    pub start: Nanos,
    pub end: Nanos,
    pub fragment: usize,
    pub number: usize,
    pub label: String,
}

impl Header {
    /// `None` if the file ends within its first line.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        Self::read_from(&mut BufReader::new(File::open(path)?))
    }

    fn read_from(file: &mut impl BufRead) -> Result<Option<Self>> {
        let (line, is_whole) = next_line(file)?;
        ensure!(line.starts_with(MAGIC) || !is_whole && MAGIC.starts_with(&line), "it is not an Allhands trace");
        match line.split('\t').collect::<Vec<_>>()[..] {
            _ if !is_whole => Ok(None),
            [_, VERSION, ref fields @ ..] => Self::parse(fields).map(Some).context("its first line is damaged"),
            [_, version, ..] => {
                bail!("it has format version {}, and this program reads version {VERSION}", printable(version))
            }
            _ => bail!("its first line is damaged"),
        }
    }

    fn parse(fields: &[&str]) -> Option<Self> {
        let [job, rank, ranks, started, host, named @ ..] = fields else { return None };
        let header = Self {
            job: printable(job),
            rank: rank.parse().ok()?,
            ranks: ranks.parse().ok()?,
            started: time(started)?,
            host: printable(host),
            pid: named_field(named, "pid").and_then(|pid| pid.parse().ok()),
            stamp: Stamp::parse(named),
        };
        (header.rank < header.ranks).then_some(header)
    }
}

impl Stamp {
    fn parse(named: &[&str]) -> Option<Self> {
        Some(Self {
            version: named_field(named, "version")?,
            commit: named_field(named, "commit")?,
            target: named_field(named, "target")?,
        })
    }
}

impl Record {
    pub fn read(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        let header = Header::read_from(&mut file)?.context("it is empty")?;
        let mut record = Self { header, posts: Vec::new(), teams: HashMap::new(), broken_at: None, closed: None };
        let mut running = HashMap::new();
        for number in 2.. {
            let (line, is_whole) = next_line(&mut file)?;
            if !is_whole || record.parse_line(&line, &mut running).is_none() {
                record.broken_at = (is_whole || !line.is_empty()).then_some(number);
                break;
            }
        }
        Ok(record)
    }

    /// `running` has the place of each post that has not ended.
    fn parse_line(&mut self, line: &str, running: &mut HashMap<u64, usize>) -> Option<()> {
        let id = |text| u64::from_str_radix(text, 16).ok();
        match line.split('\t').collect::<Vec<_>>()[..] {
            [""] => {}
            ["group", team, members, ref named @ ..] => {
                let members = members.split(',').map(|rank| rank.parse().ok()).collect::<Option<_>>()?;
                let name = named_field(named, "name").filter(|name| !name.is_empty());
                self.teams.insert(id(team)?, Team { members, name });
            }
            ["post", name, start, team, collective, bytes, algorithm, ref named @ ..] => {
                let post = Post {
                    name: id(name)?,
                    team: id(team).filter(|team| self.teams.contains_key(team))?,
                    collective: Collective::from_name(collective)?,
                    bytes: bytes.parse().ok()?,
                    algorithm: printable(algorithm),
                    site: named_field(named, "site"),
                    start: time(start)?,
                    end: None,
                    stages: Vec::new(),
                };
                running.insert(post.name, self.posts.len());
                self.posts.push(post);
            }
            ["stage", name, start, end, fragment, number, label, ..] => {
                let stage = Stage {
                    start: time(start)?,
                    end: time(end)?,
                    fragment: fragment.parse().ok()?,
                    number: number.parse().ok()?,
                    label: printable(label),
                };
                self.posts[*running.get(&id(name)?)?].stages.push(stage);
            }
            ["end", name, end, status, ..] => {
                self.posts[running.remove(&id(name)?)?].end =
                    Some(End { time: time(end)?, status: status.parse().ok()? });
            }
            ["close", end, ..] => self.closed = Some(time(end)?),
            _ => return None,
        }
        Some(())
    }
}

/// The value of the field `KEY=VALUE`.
fn named_field(fields: &[&str], key: &str) -> Option<String> {
    fields.iter().find_map(|field| field.strip_prefix(key)?.strip_prefix('=')).map(printable)
}

fn time(text: &str) -> Option<Nanos> {
    text.parse().ok().map(u64::into)
}

/// Also says whether the line has its end.
fn next_line(file: &mut impl BufRead) -> Result<(String, bool)> {
    let mut line = Vec::new();
    file.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    let is_whole = line.pop_if(|last| *last == b'\n').is_some();
    Ok((String::from_utf8_lossy(&line).trim_end_matches(['\r', ' ']).to_owned(), is_whole))
}
