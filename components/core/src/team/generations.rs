//! Counts the teams that have had the same members and id, so that each of them gets a key of its own.
//!
//! Members work a key out without talking, so no count may ever be forgotten. Runs of ids with equal counts share one
//! entry, which keeps the memory flat whether a client reuses its ids or counts them up.

use rangemap::RangeInclusiveMap;

#[derive(Default)]
pub(super) struct Generations(RangeInclusiveMap<u128, u64>);

impl Generations {
    /// Counts one more team with this digest of its members and this id, and gives the count.
    pub fn next(&mut self, members: u64, id: u64) -> u64 {
        let key = u128::from(members) << 64 | u128::from(id);
        let generation = self.0.get(&key).map_or(1, |count| count + 1);
        self.0.insert(key..=key, generation);
        generation
    }
}
