//! All ranks' memory, and the messages between them.
//!
//! A payload is here from its send until its receiver has released it or has it in a destination. It is read as late
//! as its [`Protocol`] allows, so a sender that touches its data too early gives a wrong result.

use std::collections::VecDeque;

use allhands_matching::{Data, Envelope, Event, Memory as Lending, Message, Placement, Transfer};
use allhands_schedule::{Destination, Fault, OperationId, Rank, Region};
use fastrand::Rng;
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::memory::Memory;
use crate::network::{Happening, Network};
use crate::{Delivery, Layout, Protocol, Traffic, Violation};

struct Payload {
    from: Rank,
    to: Rank,
    envelope: Envelope,
    /// The receiver's copy.
    copy: Region,
    is_readable: bool,
    /// The sender's memory and its send, while that is in flight.
    source: Option<(Region, OperationId)>,
    /// Where a fetch is bringing it.
    destination: Option<Region>,
    is_revoked: bool,
}

/// All that one rank gets from another.
#[derive(Default)]
struct Connection {
    arrived: VecDeque<usize>,
    slots_used: usize,
}

#[derive(Default)]
struct Inbox {
    connections: FxHashMap<Rank, Connection>,
    events: Vec<Event>,
    /// The bytes of the copies that it has been sent and has not released.
    held_bytes: usize,
}

pub(crate) struct World {
    pub memory: Memory,
    pub network: Network,
    pub traffic: Traffic,
    /// The send buffers that are in use, by rank.
    pub send_buffers: Vec<Vec<Region>>,
    /// The first rule that was broken. The schedule only gets a fault.
    pub violation: Option<Violation>,
    payloads: Slab<Payload>,
    inboxes: Vec<Inbox>,
    /// The links that are broken, by the rank that finds them so and its peer.
    faults: FxHashMap<(Rank, Rank), Fault>,
}

impl World {
    pub fn new(layout: &Layout, delivery: Delivery, seed: u64) -> Self {
        Self {
            memory: Memory::default(),
            network: Network::new(layout.ranks(), delivery, Rng::with_seed(seed)),
            traffic: Traffic::new(layout),
            send_buffers: vec![Vec::new(); layout.ranks()],
            violation: None,
            payloads: Slab::new(),
            inboxes: (0..layout.ranks()).map(|_| Inbox::default()).collect(),
            faults: FxHashMap::default(),
        }
    }

    pub fn ranks(&self) -> usize {
        self.inboxes.len()
    }

    /// Keeps a violation for the simulation to report.
    pub fn note<T>(&mut self, outcome: Result<T, Violation>) -> Option<T> {
        outcome.map_err(|violation| self.violation.get_or_insert(violation)).ok()
    }

    /// Lets time pass until some rank has its turn.
    pub fn next_turn(&mut self) -> Option<Rank> {
        loop {
            match self.network.next()? {
                Happening::Turn(rank) => return Some(rank),
                happening => self.carry_out(happening),
            }
        }
    }

    /// The ends of a message with data that was sent and not consumed, if there is one.
    pub fn leftover(&self) -> Option<(Rank, Rank)> {
        let mut payloads = self.payloads.iter().map(|(_, payload)| payload);
        payloads
            .find(|payload| payload.envelope.kind.has_data() || payload.envelope.kind.is_point_to_point())
            .map(|payload| (payload.from, payload.to))
    }

    /// Why a rank's link to a peer is broken, if it is.
    pub fn fault(&self, rank: Rank, peer: Rank) -> Option<Fault> {
        self.faults.get(&(rank, peer)).copied()
    }

    /// See [`Testbed::break_link`](crate::Testbed::break_link).
    pub fn break_link(&mut self, rank: Rank, peer: Rank, fault: Fault) {
        self.faults.insert((rank, peer), fault);
        self.revoke(fault, |payload, _| (payload.from, payload.to) == (rank, peer));
        self.tell(rank, Event::Ready(peer));
    }

