//! Gives the NCCL calls of plain posts one order on all ranks, across all communicators. NCCL can deadlock otherwise.
//!
//! This is Skeen's atomic multicast. Each rank proposes a time for a call, the coordinator picks the latest, and a rank runs
//! its calls one by one in the order of their times. A proposal holds up the later calls until its time is known, so it is
//! made only once all members have posted the call. They then need only to poll.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone, Default)]
pub(super) struct LaunchOrder(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    /// The latest time that this rank has proposed or been told.
    clock: u64,
    /// The time and the name of each call that has not ended.
    calls: BTreeSet<(u64, u64)>,
}

/// One call's place, which it gives up when this is dropped.
pub(super) struct Place {
    order: LaunchOrder,
    time: u64,
    call: u64,
}

impl LaunchOrder {
    /// `call` is a name that all members have for it.
    pub fn propose(&self, call: u64) -> Place {
        let mut queue = self.queue();
        queue.clock += 1;
        let time = queue.clock;
        queue.calls.insert((time, call));
        Place { order: self.clone(), time, call }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place {
    pub fn time(&self) -> u64 {
        self.time
    }

    /// Takes the latest of all members' proposals.
    pub fn agree(&mut self, time: u64) {
        let mut queue = self.order.queue();
        queue.calls.remove(&(self.time, self.call));
        queue.calls.insert((time, self.call));
        queue.clock = queue.clock.max(time);
        self.time = time;
    }

    /// Once its time is agreed: whether the call may run.
    pub fn is_first(&self) -> bool {
        self.order.queue().calls.first() == Some(&(self.time, self.call))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.order.queue().calls.remove(&(self.time, self.call));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLS: usize = 12;

    /// One member's part in one call.
    enum Part {
        Posted,
        Proposed(Place),
        Agreed(Place),
        Running(Place),
        Ended,
    }

    struct Call {
        /// With their ranks.
        parts: Vec<(usize, Part)>,
        latest_proposal: u64,
    }

    /// As with NCCL, a call ends only once it runs on all its members.
    fn step(orders: &[LaunchOrder], name: usize, call: &mut Call, member: usize) {
        let have_proposed = call.parts.iter().all(|(_, part)| !matches!(part, Part::Posted));
        let have_launched = call.parts.iter().all(|(_, part)| matches!(part, Part::Running(_) | Part::Ended));
        let (rank, part) = &mut call.parts[member];
        *part = match std::mem::replace(part, Part::Ended) {
            Part::Posted => {
                let place = orders[*rank].propose(name as u64);
                call.latest_proposal = call.latest_proposal.max(place.time());
                Part::Proposed(place)
            }
            Part::Proposed(mut place) if have_proposed => {
                place.agree(call.latest_proposal);
                Part::Agreed(place)
            }
            Part::Agreed(place) if place.is_first() => Part::Running(place),
            Part::Running(_place) if have_launched => Part::Ended,
            unchanged => unchanged,
        };
    }

    #[test]
    fn calls_of_overlapping_groups_run_one_at_a_time_and_all_end() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut below = |limit: usize| random.usize(..limit);
            let ranks = 2 + below(5);
            let orders = Vec::from_iter((0..ranks).map(|_| LaunchOrder::default()));
            let mut calls = Vec::from_iter((0..CALLS).map(|_| {
                let first = below(ranks);
                let parts = (0..2 + below(ranks - 1)).map(|member| ((first + member) % ranks, Part::Posted)).collect();
                Call { parts, latest_proposal: 0 }
            }));
            let mut steps = 0;
            while !calls.iter().flat_map(|call| &call.parts).all(|(_, part)| matches!(part, Part::Ended)) {
                let name = below(CALLS);
                let member = below(calls[name].parts.len());
                step(&orders, name, &mut calls[name], member);
                let rank = calls[name].parts[member].0;
                let parts = calls.iter().flat_map(|call| &call.parts);
                let running = parts.filter(|(owner, part)| *owner == rank && matches!(part, Part::Running(_)));
                assert!(running.count() <= 1, "two calls run at once with seed {seed}");
                steps += 1;
                assert!(steps < 100_000, "the calls are deadlocked with seed {seed}");
            }
        }
    }
}
