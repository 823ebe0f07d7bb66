//! Counts of served and declined calls. An MPI falls back silently, so this is how a user knows who did the work.

use allhands_schedule::Collective;

use crate::log::report;

/// The calls that a context has been offered, by collective.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub(crate) served: [u64; Collective::ALL.len()],
    pub(crate) declined: [u64; Collective::ALL.len()],
}

impl Tally {
    /// The calls that were accepted. A persistent one counts once.
    pub fn served(&self, collective: impl Into<Collective>) -> u64 {
        self.served[collective.into() as usize]
    }

    /// The calls that were refused.
    pub fn declined(&self, collective: impl Into<Collective>) -> u64 {
        self.declined[collective.into() as usize]
    }

    /// The name of each collective, also of those that UCC lacks, with the calls served and declined.
    pub fn by_name(&self) -> impl Iterator<Item = (&'static str, u64, u64)> {
        Collective::ALL.into_iter().map(|kind| (kind.name(), self.served(kind), self.declined(kind)))
    }

    pub(crate) fn report(&self, rank: usize) {
        for (collective, served, declined) in self.by_name() {
            if served + declined > 0 {
                report(format_args!("summary: rank {rank}: {collective}: {served} served, {declined} declined"));
            }
        }
    }
}
