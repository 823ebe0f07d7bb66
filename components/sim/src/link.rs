//! The simulated world as one rank's link. The real matching and flow control run on top of it.

use std::cell::RefCell;
use std::rc::Rc;

use allhands_matching::{Data, Endpoint, Envelope, Event, Link, Message, Placement, SendBuffers, Share, Transfer};
use allhands_schedule::{Borrowed, Destination, Fault, Lane, OperationId, Rank, Region};

use crate::world::World;

/// One rank's link. A [`Testbed`](crate::Testbed) hands them out.
pub struct SimulatedLink {
    pub(crate) world: Rc<RefCell<World>>,
    pub(crate) me: Rank,
}

impl SimulatedLink {
    pub(crate) fn endpoint(world: &Rc<RefCell<World>>, me: Rank) -> Endpoint<Self> {
        Endpoint::new(Self { world: world.clone(), me }, world.borrow().ranks())
    }
}

impl Link for SimulatedLink {
    fn share(&self, _: Rank) -> Share {
        let world = self.world.borrow();
        Share::of(world.network.delivery.budget, world.ranks() - 1)
    }

    fn send(
        &mut self,
        to: Rank,
        envelope: &Envelope,
        data: Data,
        operation: Option<OperationId>,
    ) -> Result<Transfer, Fault> {
        self.world.borrow_mut().send(self.me, to, envelope, data, operation)
    }

    fn receive(&mut self, from: Rank) -> Result<Option<Message>, Fault> {
        self.world.borrow_mut().receive(from, self.me)
    }

    fn find_senders(&mut self, senders: &mut Vec<Rank>) {
        senders.extend(self.world.borrow().senders_to(self.me));
    }

    fn fetch(
        &mut self,
        _: Rank,
        payload: u64,
        destination: Destination,
        operation: OperationId,
    ) -> Result<Option<Placement>, Fault> {
        self.world.borrow_mut().fetch(payload as usize, destination, operation)
    }

    fn read(&self, _: Rank, payload: u64) -> Borrowed<'_> {
        Borrowed::new(self.world.borrow_mut().read(payload as usize))
    }

    fn release(&mut self, _: Rank, payload: u64) -> Result<(), Fault> {
        self.world.borrow_mut().release(payload as usize)
    }

    fn abort(&mut self, _: Rank, operation: OperationId) {
        self.world.borrow_mut().abort(self.me, operation);
    }

    fn poll(&mut self) {}

    fn next_event(&mut self) -> Option<Event> {
        self.world.borrow_mut().next_event(self.me)
    }
}

impl SendBuffers for SimulatedLink {
    unsafe fn take(&mut self, targets: &[Lane], len: usize, is_required: bool) -> Result<Option<Region>, Fault> {
        let world = &mut *self.world.borrow_mut();
        if targets.iter().any(|lane| world.fault(self.me, lane.rank) == Some(Fault::OutOfMemory)) {
            return Err(Fault::OutOfMemory);
        }
        let buffer = (is_required || world.network.delivery.offers_send_buffers).then(|| world.memory.allocate(len));
        world.send_buffers[self.me as usize].extend(buffer);
        Ok(buffer)
    }

    fn give_back(&mut self, buffer: Region) {
        let world = &mut *self.world.borrow_mut();
        world.send_buffers[self.me as usize].retain(|region| *region != buffer);
        world.memory.free(buffer);
    }
}