    pub fn send(
        &mut self,
        from: Rank,
        to: Rank,
        envelope: &Envelope,
        data: Data,
        send: Option<OperationId>,
    ) -> Result<Transfer, Fault> {
        if let Some(fault) = self.fault(from, to) {
            return Err(fault);
        }
        let Delivery { slots, protocol, .. } = self.network.delivery;
        if from == to {
            self.violation.get_or_insert(Violation::Contract("a rank sends to itself"));
        }
        let connection = self.connection(from, to);
        if connection.slots_used == slots {
            return Ok(Transfer::Busy);
        }
        connection.slots_used += 1;
        self.traffic.count_message(from, to, envelope.len);

        let stays =
            protocol == Protocol::Rendezvous || protocol == Protocol::InPlace && data.memory == Lending::UntilReleased;
        let source = send.filter(|_| stays).map(|send| (data.region, send));
        let copy = self.memory.allocate(envelope.len);
        let is_readable = source.is_none() || protocol != Protocol::Rendezvous;
        let payload =
            Payload { from, to, envelope: *envelope, copy, is_readable, source, destination: None, is_revoked: false };
        let id = self.payloads.insert(payload);
        if is_readable {
            self.hold(to, envelope.len);
        }
        if source.is_none() {
            if !self.send_buffers[from as usize].contains(&data.region) {
                self.traffic.copied[from as usize] += envelope.len;
            }
            self.transfer(id, data.region, None);
        }
        self.later(Happening::Arrival(id));
        Ok(if source.is_some() { Transfer::InFlight } else { Transfer::Done })
    }

    /// A broken link still gives all that was on its way.
    pub fn receive(&mut self, from: Rank, to: Rank) -> Result<Option<Message>, Fault> {
        match self.fault(to, from) {
            Some(fault) if self.connection(from, to).slots_used == 0 => Err(fault),
            _ => Ok(self.next_arrived(from, to)),
        }
    }

    pub fn senders_to(&self, rank: Rank) -> impl Iterator<Item = Rank> {
        let connections = self.inboxes[rank as usize].connections.iter();
        connections.filter(|(_, connection)| !connection.arrived.is_empty()).map(|(from, _)| *from)
    }

    fn next_arrived(&mut self, from: Rank, to: Rank) -> Option<Message> {
        let slots = self.network.delivery.slots;
        let connection = self.inboxes[to as usize].connections.get_mut(&from)?;
        let id = connection.arrived.pop_front()?;
        connection.slots_used -= 1;
        if connection.slots_used + 1 == slots {
            self.tell(from, Event::Ready(to));
        }
        let Payload { envelope, is_readable, .. } = self.payloads[id];
        Some(Message { envelope, payload: id as u64, is_readable })
    }

    /// Where there are delays, some fetches end at once, as from a socket that has all the data.
    pub fn fetch(
        &mut self,
        id: usize,
        destination: Destination,
        receive: OperationId,
    ) -> Result<Option<Placement>, Fault> {
        if let Destination::Host(region) | Destination::Device(region) = destination {
            self.payloads[id].destination = Some(region);
        }
        if self.network.delivery.delays && self.network.rng.u8(..4) == 0 {
            return self.finish_fetch(id).map(Some);
        }
        self.later(Happening::Fetched(id, receive));
        Ok(None)
    }

    /// The receiver's copy, as of now.
    pub fn read(&mut self, id: usize) -> Region {
        if let Some((source, _)) = self.payloads[id].source {
            self.transfer(id, source, None);
        }
        self.payloads[id].copy
    }

    pub fn release(&mut self, id: usize) -> Result<(), Fault> {
        self.end_send(id, Ok(()));
        let payload = self.payloads.remove(id);
        self.memory.free(payload.copy);
        if payload.is_readable {
            self.inboxes[payload.to as usize].held_bytes -= payload.envelope.len;
        }
        if payload.is_revoked { Err(Fault::Revoked(payload.from)) } else { Ok(()) }
    }

