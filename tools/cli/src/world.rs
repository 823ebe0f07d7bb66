//! The ranks of a tool, and the few untimed collectives that keep them in step.
//!
//! Every rank makes a [`World`], and then calls its collective methods in the same order. A step that can fail on some
//! ranks only goes through [`World::agree`] or [`World::on_root`], so that no rank is left waiting and one prints the
//! error.

use allhands::{Call, Context, Error, InPlace, Oob, Op, Team};
use anyhow::Result;

use crate::exit::{Quiet, explain};

/// The team of all of a context's ranks.
pub struct World {
    /// Their context.
    pub context: Context,
    /// Their team.
    pub team: Team,
}

impl World {
    /// Keeps the context open.
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), team: context.world() }
    }

    /// Whether this is rank 0, which alone prints.
    pub fn is_root(&self) -> bool {
        self.team.rank() == 0
    }

    /// The number of ranks on each node.
    pub fn node_sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.context.size()];
        for node in (0..self.context.size()).filter_map(|rank| self.context.node_of(rank)) {
            sizes[node] += 1;
        }
        sizes.retain(|size| *size > 0);
        sizes
    }

    /// Reduces `values` over all ranks, in place.
    pub fn allreduce(&self, op: Op, values: &mut [u64]) -> Result<(), Error> {
        self.team.run(Call::allreduce(InPlace, values, op))
    }

    /// Lets all ranks fail together if any has failed. The lowest of those prints its error, which is then [`Quiet`].
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let me = self.team.rank() as u64;
        let mut first_failed = [if outcome.is_ok() { u64::MAX } else { me }];
        if let Err(error) = self.allreduce(Op::Min, &mut first_failed) {
            return outcome.and(Err(error.into()));
        }
        let error = match outcome {
            _ if first_failed == [u64::MAX] => return outcome,
            Err(error) if first_failed == [me] => {
                let explained = explain(&error);
                error.context(explained)
            }
            _ => Quiet::FAILED.into(),
        };
        // A launcher may end the whole job as soon as one rank leaves, so all wait for the message.
        self.team.barrier()?;
        Err(error)
    }

    /// Does `work` on rank 0, and shares its failure with the others.
    pub fn on_root(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.agree(if self.is_root() { work() } else { Ok(()) })
    }
}

/// Whether all ranks are known to have come to this outcome of their common steps. After any other, such as an error of
/// the library, some may be stopped or gone, so nothing may wait for them.
pub fn is_agreed(outcome: &Result<()>) -> bool {
    outcome.as_ref().err().is_none_or(|error| error.is::<Quiet>())
}

/// Lets the same ranks set up further contexts.
impl Oob for &World {
    fn rank(&self) -> usize {
        self.team.rank()
    }

    fn size(&self) -> usize {
        self.team.size()
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        let mut all = mine.repeat(self.team.size());
        self.team.run(Call::allgather(InPlace, &mut all))?;
        Ok(all)
    }
}
