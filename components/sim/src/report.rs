//! What a call costs at each level, beside the least that it could.

use std::fmt;

use allhands_cl::Choice;
use allhands_schedule::Pipeline;

use crate::bounds::{fewest_copied, fewest_transfers, lower_bounds};
use crate::{Job, LEVEL_NAMES, Layout, Traffic, critical_path};

/// A count and its lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Figure {
    /// What the simulation counted.
    pub counted: usize,
    /// The bound.
    pub bound: usize,
}

/// What crosses the boundaries of one level's domains.
#[derive(Clone, Debug)]
pub struct LevelReport {
    /// One of [`LEVEL_NAMES`].
    pub name: &'static str,
    /// The number of domains on the whole machine.
    pub domains: usize,
    /// The crossings on the longest path. The bound is for one message a round, so a wider tree can go below it.
    pub rounds: Figure,
    /// The most bytes that leave one domain.
    pub sent: Figure,
    /// The most bytes that enter one domain.
    pub received: Figure,
    /// The messages of all domains together.
    pub messages: Figure,
}

/// What a call costs in the shared memory of one node.
#[derive(Clone, Copy, Debug)]
pub struct NodeReport {
    /// The cache-line transfers on the critical path, unless the plans stream their data.
    pub transfers: Option<Figure>,
    /// The most bytes that one rank stores, into its output, scratch and shared memory.
    pub copied: Figure,
}

/// The account of a call whose plans were run and found right. It displays as a table.
#[derive(Clone, Debug)]
pub struct Report {
    /// The algorithm, with its modelled time.
    pub choice: Choice,
    /// The number of fragments.
    pub fragments: usize,
    /// How they overlap.
    pub pipeline: Pipeline,
    /// Each level that has more domains than the one above, outermost first.
    pub levels: Vec<LevelReport>,
    /// Present if the machine is one node with several ranks.
    pub node: Option<NodeReport>,
    /// The most scratch memory that one rank needs.
    pub scratch: usize,
}

impl Report {
    pub(crate) fn new(layout: &Layout, job: &Job, traffic: &Traffic) -> Self {
        let mut levels: Vec<LevelReport> = Vec::new();
        for (level, (name, counted)) in LEVEL_NAMES.into_iter().zip(&traffic.levels).enumerate() {
            let domains = counted.sent.len();
            if domains > levels.last().map_or(1, |outer| outer.domains) {
                let bounds = lower_bounds(job.operation.collective, job.operation.bytes(0), &layout.domains(level));
                let [sent, received] =
                    [0, 1].map(|way| Figure { counted: counted.busiest()[way], bound: bounds.bytes[way] });
                let rounds = Figure { counted: counted.rounds, bound: bounds.rounds };
                let messages = Figure { counted: counted.messages, bound: bounds.messages };
                levels.push(LevelReport { name, domains, rounds, sent, received, messages });
            }
        }
        let is_one_node = traffic.levels[0].sent.len() == 1;
        Self {
            choice: job.choice,
            fragments: job.plans[0].fragments(),
            pipeline: job.plans[0].pipeline(),
            levels,
            node: (is_one_node && layout.ranks() > 1).then(|| NodeReport::new(job, traffic)),
            scratch: job.plans.iter().map(|plan| plan.scratch_bytes()).max().unwrap_or(0),
        }
    }
}

impl NodeReport {
    fn new(job: &Job, traffic: &Traffic) -> Self {
        let collective = job.operation.collective;
        let bytes = job.operation.bytes(0);
        let ranks = job.members.len();
        let transfers = critical_path::transfers(&job.plans)
            .map(|counted| Figure { counted, bound: fewest_transfers(collective, bytes, ranks) });
        let most_copied = traffic.copied.iter().copied().max().unwrap_or(0);
        Self { transfers, copied: Figure { counted: most_copied, bound: fewest_copied(collective, bytes, ranks) } }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} ({})", self.counted, self.bound))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.choice)?;
        if self.fragments > 1 {
            write!(
                f,
                " in {} fragments, depth {}, {}",
                self.fragments,
                self.pipeline.depth,
                self.pipeline.order.name()
            )?;
        }
        match self.choice.micros {
            micros if micros.is_finite() => writeln!(f, ": correct, modelled time {micros:.1} us")?,
            _ => writeln!(f, ": correct, no modelled time")?,
        }
        row(f, [&"level", &"domains", &"rounds", &"most bytes out", &"most bytes in", &"messages"])?;
        for LevelReport { name, domains, rounds, sent, received, messages } in &self.levels {
            row(f, [name, domains, rounds, sent, received, messages])?;
        }
        if let Some(NodeReport { transfers, copied }) = self.node {
            if let Some(transfers) = transfers {
                writeln!(f, "  Cache-line transfers on the critical path: {transfers}")?;
            }
            writeln!(f, "  Bytes that the busiest rank copies: {copied}")?;
        }
        write!(f, "  Lower bounds are in brackets. That of rounds assumes one message a round; wider trees beat it.")
    }
}

fn row(
    f: &mut fmt::Formatter<'_>,
    [level, domains, rounds, sent, received, messages]: [&dyn fmt::Display; 6],
) -> fmt::Result {
    writeln!(f, "  {level:<6} {domains:>7} {rounds:>10} {sent:>24} {received:>24} {messages:>17}")
}
