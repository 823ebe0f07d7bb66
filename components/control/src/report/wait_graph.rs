//! Who waits for whom, across all teams.
//!
//! A blocked call is held up by the members that have not arrived, and by any other rank that its waiters still expect
//! data from. Such a rank may be blocked in another call, and so on. The chain ends at a first cause, a rank that waits
//! for nobody, or it comes round to itself, which is a deadlock.
//!
//! A send or a receive is held up by its peer alone. Those that look alike count as one call, and so do a team's
//! receives from any source, which keeps the graph small when thousands wait in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allhands_schedule::Rank;

use crate::description::{Description, PointToPoint, Side};
use crate::history::Record;
use crate::interface::Config;
use crate::message::{RankStatus, WaitStatus};
use crate::surveys::Snapshot;
use crate::team::{TeamInfo, TeamKey};

/// A call in which at least one rank is waiting.
pub(super) struct BlockedCall<'a> {
    pub team: &'a TeamInfo,
    pub call: Record,
    pub waiters: BTreeSet<Rank>,
    pub longest_wait: Duration,
    /// The timeout, if it has run out on some rank.
    pub expired: Option<Duration>,
    /// The ranks that hold the call up.
    pub blockers: BTreeMap<Rank, Arrival>,
    awaited: BTreeSet<Rank>,
    is_on_subset: bool,
}

/// Whether a rank has made a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    Arrived,
    Absent,
    /// Its reply does not say, or it gave none.
    Unknown,
    /// A receive waits for its message.
    HasNotSent,
    /// A send waits for its receive.
    HasNotReceived,
}

/// What the waits that are one call in the graph have in common, besides their team.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CallKey {
    Collective(u64),
    PointToPoint(Description),
    AnySource,
}

impl CallKey {
    fn of(Record { id, description }: Record) -> Self {
        match description.point_to_point() {
            None => Self::Collective(id),
            Some(PointToPoint { peer: None, .. }) => Self::AnySource,
            Some(_) => Self::PointToPoint(description),
        }
    }
}

/// Where the chains from some calls lead.
pub(super) struct Explanation {
    /// The calls on the way, as indices into the graph: those of the cycle, and then the nearest to a first cause.
    pub calls: Vec<usize>,
    /// The surest first.
    pub first_causes: Vec<(Rank, Arrival)>,
    /// Calls that hold each other up, if there are such. Each has a rank that is missing there and waits in the next.
    pub cycle: Vec<(usize, Rank)>,
}

pub(crate) struct WaitGraph<'a> {
    pub(super) config: &'a Config,
    pub(super) snapshot: &'a Snapshot,
    pub(super) dead: BTreeSet<Rank>,
    pub(super) left: BTreeSet<Rank>,
    pub(super) calls: Vec<BlockedCall<'a>>,
    /// Each call's place in `calls`, by its team.
    indices: BTreeMap<(TeamKey, CallKey), usize>,
    /// The calls in which each rank is waiting, unless it is busy with others.
    waits_of: BTreeMap<Rank, Vec<usize>>,
    /// For each call, the number of calls between it and a first cause. A deadlocked one has none.
    depths: Vec<Option<usize>>,
}

impl<'a> WaitGraph<'a> {
    pub fn new(config: &'a Config, snapshot: &'a Snapshot, dead: BTreeSet<Rank>) -> Self {
        let left = snapshot.ranks.values().flat_map(|status| &status.left).copied().collect();
        let mut graph = Self {
            config,
            snapshot,
            dead,
            left,
            calls: Vec::new(),
            indices: BTreeMap::new(),
            waits_of: BTreeMap::new(),
            depths: Vec::new(),
        };
        for status in snapshot.ranks.values() {
            for wait in status.waits.iter().filter(|wait| wait.is_polled()) {
                let Some(team) = snapshot.teams.get(&wait.team) else { continue };
                let index = *graph.indices.entry((wait.team, CallKey::of(wait.call))).or_insert(graph.calls.len());
                if index == graph.calls.len() {
                    graph.calls.push(BlockedCall::new(team, wait));
                }
                graph.calls[index].add_waiter(status.rank, wait);
                if !status.is_busy {
                    graph.waits_of.entry(status.rank).or_default().push(index);
                }
            }
        }
        for call in &mut graph.calls {
            match call.call.description.point_to_point() {
                None => call.find_blockers(snapshot),
                Some(PointToPoint { peer: None, .. }) => call.find_possible_senders(&graph.left),
                Some(transfer) => call.find_other_ends(transfer, snapshot),
            }
        }
        graph.depths = graph.find_depths();
        graph
    }

