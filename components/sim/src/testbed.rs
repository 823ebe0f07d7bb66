//! The simulated world without schedules, for tests that call the transport themselves.

use std::cell::RefCell;
use std::rc::Rc;

use allhands_matching::Endpoint;
use allhands_schedule::{Executor, Fault, Rank, Region};

use crate::data::{Contributions, Run, covers};
use crate::executor::SimulatedExecutor;
use crate::world::World;
use crate::{Delivery, Layout, SimulatedLink, Violation};

/// Ranks with a link between each two, and their virtual memory. Clones share all of it.
#[derive(Clone)]
pub struct Testbed(Rc<RefCell<World>>);

impl Testbed {
    /// Equal arguments and equal calls take the same course.
    pub fn new(ranks: usize, delivery: Delivery, seed: u64) -> Self {
        Self(Rc::new(RefCell::new(World::new(&Layout::even(ranks, ranks), delivery, seed))))
    }

    /// A rank's transport. Each rank may have only one.
    pub fn endpoint(&self, rank: Rank) -> Endpoint<SimulatedLink> {
        SimulatedLink::endpoint(&self.0, rank)
    }

    /// What copies a rank's data.
    pub fn executor(endpoint: &mut Endpoint<SimulatedLink>) -> impl Executor<Transport = Endpoint<SimulatedLink>> {
        SimulatedExecutor { endpoint, element: 1 }
    }

    /// Uninitialised memory at a virtual address, which must never be dereferenced.
    pub fn allocate(&self, len: usize) -> Region {
        self.0.borrow_mut().memory.allocate(len)
    }

    /// Fills a whole buffer with data that differs for each `pattern`, and from byte to byte.
    pub fn fill(&self, buffer: Region, pattern: u64) {
        let data = (!buffer.is_empty()).then(|| Run::input(pattern, 0, 0..buffer.len()));
        self.0.borrow_mut().memory.fill(buffer, data.into_iter().collect());
    }

    /// Whether a region has just what [`fill`](Self::fill) would put there.
    pub fn holds(&self, region: Region, pattern: u64) -> bool {
        let runs = self.0.borrow().memory.peek(region);
        let is_right = |run: &Run| run.origin == run.start && run.value.contributions == Contributions::of(pattern, 0);
        covers(&runs, region.len()) && runs.iter().all(is_right)
    }

    /// Lets some of the messages and fetches that are on their way arrive, and reports a rule that was broken.
    pub fn pass_time(&self) -> Result<(), Violation> {
        let mut world = self.0.borrow_mut();
        world.next_turn();
        world.violation.take().map_or(Ok(()), Err)
    }

    /// From now on `rank`'s sends to `peer` fail, and so do its receives once all that was sent has arrived. Without
    /// memory it gets no send buffer for that peer either.
    pub fn break_link(&self, rank: Rank, peer: Rank, fault: Fault) {
        self.0.borrow_mut().break_link(rank, peer, fault);
    }

    /// Loses all of a rank's connections, as its exit would.
    pub fn disconnect(&self, rank: Rank) {
        let ranks = self.0.borrow().ranks() as Rank;
        for peer in (0..ranks).filter(|peer| *peer != rank) {
            self.break_link(rank, peer, Fault::Lost(peer));
            self.break_link(peer, rank, Fault::Lost(rank));
        }
    }
}
