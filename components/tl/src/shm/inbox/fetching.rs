//! The receiver's part in a [single copy](crate::shm::single_copy).

use std::time::Instant;

use allhands_matching::{Event, Placement};
use allhands_schedule::{Destination, Fault, OperationId, Rank};

use super::{Copied, Inbox, Ring};
use crate::buffer::destination_bytes;
use crate::shm::copies::cost;
use crate::shm::single_copy::{Probe, Unreadable};
use crate::shm::slot::INLINE;

/// A fetch whose payload could not be read. Its sender will copy or revoke that, unless it has died.
#[derive(Clone, Copy)]
pub(super) struct Fetch {
    peer: usize,
    from: Rank,
    position: u64,
    operation: OperationId,
}

impl Inbox {
    pub(in crate::shm) fn allow_single_copy(&mut self, is_forced: bool) {
        let Some(segment) = &self.segment else { return };
        for (peer, ring) in self.rings.iter_mut().enumerate() {
            if is_forced {
                ring.feedback.accept();
            } else {
                ring.probe = Some(Probe(segment.probe(peer)));
            }
        }
    }

    /// For a payload that was exposed when it arrived. Without a placement, an event follows.
    pub fn fetch(
        &mut self,
        peer: usize,
        from: Rank,
        position: u64,
        destination: Destination,
        operation: OperationId,
    ) -> Result<Option<Placement>, Fault> {
        let fetch = Fetch { peer, from, position, operation };
        let outcome = self.try_fetch(fetch, destination);
        match outcome {
            Ok(Some(_)) => {}
            Ok(None) => self.fetches.push(fetch),
            Err(_) => self.forget(fetch),
        }
        outcome
    }

    /// Ends the fetches whose senders have copied or revoked their payloads.
    #[inline]
    pub fn poll(&mut self, events: &mut Vec<Event>) {
        if !self.fetches.is_empty() {
            self.poll_fetches(events);
        }
    }

    /// Gives the event of the fetch, if the operation is one.
    pub fn cancel_fetch(&mut self, operation: OperationId) -> Option<Event> {
        let fetch = self.fetches.swap_remove(self.fetches.iter().position(|fetch| fetch.operation == operation)?);
        self.forget(fetch);
        Some(Event::Fetched(operation, Err(Fault::Cancelled)))
    }

    /// Says whether a payload is readable, which an exposed one becomes when its sender copies or revokes it.
    pub(super) fn make_readable(&mut self, peer: usize, from: Rank, position: u64) -> Result<bool, Fault> {
        // The slot of a payload that has been copied out may hold another by now.
        if self.copied.contains_key(&(peer, position)) {
            return Ok(true);
        }
        let ring = &self.rings[peer];
        let place = ring.consumer.slot_of(position);
        let slot = &ring.slots[place];
        let len = slot.envelope().len;
        if len <= INLINE || !ring.payloads[place].is_empty() {
            return Ok(true);
        }
        if !slot.is_exposed() {
            self.follow_reference(peer, from, position, len)?;
        } else if slot.is_revoked() {
            let buffer = self.spare.take(len)?;
            self.keep_copy(peer, position, Copied { buffer, len, is_revoked: true });
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn try_fetch(&mut self, fetch: Fetch, destination: Destination) -> Result<Option<Placement>, Fault> {
        let Fetch { peer, from, position, .. } = fetch;
        if self.make_readable(peer, from, position)? {
            return Ok(Some(Placement::Readable));
        }
        if let Destination::Host(mut region) = destination {
            if self.rings[peer].read_exposed(position, destination_bytes(&mut region)) {
                self.rings[peer].free(position);
                return Ok(Some(Placement::InDestination));
            }
        } else {
            let len = destination.bytes();
            let mut buffer = self.spare.take(len)?;
            if self.rings[peer].read_exposed(position, &mut buffer[..len]) {
                self.keep_copy(peer, position, Copied { buffer, len, is_revoked: false });
                return Ok(Some(Placement::Readable));
            }
            self.spare.give(buffer);
        }
        Ok(self.make_readable(peer, from, position)?.then_some(Placement::Readable))
    }

    #[cold]
    fn poll_fetches(&mut self, events: &mut Vec<Event>) {
        for place in (0..self.fetches.len()).rev() {
            let fetch = self.fetches[place];
            let outcome = match self.make_readable(fetch.peer, fetch.from, fetch.position) {
                Ok(false) => continue,
                outcome => outcome.inspect_err(|_| self.forget(fetch)),
            };
            self.fetches.swap_remove(place);
            events.push(Event::Fetched(fetch.operation, outcome.map(|_| Placement::Readable)));
        }
    }

    fn keep_copy(&mut self, peer: usize, position: u64, copy: Copied) {
        self.rings[peer].free(position);
        self.copied.insert((peer, position), copy);
    }

    fn forget(&mut self, Fetch { peer, from, position, .. }: Fetch) {
        let _ = self.release(peer, from, position);
    }
}

impl Ring {
    /// Says whether the buffer now holds the payload. One failure is enough to refuse this sender's for good.
    fn read_exposed(&self, position: u64, buffer: &mut [u8]) -> bool {
        if self.feedback.read_cost().is_none() {
            return false;
        }
        let slot = &self.slots[self.consumer.slot_of(position)];
        let started = Instant::now();
        let outcome = slot.remote().read(buffer);
        // The sender's buffer may have changed or gone since, which says nothing about later reads. Its cookie has not.
        if outcome != Err(Unreadable::Sender) && (!slot.is_exposed() || slot.is_revoked()) {
            return false;
        }
        match outcome {
            Ok(()) => self.feedback.report(cost(started.elapsed(), buffer.len())),
            Err(_) => self.feedback.refuse(),
        }
        outcome.is_ok()
    }
}