    /// Whether a rank has not replied, and is not known to have gone.
    pub(super) fn is_silent(&self, rank: Rank) -> bool {
        !self.snapshot.ranks.contains_key(&rank) && !self.dead.contains(&rank) && !self.left.contains(&rank)
    }

    pub fn silent_ranks(&self) -> Vec<Rank> {
        (0..self.config.processes.len() as Rank).filter(|rank| self.is_silent(*rank)).collect()
    }

    /// Follows the chains from these calls.
    pub(super) fn explain(&self, roots: Vec<usize>) -> Explanation {
        let mut seen: BTreeSet<_> = roots.iter().copied().collect();
        let mut first_causes = BTreeMap::new();
        let mut to_visit = roots.clone();
        while let Some(index) = to_visit.pop() {
            for (blocker, arrival) in &self.calls[index].blockers {
                match self.waits_of.get(blocker) {
                    Some(waits) => to_visit.extend(waits.iter().filter(|next| seen.insert(**next))),
                    None => drop(first_causes.entry(*blocker).or_insert(*arrival)),
                }
            }
        }
        let mut first_causes = Vec::from_iter(first_causes);
        // Either kind of rank may be waiting too, only too briefly to be reported as blocked.
        first_causes.sort_by_key(|(rank, _)| (self.has_just_moved(*rank), self.has_last_made_blocked_call(*rank)));
        let deadlocked = roots.into_iter().find(|index| self.depths[*index].is_none());
        let cycle = deadlocked.map_or_else(Vec::new, |index| self.cycle_from(index));
        let in_cycle: BTreeSet<_> = cycle.iter().map(|(index, _)| *index).collect();
        let mut calls = Vec::from_iter(seen);
        calls.sort_by_key(|index| (!in_cycle.contains(index), self.depths[*index]));
        Explanation { calls, first_causes, cycle }
    }

    /// Whether another survey may well lead elsewhere: the chains end at ranks that have just moved, as they do when a
    /// stall ends, or some rank may have stopped waiting, or a busy one may have begun to.
    pub(super) fn is_unsettled(&self, explanation: &Explanation) -> bool {
        let has_end_moved = match explanation.first_causes.first() {
            Some((rank, _)) => self.has_just_moved(*rank),
            None => {
                let mut waiters = explanation.calls.iter().flat_map(|index| &self.calls[*index].waiters);
                waiters.any(|rank| self.has_just_moved(*rank))
            }
        };
        let is_busy_waiter =
            |rank| self.snapshot.ranks.get(rank).is_some_and(|status| status.is_busy && !status.waits.is_empty());
        has_end_moved
            || explanation.first_causes.iter().any(|(rank, _)| is_busy_waiter(rank))
            || self.snapshot.ranks.values().flat_map(|status| &status.waits).any(WaitStatus::may_be_unpolled)
    }

    fn has_just_moved(&self, rank: Rank) -> bool {
        self.snapshot.ranks.get(&rank).is_some_and(|status| status.has_just_moved)
    }

    fn has_last_made_blocked_call(&self, rank: Rank) -> bool {
        let latest = self.snapshot.ranks.get(&rank).and_then(|status| status.positions.first());
        latest.is_some_and(|position| self.indices.contains_key(&(position.team, CallKey::of(position.last))))
    }

    /// Goes backwards from the calls at which a chain ends, so that each edge is looked at once.
    fn find_depths(&self) -> Vec<Option<usize>> {
        let mut held_up_by = BTreeMap::<Rank, Vec<usize>>::new();
        let mut depths = vec![None; self.calls.len()];
        let mut level = Vec::new();
        for (index, call) in self.calls.iter().enumerate() {
            if call.blockers.is_empty() || call.blockers.keys().any(|blocker| !self.waits_of.contains_key(blocker)) {
                level.push(index);
            }
            for blocker in call.blockers.keys() {
                held_up_by.entry(*blocker).or_default().push(index);
            }
        }
        let mut depth = 0;
        while !level.is_empty() {
            level.retain(|index| depths[*index].is_none());
            for index in &level {
                depths[*index] = Some(depth);
            }
            let waiters = level.iter().flat_map(|index| &self.calls[*index].waiters);
            level = waiters.filter_map(|waiter| held_up_by.remove(waiter)).flatten().collect();
            depth += 1;
        }
        depths
    }

