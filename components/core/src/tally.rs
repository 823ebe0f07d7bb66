//! Counts of served and declined calls. An MPI falls back silently, so this is how a user knows who did the work.

use allhands_schedule::Collective;

use crate::log::report;

/// The calls that a context has been offered, by [`Collective`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub(crate) served: [u64; 16],
    pub(crate) declined: [u64; 16],
}

impl Tally {
    /// The calls that were accepted. A persistent one counts once.
    pub fn served(&self, collective: Collective) -> u64 {
        self.served[collective as usize]
    }

    /// The calls that were refused.
    pub fn declined(&self, collective: Collective) -> u64 {
        self.declined[collective as usize]
    }

    pub(crate) fn report(&self, rank: usize) {
        for collective in Collective::ALL {
            let served = self.served(collective);
            let declined = self.declined(collective);
            if served + declined > 0 {
                report(format_args!("summary: rank {rank}: {collective}: {served} served, {declined} declined"));
            }
        }
    }
}
