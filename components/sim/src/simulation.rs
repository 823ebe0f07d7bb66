//! Runs jobs to their end, one rank's turn at a time.

use std::collections::BTreeSet;

use allhands_schedule::{Collective, Progress, Rank, Schedule};
use fastrand::Rng;

use crate::endpoint::World;
use crate::memory::Memory;
use crate::network::Network;
use crate::request::{Post, Request};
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
    /// Makes each schedule.
    pub schedule: fn() -> Schedule,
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
    pub const PROMPT: Self = Self { seed: 0, delivery: Delivery::PROMPT, posts: 1, schedule: Schedule::default };

    /// One post, on one of [`Delivery::all`].
    pub fn seeded(seed: u64) -> Self {
        let deliveries: Vec<_> = Delivery::all().collect();
        Self { seed, delivery: deliveries[Rng::with_seed(seed).usize(..deliveries.len())], ..Self::PROMPT }
    }

    /// Runs all jobs at once, and checks every step and every result.
    pub fn run(&self, layout: &Layout, jobs: &[Job]) -> Result<Outcome, Error> {
        let mut world = World {
            memory: Memory::default(),
            network: Network::new(layout.ranks(), self.delivery, Rng::with_seed(self.seed)),
            traffic: Traffic::new(layout),
            send_buffers: vec![Vec::new(); layout.ranks()],
        };
        let posts_of =
            |index: usize| (0..self.posts).map(move |post| Post::new(index, post, jobs[index].members.len()));
        let posts: Vec<Vec<Post>> = (0..jobs.len()).map(|index| posts_of(index).collect()).collect();
        let mut requests: Vec<Vec<Request>> = (0..layout.ranks()).map(|_| Vec::new()).collect();
        for (job, posts) in jobs.iter().zip(&posts) {
            for (member, rank) in job.members.iter().enumerate() {
                requests[*rank as usize].push(Request::new(job, member, posts, (self.schedule)(), &mut world.memory));
            }
        }
        while let Some(rank) = world.network.next_turn() {
            take_turn(&mut world, rank, &mut requests[rank as usize]).map_err(|violation| violation.on(rank))?;
        }
        check_final_state(&world, &requests)?;
        let sums = requests.iter().flatten().flat_map(|request| request.sums.iter().flatten());
        Ok(Outcome { sums: sums.map(|(_, sum)| *sum).collect(), traffic: world.traffic })
    }
}

fn take_turn(world: &mut World, rank: Rank, requests: &mut [Request]) -> Result<(), Violation> {
    for request in requests.iter_mut().filter(|request| !request.is_done()) {
        // Every post is polled before its start, when it must do nothing.
        let was_started = request.is_started;
        if request.poll(world)? != Progress::Blocked || !was_started {
            world.network.wake(rank);
        }
        if !was_started && (!world.network.delivery.delays || world.network.rng.u8(..3) == 0) {
            request.start(&mut world.memory);
        }
    }
    Ok(())
}

/// When nothing moves any more, all must have finished, left nothing behind, and added in one order.
fn check_final_state(world: &World, requests: &[Vec<Request>]) -> Result<(), Error> {
    for (rank, own) in (0..).zip(requests) {
        if let Some(stuck) = own.iter().find(|request| !request.is_done()) {
            let awaited: BTreeSet<_> = stuck.schedule.awaited().collect();
            return Err(Violation::Deadlock { awaited: awaited.into_iter().collect() }.on(rank));
        }
    }
    if let Some((from, to)) = world.network.leftover() {
        return Err(Violation::Unreceived { from }.on(to));
    }
    if let Some((from, ..)) = world.network.in_flight.iter().next() {
        return Err(Violation::Contract("a call finishes while a send is in flight").on(*from));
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
