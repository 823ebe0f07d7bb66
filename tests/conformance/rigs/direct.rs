//! A link that takes GPU memory, as UCX does where it has CUDA. It copies through the host with the driver's calls.

use std::collections::HashMap;
use std::rc::Rc;

use allhands_matching::{
    Data, Endpoint, Envelope, Event, Link, Memory, Message, Placement, SendBuffers, Share, Transfer,
};
use allhands_schedule::{Borrowed, Destination, Fault, Lane, OperationId, Rank, Region};
use allhands_tl::Links;

use super::Node;
use super::gpu::Arena;

pub struct DirectLink {
    /// Before the copies, which it may use until it is dropped.
    links: Links,
    arena: Rc<Arena>,
    /// The host's copy for each transfer in flight, and the memory that it stands for.
    copies: HashMap<OperationId, (Vec<u8>, Region)>,
}

impl DirectLink {
    pub fn new(links: Links, arena: Rc<Arena>) -> Self {
        Self { links, arena, copies: HashMap::new() }
    }

    fn keep(&mut self, operation: OperationId, mut copy: Vec<u8>, on_device: Region) -> Region {
        // SAFETY: the copy is kept until the operation's transfer has ended.
        let region = unsafe { Region::new(copy.as_mut_ptr(), copy.len()) };
        self.copies.insert(operation, (copy, on_device));
        region
    }

    fn end_fetch(&mut self, operation: OperationId, outcome: Result<Placement, Fault>) {
        if let (Some((copy, destination)), Ok(Placement::InDestination)) = (self.copies.remove(&operation), outcome) {
            self.arena.write(destination, &copy);
        }
    }
}

impl Link for DirectLink {
    fn share(&self, peer: Rank) -> Share {
        self.links.share(peer)
    }

    fn send(
        &mut self,
        to: Rank,
        envelope: &Envelope,
        data: Data,
        operation: Option<OperationId>,
    ) -> Result<Transfer, Fault> {
        assert_eq!(data.memory == Memory::Device, self.arena.contains(data.region), "the kind of memory is wrong");
        let (Memory::Device, Some(id)) = (data.memory, operation) else {
            return self.links.send(to, envelope, data, operation);
        };
        let region = self.keep(id, self.arena.read(data.region), data.region);
        let transfer = self.links.send(to, envelope, Data { region, memory: Memory::Host }, operation);
        if transfer != Ok(Transfer::InFlight) {
            self.copies.remove(&id);
        }
        transfer
    }

    fn receive(&mut self, from: Rank) -> Result<Option<Message>, Fault> {
        self.links.receive(from)
    }

    fn find_senders(&mut self, senders: &mut Vec<Rank>) {
        self.links.find_senders(senders);
    }

    fn fetch(
        &mut self,
        from: Rank,
        payload: u64,
        destination: Destination,
        operation: OperationId,
    ) -> Result<Option<Placement>, Fault> {
        let destination = match destination {
            Destination::Device(region) => Destination::Host(self.keep(operation, vec![0; region.len()], region)),
            on_host => on_host,
        };
        let fetched = self.links.fetch(from, payload, destination, operation);
        if let Some(outcome) = fetched.transpose() {
            self.end_fetch(operation, outcome);
        }
        fetched
    }

    fn read(&self, from: Rank, payload: u64) -> Borrowed<'_> {
        self.links.read(from, payload)
    }

    fn release(&mut self, from: Rank, payload: u64) -> Result<(), Fault> {
        self.links.release(from, payload)
    }

    fn abort(&mut self, peer: Rank, operation: OperationId) {
        self.links.abort(peer, operation);
    }

    fn poll(&mut self) {
        self.links.poll();
    }

    fn next_event(&mut self) -> Option<Event> {
        let event = self.links.next_event()?;
        match event {
            Event::Ready(_) => {}
            Event::Sent(operation, _) => drop(self.copies.remove(&operation)),
            Event::Fetched(operation, outcome) => self.end_fetch(operation, outcome),
        }
        Some(event)
    }

    fn reaches_device_memory(&self, _: Rank) -> bool {
        true
    }
}

impl SendBuffers for DirectLink {
    unsafe fn take(&mut self, targets: &[Lane], len: usize, is_required: bool) -> Result<Option<Region>, Fault> {
        // SAFETY: as the caller promises.
        unsafe { self.links.take(targets, len, is_required) }
    }

    fn give_back(&mut self, buffer: Region) {
        self.links.give_back(buffer);
    }
}

impl Node for Endpoint<DirectLink> {
    fn has_delivered(&mut self) -> bool {
        self.link_mut().links.undelivered().is_empty()
    }
}