    /// Every blocker of a deadlocked call waits in deadlocked calls alone, so any path from one comes round.
    fn cycle_from(&self, mut index: usize) -> Vec<(usize, Rank)> {
        let mut path = Vec::new();
        let mut places = BTreeMap::new();
        while let Some(blocker) = self.calls[index].blockers.keys().next() {
            if let Some(start) = places.insert(index, path.len()) {
                return path.split_off(start);
            }
            path.push((index, *blocker));
            index = self.waits_of[blocker][0];
        }
        Vec::new()
    }
}

impl<'a> BlockedCall<'a> {
    fn new(team: &'a TeamInfo, wait: &WaitStatus) -> Self {
        Self {
            team,
            call: wait.call,
            waiters: BTreeSet::new(),
            longest_wait: Duration::ZERO,
            expired: None,
            blockers: BTreeMap::new(),
            awaited: BTreeSet::new(),
            is_on_subset: wait.is_on_subset,
        }
    }

    fn add_waiter(&mut self, rank: Rank, wait: &WaitStatus) {
        self.waiters.insert(rank);
        self.awaited.extend(&wait.awaited);
        self.longest_wait = self.longest_wait.max(wait.blocked_for);
        self.expired = self.expired.or(wait.expired);
    }

    fn find_blockers(&mut self, snapshot: &Snapshot) {
        for member in self.team.members.iter().filter(|member| !self.waiters.contains(member)) {
            let arrival = snapshot.ranks.get(member).map_or(Arrival::Unknown, |status| self.arrival(status));
            let holds_up = match arrival {
                Arrival::Absent => !self.is_on_subset || self.awaited.contains(member),
                Arrival::Arrived => self.awaited.contains(member) && !is_polling(*member, snapshot),
                _ => self.awaited.contains(member),
            };
            if holds_up {
                self.blockers.insert(*member, arrival);
            }
        }
    }

    /// Any other rank that a sendrecv waits for is its receiver.
    fn find_other_ends(&mut self, PointToPoint { side, peer, .. }: PointToPoint, snapshot: &Snapshot) {
        for &rank in &self.awaited {
            let arrival = match side {
                Side::MatchedReceive if peer == Some(rank) && is_polling(rank, snapshot) => continue,
                Side::MatchedReceive if peer == Some(rank) => Arrival::Arrived,
                Side::Receive if peer == Some(rank) => Arrival::HasNotSent,
                _ => Arrival::HasNotReceived,
            };
            self.blockers.insert(rank, arrival);
        }
    }

    /// If all that are left wait in the same way, one of them stands for all.
    fn find_possible_senders(&mut self, left: &BTreeSet<Rank>) {
        let others = self.team.members.iter().filter(|member| !self.waiters.contains(member) && !left.contains(member));
        self.blockers.extend(others.map(|member| (*member, Arrival::HasNotSent)));
        if self.blockers.is_empty() {
            self.blockers.extend(self.waiters.first().map(|waiter| (*waiter, Arrival::HasNotSent)));
        }
    }

    fn arrival(&self, status: &RankStatus) -> Arrival {
        let Some(position) = status.positions.iter().find(|position| position.team == self.team.key) else {
            return if status.has_more_teams { Arrival::Unknown } else { Arrival::Absent };
        };
        let latest_init = Record { id: Record::ordered_id(position.sequence, 0), ..position.last };
        if position.last.is_at_or_after(self.call.id) || latest_init.is_at_or_after(self.call.id) {
            return Arrival::Arrived;
        }
        match self.call.sequence() {
            Some(sequence) if position.sequence < sequence || position.last.sequence() == Some(sequence) => {
                Arrival::Absent
            }
            _ => Arrival::Unknown,
        }
    }
}

/// A rank that polls one call drives its others too, so it holds up none at which it has arrived.
fn is_polling(rank: Rank, snapshot: &Snapshot) -> bool {
    snapshot.ranks.get(&rank).is_some_and(|status| status.waits.iter().any(|wait| wait.is_polled()))
}
