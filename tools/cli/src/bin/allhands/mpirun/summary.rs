//! Picks the ranks' `ALLHANDS_SUMMARY` lines out of a job's stderr. An MPI falls back silently, so nothing else
//! shows who did the work.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};

use allhands_cli::words::counted;
use allhands_core::Collective;
use allhands_core::settings::printable;

const MARK: &str = "allhands: summary: rank ";
/// A line that is longer than this is not one of ours.
const LONGEST_LINE: usize = 512;

#[derive(Default)]
pub struct Summary {
    ranks: BTreeSet<usize>,
    /// Summed over ranks.
    calls: BTreeMap<Collective, Counts>,
    served_bytes: u128,
    /// By the function and the reason.
    left: BTreeMap<(String, String), Left>,
}

#[derive(Default)]
struct Left {
    calls: usize,
    bytes: u128,
}

#[derive(Default)]
struct Counts {
    served: usize,
    declined: usize,
}

/// Copies `from` to `to` as it comes, half lines too, but leaves the summary out unless it `is_wanted`.
pub fn filter(from: impl Read, mut to: impl Write, is_wanted: bool) -> Summary {
    let mut summary = Summary::default();
    let mut from = BufReader::new(from);
    // The start of the present line, and the part of it that has not been copied yet.
    let mut line = Vec::new();
    let mut held = Vec::new();
    while let Ok(chunk @ [_, ..]) = from.fill_buf() {
        let piece = chunk.split_inclusive(|byte| *byte == b'\n').next().unwrap_or(chunk);
        let len = piece.len();
        let ends_line = piece.ends_with(b"\n");
        line.extend(piece.iter().take(LONGEST_LINE - line.len()));
        held.extend(piece);
        from.consume(len);
        let may_be_ours = line.len() < LONGEST_LINE && line.iter().zip(MARK.as_bytes()).all(|(a, b)| a == b);
        let is_ours = ends_line && summary.parse_line(&String::from_utf8_lossy(&line)).is_some();
        if is_ours && !is_wanted && held.len() == line.len() {
            held.clear();
        } else if ends_line || !may_be_ours {
            // The job goes on even if nobody reads its messages.
            let _ = to.write_all(&std::mem::take(&mut held));
        }
        if ends_line {
            line.clear();
        }
    }
    let _ = to.write_all(&held);
    summary
}

impl Summary {
    pub fn is_empty(&self) -> bool {
        self.ranks.is_empty()
    }

    /// What to tell the user. Scripts read the last line.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for ((function, reason), Left { calls, bytes }) in &self.left {
            lines.push(format!(
                "left to the MPI: {} of {function} with {bytes} bytes: {reason}",
                counted(*calls, "call")
            ));
        }
        let left_bytes: u128 = self.left.values().map(|left| left.bytes).sum();
        if left_bytes > 0 {
            lines.push(format!(
                "{} of {} bytes went through Allhands",
                self.served_bytes,
                self.served_bytes + left_bytes
            ));
        }
        lines.push(self.last_line());
        lines
    }

    fn last_line(&self) -> String {
        let list = |pick: fn(&Counts) -> usize| {
            let kinds = self.calls.iter().filter(|(_, calls)| pick(calls) > 0);
            let kinds: Vec<_> = kinds.map(|(collective, calls)| format!("{collective} {}", pick(calls))).collect();
            let total = counted(self.calls.values().map(pick).sum(), "call");
            if kinds.is_empty() { "none".to_owned() } else { format!("{total} ({})", kinds.join(", ")) }
        };
        let ranks = counted(self.ranks.len(), "rank");
        let served = list(|calls| calls.served);
        let declined = list(|calls| calls.declined);
        format!("on {ranks} together, served {served} and declined {declined}")
    }

    fn parse_line(&mut self, line: &str) -> Option<()> {
        let (rank, text) = line.split_once(MARK)?.1.trim_end().split_once(": ")?;
        let number = |word: &str| word.parse::<usize>().ok().filter(|number| *number < 1 << 48);
        let bytes_of = |word: &str| word.parse::<u64>().ok().map(u128::from);
        let rank = number(rank)?;
        let (text, reason) = text.split_once(" left to the MPI: ").unwrap_or((text, ""));
        match text.split(' ').collect::<Vec<_>>()[..] {
            [collective, served, "served,", declined, "declined"] => {
                let (served, declined) = (number(served)?, number(declined)?);
                let calls = self.calls.entry(Collective::from_name(collective.strip_suffix(':')?)?).or_default();
                calls.served += served;
                calls.declined += declined;
            }
            [bytes, "bytes", "served"] => self.served_bytes += bytes_of(bytes)?,
            [bytes, "bytes", "in", calls, "calls", "of", function] => {
                let (calls, bytes) = (number(calls)?, bytes_of(bytes)?);
                let left = self.left.entry((printable(function), printable(reason))).or_default();
                left.calls += calls;
                left.bytes += bytes;
            }
            _ => return None,
        }
        self.ranks.insert(rank);
        Some(())
    }
}