    /// A send is revoked. A fetch only goes on to its end.
    pub fn abort(&mut self, rank: Rank, operation: OperationId) {
        self.revoke(Fault::Cancelled, |payload, send| payload.from == rank && send == operation);
    }

    pub fn next_event(&mut self, rank: Rank) -> Option<Event> {
        self.inboxes[rank as usize].events.pop()
    }

    /// Fails some of the sends that are in flight, and takes their data back.
    fn revoke(&mut self, fault: Fault, is_chosen: impl Fn(&Payload, OperationId) -> bool) {
        let is_revoked = |payload: &Payload| payload.source.is_some_and(|(_, send)| is_chosen(payload, send));
        let ids: Vec<_> = self.payloads.iter().filter(|(_, payload)| is_revoked(payload)).map(|(id, _)| id).collect();
        for id in ids {
            self.payloads[id].is_revoked = true;
            self.end_send(id, Err(fault));
        }
    }

    fn later(&mut self, happening: Happening) {
        if let Some(now) = self.network.delay(happening) {
            self.carry_out(now);
        }
    }

    fn carry_out(&mut self, happening: Happening) {
        match happening {
            Happening::Turn(_) => unreachable!("turns are the simulation's"),
            Happening::Arrival(id) => {
                let Payload { from, to, .. } = self.payloads[id];
                self.connection(from, to).arrived.push_back(id);
                self.tell(to, Event::Ready(from));
            }
            Happening::Fetched(id, receive) => {
                let to = self.payloads[id].to;
                let outcome = self.finish_fetch(id);
                self.tell(to, Event::Fetched(receive, outcome));
            }
        }
    }

    fn finish_fetch(&mut self, id: usize) -> Result<Placement, Fault> {
        let Payload { to, envelope, source, destination, .. } = self.payloads[id];
        if let Some((source, _)) = source {
            self.transfer(id, source, destination);
            self.end_send(id, Ok(()));
        }
        if source.is_none() || destination.is_some() {
            return self.release(id).map(|()| Placement::InDestination);
        }
        self.payloads[id].is_readable = true;
        self.hold(to, envelope.len);
        Ok(Placement::Readable)
    }

    /// Brings the data to a destination, or else to the receiver's copy.
    fn transfer(&mut self, id: usize, data: Region, destination: Option<Region>) {
        let Payload { from, to, copy, .. } = self.payloads[id];
        if data.is_empty() {
            return;
        }
        let read = self.memory.read(data);
        let Some(mut runs) = self.note(read) else { return };
        let crossings = self.traffic.crossings(from, to);
        for run in &mut runs {
            run.value.hops = std::array::from_fn(|level| run.value.hops[level].saturating_add(crossings[level]));
        }
        let Some(destination) = destination else { return self.memory.fill(copy, runs) };
        self.traffic.copied[to as usize] += destination.len();
        let written = self.memory.write(destination, &runs);
        self.note(written);
    }

    fn end_send(&mut self, id: usize, outcome: Result<(), Fault>) {
        if let Some((_, send)) = self.payloads[id].source.take() {
            self.tell(self.payloads[id].from, Event::Sent(send, outcome));
        }
    }

    fn hold(&mut self, rank: Rank, bytes: usize) {
        let held = &mut self.inboxes[rank as usize].held_bytes;
        *held += bytes;
        let most = &mut self.traffic.most_held[rank as usize];
        *most = (*most).max(*held);
    }

    fn tell(&mut self, rank: Rank, event: Event) {
        self.inboxes[rank as usize].events.push(event);
        self.network.wake(rank);
    }

    fn connection(&mut self, from: Rank, to: Rank) -> &mut Connection {
        self.inboxes[to as usize].connections.entry(from).or_default()
    }
}
