//! The ranks that run one algorithm together, as one of them sees them. Making a group costs nothing.

use allhands_schedule::{Input, Rank, Span};

use crate::link_costs::Distance;
use crate::topology::{Place, Topology};
use crate::{Link, Medium};

/// Ranks numbered from zero, one of which is this one.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a> {
    domain: &'a Topology,
    /// If set, the group has one member from each part instead of all.
    rail: Option<Rail>,
    pub(crate) me: usize,
    pub(crate) size: usize,
}

/// The `index`-th member of each part. In the part of `exception`, it is that member instead.
#[derive(Clone, Copy, Debug)]
struct Rail {
    index: usize,
    exception: Place,
}

impl Topology {
    /// The team as its `me`-th member sees it.
    pub fn group(&self, me: usize) -> Group<'_> {
        Group::whole(self, me)
    }
}

impl<'a> Group<'a> {
    pub(crate) fn whole(domain: &'a Topology, me: usize) -> Self {
        Self { domain, rail: None, me, size: domain.members.len() }
    }

    /// The slowest link between two members.
    pub fn link(self) -> Link {
        self.domain.link
    }

    pub(crate) fn distance(self) -> Distance {
        self.domain.distance
    }

    /// Whether each member is on a node of its own.
    pub(crate) fn has_one_member_on_each_node(self) -> bool {
        self.link().medium == Medium::Network && self.split().is_none()
    }

    /// Whether another member is not on this one's node.
    pub(crate) fn is_remote(self, member: usize) -> bool {
        self.link().medium == Medium::Network
            && self.split().is_none_or(|split| split.place(member).part != split.me.part)
    }

    /// The rank of a member. Indices wrap round.
    pub(crate) fn rank(self, member: usize) -> Rank {
        let member = member % self.size;
        match self.rail {
            None => self.domain.members[member],
            Some(Rail { index, exception }) => {
                self.domain.parts[member].members[if member == exception.part { exception.index } else { index }]
            }
        }
    }

    /// The member `steps` places after this one.
    pub(crate) fn ahead(self, steps: usize) -> usize {
        (self.me + steps) % self.size
    }

    /// The member `steps` places before this one.
    pub(crate) fn behind(self, steps: usize) -> usize {
        (self.me + self.size - steps % self.size) % self.size
    }

    /// The other members, starting after this one so that they do not all turn to the same peer.
    pub(crate) fn others(self) -> impl Iterator<Item = usize> + Clone {
        (1..self.size).map(move |steps| self.ahead(steps))
    }

    pub(crate) fn other_ranks(self) -> impl Iterator<Item = Rank> + Clone {
        self.others().map(move |member| self.rank(member))
    }

    /// A member's contribution to a fold, where this one's is `own`.
    pub(crate) fn input(self, member: usize, own: Span) -> Input {
        if member == self.me { Input::Local(own) } else { Input::Peer(self.rank(member)) }
    }

    /// Every member's contribution, in order.
    pub(crate) fn inputs(self, own: Span) -> impl Iterator<Item = Input> {
        (0..self.size).map(move |member| self.input(member, own))
    }

    /// The next level down, if there is one.
    pub(crate) fn split(self) -> Option<Split<'a>> {
        let has_parts = self.rail.is_none() && !self.domain.parts.is_empty();
        has_parts.then(|| Split { domain: self.domain, me: self.domain.places[self.me] })
    }
}

/// A group seen as its parts: nodes, or the sockets or caches of a node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split<'a> {
    domain: &'a Topology,
    pub me: Place,
}

impl<'a> Split<'a> {
    pub fn parts(self) -> usize {
        self.domain.parts.len()
    }

    pub fn ranks_of(self, part: usize) -> &'a [Rank] {
        &self.domain.parts[part].members
    }

    pub fn smallest_part(self) -> usize {
        self.domain.smallest_part
    }

    pub fn largest_part(self) -> usize {
        self.domain.largest_part
    }

    /// The largest distance within a part.
    pub fn inner_distance(self) -> Distance {
        self.domain.inner_distance
    }

    pub fn has_consecutive_parts(self) -> bool {
        self.domain.has_consecutive_parts
    }

    /// Where a member of the whole group sits.
    pub fn place(self, member: usize) -> Place {
        self.domain.places[member]
    }

    /// The members of the whole group that each part holds.
    pub fn members_by_part(self) -> Vec<Vec<usize>> {
        let mut parts = vec![Vec::new(); self.parts()];
        for member in 0..self.domain.members.len() {
            parts[self.place(member).part].push(member);
        }
        parts
    }

    /// This rank's part.
    pub fn inner(self) -> Group<'a> {
        Group::whole(&self.domain.parts[self.me.part], self.me.index)
    }

    /// Who leads this rank's part: the root if it is there, so that its data makes no extra hop.
    pub fn leader(self, root: Place) -> usize {
        if root.part == self.me.part { root.index } else { 0 }
    }

    /// The leaders of all parts, if this rank is one.
    pub fn leaders(self, root: Place) -> Option<Group<'a>> {
        (self.me.index == self.leader(root)).then(|| self.across(Rail { index: 0, exception: root }))
    }

    /// The ranks with this one's index in their part, if every part has one.
    pub fn rail(self) -> Option<Group<'a>> {
        (self.me.index < self.smallest_part()).then(|| self.across(Rail { index: self.me.index, exception: self.me }))
    }

    fn across(self, rail: Rail) -> Group<'a> {
        Group { domain: self.domain, rail: Some(rail), me: self.me.part, size: self.parts() }
    }
}
