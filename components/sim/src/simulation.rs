//! Runs jobs to their end, one rank's turn at a time.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use allhands_matching::Endpoint;
use allhands_schedule::{Collective, Progress, Rank, Schedule, Transport};
use fastrand::Rng;

use crate::link::SimulatedLink;
use crate::request::{Post, Request};
use crate::world::World;
use crate::{Delivery, Error, Job, Layout, Sum, Traffic, Violation};

/// How to run some jobs. Equal simulations take the same course.
#[derive(Clone, Copy, Debug)]
pub struct Simulation {
    /// Decides the order of starts, turns and arrivals.
    pub seed: u64,
    /// How the transport behaves.
    pub delivery: Delivery,
    /// How often each job is posted, each time with new inputs.
    pub posts: usize,
    /// A rank that starts only once no other can go on without it.
    pub late_rank: Option<Rank>,
    /// Makes each schedule, for the given owner.
    pub schedule: fn(u32) -> Schedule,
}

/// What a correct run did.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// What moved.
    pub traffic: Traffic,
    /// Every way in which some element of a reduction was computed.
    pub sums: BTreeSet<Sum>,
}

impl Simulation {
    /// One post, without delays.
    pub const PROMPT: Self =
        Self { seed: 0, delivery: Delivery::PROMPT, posts: 1, late_rank: None, schedule: Schedule::of };

    /// One post, on one of [`Delivery::all`].
    pub fn seeded(seed: u64) -> Self {
        let deliveries: Vec<_> = Delivery::all().collect();
        Self { seed, delivery: deliveries[Rng::with_seed(seed).usize(..deliveries.len())], ..Self::PROMPT }
    }

    /// Runs all jobs at once, and checks every step and every result.
    pub fn run(&self, layout: &Layout, jobs: &[Job]) -> Result<Outcome, Error> {
        let world = Rc::new(RefCell::new(World::new(layout, self.delivery, self.seed)));
        let mut endpoints: Vec<_> = (0..layout.ranks() as Rank).map(|me| SimulatedLink::endpoint(&world, me)).collect();
        let posts_of =
            |index: usize| (0..self.posts).map(move |post| Post::new(index, post, jobs[index].members.len()));
        let posts: Vec<Vec<Post>> = (0..jobs.len()).map(|index| posts_of(index).collect()).collect();
        let mut requests: Vec<Vec<Request>> = (0..layout.ranks()).map(|_| Vec::new()).collect();
        for (job, posts) in jobs.iter().zip(&posts) {
            for (member, rank) in job.members.iter().enumerate() {
                let own = &mut requests[*rank as usize];
                let schedule = (self.schedule)(own.len() as u32);
                own.push(Request::new(job, member, posts, schedule, &mut world.borrow_mut().memory));
            }
        }
        let mut run_without = |absent: Option<Rank>| {
            while let Some(rank) = { world.borrow_mut().next_turn() } {
                if Some(rank) != absent {
                    let outcome = take_turn(&mut endpoints[rank as usize], &mut requests[rank as usize]);
                    outcome.map_err(|violation| violation.on(rank))?;
                }
            }
            Ok::<(), Error>(())
        };
        if let Some(late) = self.late_rank {
            run_without(Some(late))?;
            world.borrow_mut().network.wake(late);
        }
        run_without(None)?;
        check_final_state(&world.borrow(), &endpoints, &requests)?;
        let sums = requests.iter().flatten().flat_map(|request| request.sums.iter().flatten());
        Ok(Outcome { sums: sums.map(|(_, sum)| *sum).collect(), traffic: world.borrow().traffic.clone() })
    }
}

fn take_turn(endpoint: &mut Endpoint<SimulatedLink>, requests: &mut [Request]) -> Result<(), Violation> {
    let SimulatedLink { world, me } = endpoint.link();
    let world = world.clone();
    let me = *me;
    endpoint.poll();
    wake_tasks(endpoint, requests);
    let mut needs_turn = false;
    for request in requests.iter_mut().filter(|request| !request.is_done()) {
        // Every post is polled before its start, when it must do nothing.
        let was_started = request.is_started;
        needs_turn |= request.poll(endpoint)? != Progress::Blocked || !was_started;
        let World { network, memory, .. } = &mut *world.borrow_mut();
        if !was_started && (!network.delivery.delays || network.rng.u8(..3) == 0) {
            request.start(memory);
        }
    }
    if wake_tasks(endpoint, requests) || needs_turn {
        world.borrow_mut().network.wake(me);
    }
    world.borrow_mut().violation.take().map_or(Ok(()), Err)
}

/// Says whether any operation had ended.
fn wake_tasks(endpoint: &mut Endpoint<SimulatedLink>, requests: &mut [Request]) -> bool {
    let mut has_woken = false;
    while let Some(token) = endpoint.next_completion() {
        requests[token.owner as usize].schedule.wake(token);
        has_woken = true;
    }
    has_woken
}

/// When nothing moves any more, all must have finished, left nothing behind, and added in one order.
fn check_final_state(
    world: &World,
    endpoints: &[Endpoint<SimulatedLink>],
    requests: &[Vec<Request>],
) -> Result<(), Error> {
    for (rank, own) in (0..).zip(requests) {
        if let Some(stuck) = own.iter().find(|request| !request.is_done()) {
            let awaited: BTreeSet<_> = stuck.schedule.awaited().collect();
            return Err(Violation::Deadlock { awaited: awaited.into_iter().collect() }.on(rank));
        }
    }
    if let Some((from, to)) = world.leftover() {
        return Err(Violation::Unreceived { from }.on(to));
    }
    if let Some(rank) = endpoints.iter().position(Endpoint::has_operations) {
        return Err(Violation::Contract("a call finishes while an operation is pending").on(rank as Rank));
    }
    if let Some(rank) = world.send_buffers.iter().position(|send_buffers| !send_buffers.is_empty()) {
        return Err(Violation::Contract("a send buffer is never handed back").on(rank as Rank));
    }
    for request in requests.iter().flatten().filter(|request| request.job.operation.collective == Collective::Allreduce)
    {
        let job = request.job;
        let sums = &request.sums;
        if requests[job.members[0] as usize].iter().any(|first| std::ptr::eq(first.job, job) && first.sums != *sums) {
            return Err(Violation::OrderDiffers.on(job.members[request.member]));
        }
    }
    Ok(())
}
