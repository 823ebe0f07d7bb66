//! Counts what crosses each boundary of the machine.

use allhands_schedule::Rank;

use crate::data::{Hops, longest};
use crate::layout::sizes;
use crate::{LEVEL_NAMES, Layout};

/// What crossed the boundaries of one level's domains. A message counts at every level that tells its ends apart.
#[derive(Clone, Debug, Default)]
pub struct LevelTraffic {
    /// The crossings on the longest path from an input to an output.
    pub rounds: usize,
    /// All chunks with a payload.
    pub messages: usize,
    /// Their bytes.
    pub bytes: usize,
    /// The bytes that left each domain.
    pub sent: Vec<usize>,
    /// The bytes that entered each domain.
    pub received: Vec<usize>,
    domains: Vec<usize>,
}

/// The totals of a simulation.
#[derive(Clone, Debug)]
pub struct Traffic {
    /// In the order of [`LEVEL_NAMES`].
    pub levels: [LevelTraffic; LEVEL_NAMES.len()],
    /// The bytes that each rank stored: into outputs, scratch and outgoing chunks.
    pub copied: Vec<usize>,
    /// The most bytes that each rank has held at once in messages that it had not consumed.
    pub most_held: Vec<usize>,
}

impl LevelTraffic {
    fn new(domains: Vec<usize>) -> Self {
        let zeros = vec![0; sizes(&domains).len()];
        Self { sent: zeros.clone(), received: zeros, domains, ..Self::default() }
    }

    /// The most bytes that left one domain, and the most that entered one.
    pub fn busiest(&self) -> [usize; 2] {
        [&self.sent, &self.received].map(|bytes| bytes.iter().copied().max().unwrap_or(0))
    }
}

impl Traffic {
    pub(crate) fn new(layout: &Layout) -> Self {
        let levels = std::array::from_fn(|level| LevelTraffic::new(layout.domains(level)));
        Self { levels, copied: vec![0; layout.ranks()], most_held: vec![0; layout.ranks()] }
    }

    /// One for each level that lies between two ranks.
    pub(crate) fn crossings(&self, from: Rank, to: Rank) -> Hops {
        self.levels.each_ref().map(|level| u16::from(level.domains[from as usize] != level.domains[to as usize]))
    }

    pub(crate) fn count_message(&mut self, from: Rank, to: Rank, bytes: usize) {
        for level in &mut self.levels {
            let from = level.domains[from as usize];
            let to = level.domains[to as usize];
            if from != to && bytes > 0 {
                level.messages += 1;
                level.bytes += bytes;
                level.sent[from] += bytes;
                level.received[to] += bytes;
            }
        }
    }

    pub(crate) fn count_paths(&mut self, paths: impl Iterator<Item = Hops>) {
        for (level, hops) in self.levels.iter_mut().zip(paths.fold(Hops::default(), longest)) {
            level.rounds = level.rounds.max(hops.into());
        }
    }
}
