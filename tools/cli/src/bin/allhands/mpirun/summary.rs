//! Picks the ranks' `ALLHANDS_SUMMARY` lines out of a job's stderr. Open MPI falls back silently, so nothing else
//! shows who did the work.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};

use allhands_cli::words::counted;
use allhands_core::Collective;

const MARK: &str = "allhands: summary: rank ";
/// A line that is longer than this is not one of ours.
const LONGEST_LINE: usize = 512;

#[derive(Default)]
pub struct Summary {
    ranks: BTreeSet<usize>,
    /// Summed over ranks.
    calls: BTreeMap<Collective, Counts>,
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
    /// What to tell the user. Ranks report as they finalize, so after a failure a missing report means nothing.
    pub fn message(&self, has_succeeded: bool) -> Option<String> {
        if self.ranks.is_empty() {
            let warning = "warning: Open MPI never called Allhands, as far as the ranks' stderr shows. A job needs two \
                ranks and a collective on a predefined datatype; `--mca coll_ucc_verbose 3` shows what Open MPI decided";
            return has_succeeded.then(|| warning.to_owned());
        }
        let list = |pick: fn(&Counts) -> usize| {
            let kinds = self.calls.iter().filter(|(_, calls)| pick(calls) > 0);
            let kinds: Vec<_> = kinds.map(|(collective, calls)| format!("{collective} {}", pick(calls))).collect();
            let total = counted(self.calls.values().map(pick).sum(), "call");
            if kinds.is_empty() { "none".to_owned() } else { format!("{total} ({})", kinds.join(", ")) }
        };
        let ranks = counted(self.ranks.len(), "rank");
        let served = list(|calls| calls.served);
        let declined = list(|calls| calls.declined);
        Some(format!("on {ranks} together, served {served} and declined {declined}"))
    }

    fn parse_line(&mut self, line: &str) -> Option<()> {
        let words: Vec<_> = line.split_once(MARK)?.1.split([' ', ':', '\n']).filter(|word| !word.is_empty()).collect();
        let [rank, collective, served, "served,", declined, "declined"] = words[..] else { return None };
        let number = |word: &str| word.parse::<usize>().ok().filter(|number| *number < 1 << 48);
        let rank = number(rank)?;
        let served = number(served)?;
        let declined = number(declined)?;
        let calls = self.calls.entry(Collective::from_name(collective)?).or_default();
        calls.served += served;
        calls.declined += declined;
        self.ranks.insert(rank);
        Some(())
    }
}
