//! Reads one rank's file. `docs/tracing.md` gives the format.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use allhands_core::Collective;
use allhands_core::settings::printable;
use anyhow::{Context, Result, bail, ensure};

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
}

/// All that one rank recorded. Times count from `header.started`.
pub struct Record {
    pub header: Header,
    /// In the order of their starts.
    pub posts: Vec<Post>,
    /// The members of each team.
    pub groups: HashMap<u64, Vec<usize>>,
    /// The line at which reading stopped, if the file is cut short or damaged.
    pub broken_at: Option<usize>,
}

/// One rank's part in one run of a collective.
pub struct Post {
    /// Equal on all ranks that take part.
    pub name: u64,
    pub group: u64,
    pub collective: Collective,
    pub bytes: usize,
    pub algorithm: String,
    pub start: Nanos,
    /// The time and the status; `None` if the record ends first.
    pub end: Option<(Nanos, i32)>,
    pub stages: Vec<Stage>,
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
            [_, VERSION, job, rank, ranks, started, host, ..] => {
                let parse = || {
                    let (rank, ranks) = (rank.parse().ok()?, ranks.parse().ok()?);
                    let (job, started, host) = (printable(job), time(started)?, printable(host));
                    (rank < ranks).then_some(Self { job, rank, ranks, started, host })
                };
                parse().map(Some).context("its first line is damaged")
            }
            [_, version, ..] if version != VERSION => {
                bail!("it has format version {}, and this program reads version {VERSION}", printable(version))
            }
            _ => bail!("its first line is damaged"),
        }
    }
}

impl Record {
    pub fn read(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        let header = Header::read_from(&mut file)?.context("it is empty")?;
        let mut record = Self { header, posts: Vec::new(), groups: HashMap::new(), broken_at: None };
        let mut running = HashMap::new();
        for number in 2.. {
            let (line, is_whole) = next_line(&mut file)?;
            if !is_whole || record.take_in(&line, &mut running).is_none() {
                record.broken_at = (is_whole || !line.is_empty()).then_some(number);
                break;
            }
        }
        Ok(record)
    }

    /// `running` has the place of each post that has not ended.
    fn take_in(&mut self, line: &str, running: &mut HashMap<u64, usize>) -> Option<()> {
        let id = |text| u64::from_str_radix(text, 16).ok();
        match line.split('\t').collect::<Vec<_>>()[..] {
            ["group", group, members] => {
                let members = members.split(',').map(|rank| rank.parse().ok()).collect::<Option<_>>()?;
                self.groups.insert(id(group)?, members);
            }
            ["post", name, start, group, collective, bytes, algorithm] => {
                let (name, group) = (id(name)?, id(group).filter(|group| self.groups.contains_key(group))?);
                let (collective, bytes, start) =
                    (Collective::from_name(collective)?, bytes.parse().ok()?, time(start)?);
                let algorithm = printable(algorithm);
                running.insert(name, self.posts.len());
                self.posts.push(Post { name, group, collective, bytes, algorithm, start, end: None, stages: vec![] });
            }
            ["stage", name, start, end, fragment, number, label] => {
                let (start, end, label) = (time(start)?, time(end)?, printable(label));
                let stage = Stage { start, end, fragment: fragment.parse().ok()?, number: number.parse().ok()?, label };
                self.posts[*running.get(&id(name)?)?].stages.push(stage);
            }
            ["end", name, end, status] => {
                self.posts[running.remove(&id(name)?)?].end = Some((time(end)?, status.parse().ok()?));
            }
            _ => return None,
        }
        Some(())
    }
}

fn time(text: &str) -> Option<Nanos> {
    text.parse().ok().map(u64::into)
}

/// Also says whether the line has its end.
fn next_line(file: &mut impl BufRead) -> Result<(String, bool)> {
    let mut line = Vec::new();
    file.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    let is_whole = line.pop_if(|last| *last == b'\n').is_some();
    Ok((String::from_utf8_lossy(&line).into_owned(), is_whole))
}
