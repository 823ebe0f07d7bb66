//! The graph along which control messages travel.
//!
//! Ranks stand in a circle, and each is linked to those 1, 4, 16 and so on places away on both sides. So 4,096 ranks
//! have 12 neighbours each, and any rank is a few hops away by always going to the neighbour that is nearest to it.

use allhands_schedule::Rank;

const RADIX: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Overlay {
    rank: Rank,
    size: usize,
}

impl Overlay {
    pub fn new(rank: Rank, size: usize) -> Self {
        Self { rank, size }
    }

    /// The neighbours that this rank dials at the start. The others dial it.
    pub fn successors(self) -> impl Iterator<Item = Rank> {
        self.steps().map(move |step| ((self.rank as usize + step) % self.size) as Rank)
    }

    pub fn is_neighbour(self, peer: Rank) -> bool {
        let distance = self.distance(self.rank, peer);
        self.steps().any(|step| step == distance)
    }

    /// The one of `linked` that is nearest to `target`. It is nearer than this rank, so no message goes in a circle.
    pub fn next_hop(self, target: Rank, linked: impl Iterator<Item = Rank>) -> Option<Rank> {
        let nearest = linked.min_by_key(|peer| self.distance(*peer, target))?;
        (self.distance(nearest, target) < self.distance(self.rank, target)).then_some(nearest)
    }

    /// How many hops away a rank is while all links are open.
    pub fn hops(self, target: Rank) -> u32 {
        let after_hop = |distance: &usize| self.steps().map(|step| step.abs_diff(*distance)).min();
        let distances = std::iter::successors(Some(self.distance(self.rank, target)), after_hop);
        distances.take_while(|distance| *distance > 0).count() as u32
    }

    /// The most neighbours that a rank has.
    pub fn degree(self) -> usize {
        2 * self.steps().count()
    }

    fn steps(self) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(1), |step| Some(step * RADIX)).take_while(move |step| *step <= self.size / 2)
    }

    fn distance(self, from: Rank, to: Rank) -> usize {
        let one_way = from.abs_diff(to) as usize % self.size;
        one_way.min(self.size - one_way)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_is_a_few_hops_away() {
        for size in (2..70).chain([1000, 4096]) {
            let neighbours = |rank| (0..size as Rank).filter(move |peer| Overlay::new(rank, size).is_neighbour(*peer));
            for target in (1..size as Rank).step_by(1 + size / 100) {
                let mut here = 0;
                let mut hops = 0;
                while here != target {
                    here = Overlay::new(here, size).next_hop(target, neighbours(here)).unwrap();
                    hops += 1;
                }
                assert_eq!(hops, Overlay::new(0, size).hops(target), "to {target} of {size}");
                assert!(hops <= size.ilog2() + 1, "{hops} hops to {target} of {size}");
            }
        }
    }
}
