//! Follows the calls that never finished to the ranks that hold them up.

use std::collections::{BTreeMap, BTreeSet};

use super::job::Call;

/// For each rank that is in an unfinished call, the members that have not come to it.
pub struct WaitsFor(BTreeMap<usize, BTreeSet<usize>>);

impl WaitsFor {
    pub fn new(unfinished: &[&Call]) -> Self {
        let mut edges = BTreeMap::<usize, BTreeSet<usize>>::new();
        for call in unfinished {
            let absent = call.absent();
            for part in call.parts.iter().filter(|part| part.end().is_none() && !absent.is_empty()) {
                edges.entry(part.rank()).or_default().extend(&absent);
            }
        }
        Self(edges)
    }

    /// The ranks at the ends of the chains from `absent`, which wait for nobody. In a deadlock there are none.
    pub fn first_causes(&self, absent: &[usize]) -> Vec<usize> {
        let mut reached = BTreeSet::from_iter(absent.iter().copied());
        let mut to_visit = absent.to_vec();
        while let Some(rank) = to_visit.pop() {
            let awaited = self.0.get(&rank).into_iter().flatten();
            to_visit.extend(awaited.filter(|next| reached.insert(**next)));
        }
        reached.into_iter().filter(|rank| !self.0.contains_key(rank)).collect()
    }
}
