//! Ranks on the simulator's link, with virtual addresses and symbolic data.

use allhands_matching::Endpoint;
use allhands_schedule::{Rank, Region};
use allhands_sim::{Delivery, SimulatedLink, Testbed};

use super::{Link, Node, Pattern, Platform, Setup};
use crate::job::Job;

/// The lowest bits of a seed also pick the link's other freedoms.
pub const SEEDS: u64 = 16;

pub fn start(setup: Setup, ranks: usize) -> (Job, Testbed) {
    let Setup { rig, budget, seed } = setup;
    let Link::Simulator(protocol) = rig.link else { panic!("{} is not simulated", rig.name) };
    let slots = if seed & 1 > 0 { 2 } else { usize::MAX };
    let delivery = Delivery { budget, slots, protocol, offers_send_buffers: seed & 2 > 0, delays: seed >= 4 };
    let testbed = Testbed::new(ranks, delivery, seed);
    let nodes = (0..ranks as Rank).map(|rank| Box::new(testbed.endpoint(rank)) as _).collect();
    (Job::new(nodes, Box::new(testbed.clone())), testbed)
}

impl Node for Endpoint<SimulatedLink> {
    fn has_delivered(&mut self) -> bool {
        true
    }
}

impl Platform for Testbed {
    fn allocate(&mut self, _: Rank, len: usize) -> Region {
        Testbed::allocate(self, len)
    }

    fn free_all(&mut self) {}

    fn fill(&mut self, region: Region, pattern: Pattern) {
        Testbed::fill(self, region, pattern.into());
    }

    fn holds(&self, region: Region, pattern: Pattern) -> bool {
        Testbed::holds(self, region, pattern.into())
    }

    fn pass_time(&mut self) {
        Testbed::pass_time(self).unwrap();
    }

    fn note_exit(&mut self, rank: Rank) {
        self.disconnect(rank);
    }
}
