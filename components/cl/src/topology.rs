//! Where a team's ranks sit, as a tree of nested domains. It is the same on every rank.

use std::collections::HashMap;

use allhands_schedule::Rank;

use crate::{Group, Link, Medium};

/// The node, and within it the socket, the NUMA node and the last-level cache.
pub const LEVELS: usize = 4;

/// A rank's domain at each level, outermost first.
pub type Location = [u32; LEVELS];

/// A set of ranks and its split into the domains of the next level that tells them apart.
#[derive(Debug)]
pub struct Topology {
    pub(crate) members: Vec<Rank>,
    pub(crate) link: Link,
    /// Empty if no level groups these ranks. Ordered by their first member.
    pub(crate) parts: Vec<Topology>,
    /// For each member: its part, and its index there.
    pub(crate) places: Vec<(u32, u32)>,
    /// The sizes of the smallest and the largest part.
    pub(crate) part_sizes: (usize, usize),
}

impl Topology {
    /// The tree of `members`, in team order. `crowding` is the number of ranks for each core, at least one.
    pub fn new(members: Vec<Rank>, locations: &[Location], crowding: f64) -> Self {
        let location = |rank: Rank| &locations[rank as usize];
        let differ_at =
            |level: &usize| members.iter().any(|rank| location(*rank)[*level] != location(members[0])[*level]);
        let level = (0..LEVELS).find(differ_at);
        let link = Link { medium: if level == Some(0) { Medium::Network } else { Medium::Shared }, crowding };
        let (parts, places) = level.map(|level| partition(&members, |rank| location(rank)[level])).unwrap_or_default();
        if parts.iter().all(|part| part.len() == 1) {
            return Self { members, link, parts: Vec::new(), places: Vec::new(), part_sizes: (1, 1) };
        }
        let part_sizes =
            parts.iter().fold((usize::MAX, 0), |(min, max), part| (min.min(part.len()), max.max(part.len())));
        let parts = parts.into_iter().map(|part| Self::new(part, locations, crowding)).collect();
        Self { members, link, parts, places, part_sizes }
    }

    /// The ranks, in team order.
    pub fn members(&self) -> &[Rank] {
        &self.members
    }

    /// The team as its `me`-th member sees it.
    pub fn group(&self, me: usize) -> Group<'_> {
        Group::whole(self, me)
    }

    /// The number of nodes, and the ranks on the fullest.
    pub fn nodes(&self) -> (usize, usize) {
        match self.link.medium {
            Medium::Shared => (1, self.members.len()),
            Medium::Network if self.parts.is_empty() => (self.members.len(), 1),
            Medium::Network => (self.parts.len(), self.part_sizes.1),
        }
    }
}

fn partition(members: &[Rank], domain: impl Fn(Rank) -> u32) -> (Vec<Vec<Rank>>, Vec<(u32, u32)>) {
    let (mut parts, mut part_of) = (Vec::<Vec<Rank>>::new(), HashMap::new());
    let mut place = |rank: &Rank| {
        let part = *part_of.entry(domain(*rank)).or_insert(parts.len());
        parts.resize_with(part_of.len(), Vec::new);
        parts[part].push(*rank);
        (part as u32, parts[part].len() as u32 - 1)
    };
    let places = members.iter().map(&mut place).collect();
    (parts, places)
}
