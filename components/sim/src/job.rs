//! One collective on one team, planned for every member.

use allhands_cl::Choice;
use allhands_schedule::{MAX_MESSAGE_BYTES, MAX_NETWORK_MESSAGE_BYTES, Plan, Rank, Task};
use allhands_settings::Tuning;

use crate::reference::{Role, roles};
use crate::{Error, Layout, Operation, Violation};

/// An operation with the plans that carry it out.
pub struct Job {
    /// The algorithm.
    pub choice: Choice,
    /// Each member's plan. Others may be put in their place.
    pub plans: Vec<Plan>,
    pub(crate) members: Vec<Rank>,
    pub(crate) operation: Operation,
    pub(crate) roles: Vec<Role>,
}

impl Job {
    /// Plans an operation on the team of `members`, which has at least one.
    pub fn new(layout: &Layout, members: Vec<Rank>, operation: Operation, tuning: &Tuning) -> Result<Self, Error> {
        let topology = layout.topology(&members);
        let roles = roles(&operation, members.len());
        let policy = layout.policy(tuning);
        let choice = policy.choose(topology.group(0), &roles[0].call).map_err(|refusal| Error::Declined(refusal.0))?;
        let plan = |(me, role): (usize, &Role)| {
            // Members need not agree on which kind of plan they use.
            let planned = match me % 3 {
                2 => policy.plan(topology.group(me), &role.call).ok(),
                _ => policy.plan_for_any_counts(topology.group(me), &role.call).ok().map(|(planned, _)| planned),
            };
            let agrees = |other: Choice| std::ptr::eq(other.algorithm, choice.algorithm) && other.radix == choice.radix;
            let agreed = planned.filter(|planned| agrees(planned.choice));
            let plan = agreed.ok_or(Violation::ChoiceDiffers.on(members[me]))?.plan;
            if !plan.graph(0).tasks().iter().all(|task| fits_its_links(task, members[me], layout)) {
                return Err(Violation::Contract("a message is too large for its link").on(members[me]));
            }
            Ok(plan)
        };
        let plans = roles.iter().enumerate().map(plan).collect::<Result<_, _>>()?;
        Ok(Self { choice, plans, members, operation, roles })
    }

    /// Plans an operation on all ranks of a layout.
    pub fn on_all(layout: &Layout, operation: Operation, tuning: &Tuning) -> Result<Self, Error> {
        Self::new(layout, (0..layout.ranks() as Rank).collect(), operation, tuning)
    }
}

fn fits_its_links(task: &Task, me: Rank, layout: &Layout) -> bool {
    let node_of = |rank: Rank| layout.locations[rank as usize][0];
    let is_remote = task.targets.iter().all(|lane| node_of(lane.rank) != node_of(me));
    task.len.min(task.streaming.chunk) <= if is_remote { MAX_NETWORK_MESSAGE_BYTES } else { MAX_MESSAGE_BYTES }
}
