//! Measures one rank's memory in a job of the given size, with 64 ranks on each node.
//!
//! The context, the team and the plans are real. The other ranks are not: the out-of-band exchange answers with copies
//! of this rank's own records, each moved to its node. Nothing is posted, so no data flows.

use std::io::{Write, stdout};
use std::{env, error, fs};

use allhands_core::settings::Config;
use allhands_core::{Collective, Context, Datatype, Element, Error, Oob, Op, Operation, Options, Region};
use allhands_core::{TeamId, TeamOptions};

const RANKS_PER_NODE: usize = 64;
/// Where the first round's record holds the rank's pretend node.
const NODE_OFFSET: usize = 1;

struct Echo {
    size: usize,
    is_first_round: bool,
}

impl Oob for Echo {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        let mut all = mine.repeat(self.size);
        if std::mem::take(&mut self.is_first_round) {
            for (rank, record) in all.chunks_mut(mine.len()).enumerate() {
                record[NODE_OFFSET..][..4].copy_from_slice(&((rank / RANKS_PER_NODE) as u32).to_le_bytes());
            }
        }
        Ok(all)
    }
}

/// The process's resident memory in KiB, apart from that of files such as its code.
fn resident() -> Result<i64, Box<dyn error::Error>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let lines = status.lines().filter(|line| line.starts_with("RssAnon:") || line.starts_with("RssShmem:"));
    Ok(lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<i64>().ok()).sum())
}

fn allreduce_in(buffer: &mut [u8]) -> Operation<'static> {
    let bytes = buffer.len() / 2;
    // SAFETY: the call is never posted, so the memory is never touched.
    let both = unsafe { Region::new(buffer.as_mut_ptr(), buffer.len()) };
    let (src, dst, element) = (both.part(0, bytes), both.skip(bytes), Element::Builtin(Datatype::Float32));
    Operation { bytes, src, dst, element, op: Op::Sum, ..Operation::new(Collective::Allreduce) }
}

fn main() -> Result<(), Box<dyn error::Error>> {
    let size: usize = env::args().nth(1).ok_or("usage: memory RANKS")?.parse()?;
    let (mut buffer, config) = (vec![0; 2 << 20], Config::from_env(None, None)?);
    let before = resident()?;

    let context = Context::new(&mut Echo { size, is_first_round: true }, Ok(config), Options::default())?;
    let is_placed = |rank| context.node_of(rank) == Some(rank - rank % RANKS_PER_NODE);
    assert!((0..size).all(is_placed), "NODE_OFFSET is out of date");
    let options = TeamOptions { id: TeamId::Given(0), is_reproducible: false };
    let team = context.team((0..size as u32).collect(), options)?;
    let _requests = [team.init(&allreduce_in(&mut buffer[..16]))?, team.init(&allreduce_in(&mut buffer))?];
    writeln!(stdout(), "{size} ranks: {} KiB for each", resident()? - before)?;
    // Closing would wait for the ranks that are not there.
    std::mem::forget(context);
    Ok(())
}
