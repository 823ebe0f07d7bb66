//! The benchmark's flags. The short ones are those of `ucc_perftest`.

use std::path::PathBuf;

use allhands_core::Collective;
use anyhow::{Result, ensure};
use clap::Args;

use super::{Call, Memory, Method};
use crate::flags::{Calls, count, number};

/// From this size on, a call is timed fewer times.
const LARGE_BYTES: usize = 64 << 10;
/// Every iteration's time is kept, for the percentiles.
const MOST_ITERATIONS: usize = 10_000_000;

/// What to measure, and how to show it.
#[derive(Args, Clone, Debug)]
pub struct Options {
    #[command(flatten)]
    calls: Calls,
    /// Where the buffers are.
    #[command(flatten)]
    pub memory: Memory,
    /// Timed calls for each size [default: 1000, and 200 from 64 KiB on]
    #[arg(short = 'n', long, value_name = "N", value_parser = number(1, MOST_ITERATIONS))]
    iterations: Option<usize>,
    /// Untimed calls before them [default: 100, and 20 from 64 KiB on]
    #[arg(short, long, value_name = "N", value_parser = number(0, MOST_ITERATIONS))]
    warmup: Option<usize>,
    /// Put the input in the output buffer
    #[arg(short, long)]
    in_place: bool,
    /// Set each call up once, and time only its starts
    #[arg(short, long)]
    persistent: bool,
    /// The root
    #[arg(short, long, value_name = "RANK", default_value_t = 0)]
    root: usize,
    /// Move the root on by this many ranks after each call
    #[arg(short = 'S', long, value_name = "N", default_value_t = 0)]
    root_shift: usize,
    /// Take turns among this many sets of buffers, so that the data is not in cache
    #[arg(short = 'N', long, value_name = "N", default_value_t = 1, value_parser = number(1, 1024))]
    buffers: usize,
    /// Another way to give -b and -e: exp:min=COUNT[@max=COUNT]
    #[arg(long = "gen", value_name = "SIZES", value_parser = generator, conflicts_with_all = ["begin", "end"])]
    generator: Option<CountRange>,
    /// Picks the data with which results are checked
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Show bus bandwidth too
    #[arg(short = 'F', long)]
    pub full: bool,
    /// Show the 50th, 90th and 99th percentile of the slowest rank's time too
    #[arg(long)]
    pub percentiles: bool,
    /// Show the algorithm that Allhands runs at each size, and the fragments of its pipeline
    #[arg(long)]
    pub algorithms: bool,
    /// Print one JSON document with all figures, instead of the table
    #[arg(long)]
    pub json: bool,
    /// Draw time, percentiles, bandwidth and algorithms against size
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
    /// Say on stderr which size comes next, even if that is no terminal
    #[arg(long)]
    pub progress: bool,
    /// Show the whole input under Count and Size, as the name ucc_perftest implies
    #[arg(long, hide = true)]
    pub ucc_counts: bool,
    /// Whether the ranks are threads of one process, for the output to say.
    #[arg(skip)]
    pub in_threads: bool,
}

/// What `--gen` gives.
#[derive(Clone, Copy, Debug)]
struct CountRange {
    begin: usize,
    end: Option<usize>,
}

impl Options {
    /// Refuses flags that do not go together, or not with this many ranks.
    pub fn check(&self, ranks: usize) -> Result<()> {
        self.ranged().check()?;
        self.memory.check()?;
        ensure!(self.root < ranks, "-r {} is no rank of this job; the choices are 0 to {}", self.root, ranks - 1);
        if let Some(path) = &self.plot {
            let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
            ensure!(is_svg, "--plot writes SVG, so its file must end in .svg");
            ensure!(self.calls(0, ranks).iter().any(|call| call.count > 0), "--plot needs a collective with data");
        }
        Ok(())
    }

    /// The calls to measure, by collective and then by size.
    pub fn calls(&self, rank: usize, ranks: usize) -> Vec<Call> {
        let calls = self.ranged();
        let Self { in_place, persistent, root, .. } = *self;
        let call = |collective, count| {
            let elements = calls.elements(collective);
            Call { collective, count, elements, in_place, persistent, root, rank, ranks }
        };
        let of =
            |collective: Collective| calls.counts(collective).into_iter().map(move |count| call(collective, count));
        calls.collectives().into_iter().flat_map(of).collect()
    }

    /// How to time a call of this size.
    pub fn method(&self, bytes: usize) -> Method {
        let (warmup, iterations) = if bytes < LARGE_BYTES { (100, 1000) } else { (20, 200) };
        let method = Method {
            warmup: self.warmup.unwrap_or(warmup),
            iterations: self.iterations.unwrap_or(iterations),
            root_shift: self.root_shift,
            buffer_sets: self.buffers,
            seed: self.seed,
            memory: self.memory.clone(),
        };
        method.in_whole_batches()
    }

    /// The address space that each rank's context must set aside for shared buffers.
    pub fn shared_bytes(&self, rank: usize, ranks: usize) -> usize {
        self.memory.shared_bytes(self.footprint(rank, ranks), 2 * self.buffers)
    }

    /// Refuses sizes that a host with `ranks_on_host` ranks like this one has no memory for.
    pub fn check_free_memory(&self, rank: usize, ranks: usize, ranks_on_host: usize) -> Result<()> {
        let each_other_rank = self.footprint((self.root % ranks + 1) % ranks, ranks);
        self.memory.check_free_memory(
            each_other_rank.saturating_mul(ranks_on_host - 1).saturating_add(self.footprint(rank, ranks)),
        )
    }

    fn footprint(&self, rank: usize, ranks: usize) -> usize {
        self.calls(rank, ranks).into_iter().map(|call| self.method(call.bytes()).footprint(call)).max().unwrap_or(0)
    }

    fn ranged(&self) -> Calls {
        let mut calls = self.calls.clone();
        if let Some(range) = self.generator {
            calls.begin = Some(range.begin);
            calls.end = range.end;
        }
        calls
    }
}

fn generator(text: &str) -> Result<CountRange, String> {
    let range = text.strip_prefix("exp:min=").ok_or("expected exp:min=COUNT or exp:min=COUNT@max=COUNT")?;
    match range.split_once("@max=") {
        Some((begin, end)) => Ok(CountRange { begin: count(begin)?, end: Some(count(end)?) }),
        None => Ok(CountRange { begin: count(range)?, end: None }),
    }
}
