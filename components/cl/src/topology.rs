//! Where a team's ranks sit, as a tree of nested domains. It is the same on every rank.

use std::collections::HashMap;

use allhands_schedule::Rank;

use crate::link_costs::Distance;
use crate::{Link, Medium};

/// The node, and within it the socket, the NUMA node and the last-level cache.
pub const LEVELS: usize = 4;

/// The distance between ranks that first differ at each level.
const DISTANCES: [Distance; LEVELS] =
    [Distance::OtherNode, Distance::OtherSocket, Distance::OtherNumaNode, Distance::OtherCache];
/// The most cores of a [`Distance::SmallNode`].
const SMALL_NODE_CORES: f64 = 16.0;

/// A rank's domain at each level, outermost first.
pub type Location = [u32; LEVELS];

/// A set of ranks and its split into the domains of the next level that tells them apart.
#[derive(Debug)]
pub struct Topology {
    pub(crate) members: Vec<Rank>,
    pub(crate) link: Link,
    pub(crate) distance: Distance,
    /// The largest distance within a part.
    pub(crate) inner_distance: Distance,
    /// Empty if no level groups these ranks. Ordered by their first member.
    pub(crate) parts: Vec<Topology>,
    /// Where each member sits.
    pub(crate) places: Vec<Place>,
    /// The ranks in the smallest part.
    pub(crate) smallest_part: usize,
    /// The ranks in the largest part.
    pub(crate) largest_part: usize,
    /// Whether each part holds consecutive members.
    pub(crate) has_consecutive_parts: bool,
}

/// How a set of ranks is spread over nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeCounts {
    /// The nodes that have any of the ranks.
    pub nodes: usize,
    /// The ranks on the fullest node.
    pub most_on_a_node: usize,
}

/// A member's part, and its index there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub part: usize,
    pub index: usize,
}

impl Topology {
    /// The tree of `members`, in team order. `oversubscription` is the number of ranks for each core, at least one.
    pub fn new(members: Vec<Rank>, locations: &[Location], oversubscription: f64) -> Self {
        Self::of_domain(members, locations, oversubscription, false)
    }

    /// `is_part_of_node` says whether the team has further members on the same node.
    fn of_domain(members: Vec<Rank>, locations: &[Location], oversubscription: f64, is_part_of_node: bool) -> Self {
        let location = |rank: Rank| &locations[rank as usize];
        let differ_at =
            |level: &usize| members.iter().any(|rank| location(*rank)[*level] != location(members[0])[*level]);
        let level = (0..LEVELS).find(differ_at);
        let link = Link { medium: if level == Some(0) { Medium::Network } else { Medium::Shared }, oversubscription };
        let distance = match level {
            Some(level) => DISTANCES[level],
            None if is_part_of_node || members.len() as f64 > SMALL_NODE_CORES * oversubscription => {
                Distance::SameCache
            }
            None => Distance::SmallNode,
        };
        let (parts, places) = level.map(|level| partition(&members, |rank| location(rank)[level])).unwrap_or_default();
        if parts.iter().all(|part| part.len() == 1) {
            return Self {
                members,
                link,
                distance,
                inner_distance: distance,
                parts: Vec::new(),
                places: Vec::new(),
                smallest_part: 1,
                largest_part: 1,
                has_consecutive_parts: true,
            };
        }
        let smallest_part = parts.iter().map(Vec::len).min().unwrap_or(1);
        let largest_part = parts.iter().map(Vec::len).max().unwrap_or(1);
        let divides_node = link.medium == Medium::Shared;
        let parts: Vec<_> =
            parts.into_iter().map(|part| Self::of_domain(part, locations, oversubscription, divides_node)).collect();
        let inner_distance = parts.iter().map(|part| part.distance).max().unwrap_or(distance);
        let has_consecutive_parts = places.is_sorted_by_key(|place| place.part);
        Self {
            members,
            link,
            distance,
            inner_distance,
            parts,
            places,
            smallest_part,
            largest_part,
            has_consecutive_parts,
        }
    }

    /// The ranks, in team order.
    pub fn members(&self) -> &[Rank] {
        &self.members
    }

    /// Whether nodes, sockets or caches group the ranks, as a hierarchical algorithm needs.
    pub fn has_levels(&self) -> bool {
        !self.parts.is_empty()
    }

    /// How the ranks are spread over nodes.
    pub fn node_counts(&self) -> NodeCounts {
        match self.link.medium {
            Medium::Shared => NodeCounts { nodes: 1, most_on_a_node: self.members.len() },
            Medium::Network if self.parts.is_empty() => NodeCounts { nodes: self.members.len(), most_on_a_node: 1 },
            Medium::Network => NodeCounts { nodes: self.parts.len(), most_on_a_node: self.largest_part },
        }
    }
}

fn partition(members: &[Rank], domain: impl Fn(Rank) -> u32) -> (Vec<Vec<Rank>>, Vec<Place>) {
    let mut parts = Vec::<Vec<Rank>>::new();
    let mut part_of = HashMap::new();
    let mut place = |rank: &Rank| {
        let part = *part_of.entry(domain(*rank)).or_insert(parts.len());
        parts.resize_with(part_of.len(), Vec::new);
        parts[part].push(*rank);
        Place { part, index: parts[part].len() - 1 }
    };
    let places = members.iter().map(&mut place).collect();
    (parts, places)
}
