//! The sender's part in a [single copy](crate::shm::single_copy).

use std::time::{Duration, Instant};

use allhands_matching::{Data, Envelope, Memory, Transfer};
use allhands_schedule::{Fault, OperationId, Region, Traffic};

use super::{Backing, Outbox, take_chunk};
use crate::shm::copies::{CopyChooser, Way, cost};
use crate::shm::pool::{self, lock};
use crate::shm::ring::bits;
use crate::shm::single_copy::{Exposed, Feedback, Probe, SMALLEST_EXPOSED};

/// A receiver that has read nothing for this long is late, and must not hold its sender up.
const PATIENCE: Duration = Duration::from_micros(200);

/// What a sender knows about its single copies to one peer.
pub(super) struct SingleCopies {
    chooser: CopyChooser,
    feedback: Feedback,
    exposed: Exposed,
    /// The exposed slots at the latest poll, and since when none of them has been read.
    unread: (u64, Instant),
}

impl Outbox {
    pub(in crate::shm) fn allow_single_copy(&mut self, is_forced: bool, first_cookie: u64) {
        let Some(Backing { segment, .. }) = &self.backing else { return };
        Probe(segment.probe(segment.me)).publish(self.probed_cookie.insert(Box::new(first_cookie)));
        for (peer, ring) in self.rings.iter_mut().enumerate() {
            ring.single_copies = Some(Box::new(SingleCopies {
                chooser: CopyChooser::new(is_forced),
                feedback: Feedback(segment.feedback(segment.me, peer)),
                exposed: Exposed::new(first_cookie),
                unread: (0, Instant::now()),
            }));
        }
    }

    #[inline]
    pub fn prefers_single_copy(&mut self, peer: usize, len: usize, traffic: Traffic) -> bool {
        let copies = self.rings[peer].single_copies.as_mut().filter(|_| len >= SMALLEST_EXPOSED);
        copies.is_some_and(|copies| copies.chooser.wants(traffic) && copies.feedback.read_cost().is_some())
    }

    /// For a ring that has room.
    #[inline(never)]
    pub(super) fn send_for_single_copy(
        &mut self,
        peer: usize,
        envelope: &Envelope,
        region: Region,
        operation: OperationId,
    ) -> Result<Transfer, Fault> {
        let data = Data { region, memory: Memory::UntilReleased };
        // A shared buffer can be read where it lies.
        let is_private = self.backing.as_ref().is_some_and(|backing| backing.segment.offset_of(region).is_none());
        let ring = &mut self.rings[peer];
        let Some(copies) = ring.single_copies.as_mut().filter(|_| is_private) else {
            ring.single_copies.iter_mut().for_each(|copies| copies.chooser.put_trial_off());
            return self.send_by_reference(peer, envelope, data, Some(operation));
        };
        if copies.chooser.next() == Way::TimedCopy {
            return self.send_timed_copy(peer, envelope, data);
        }
        if ring.exposed == 0 {
            copies.unread = (0, Instant::now());
        }
        let remote = copies.exposed.add(ring.producer.slot(), ring.slots.len(), region);
        ring.exposed |= 1 << ring.producer.slot();
        Ok(self.lend(peer, operation, |slot| slot.write_exposed(envelope, remote)))
    }

    fn send_timed_copy(&mut self, peer: usize, envelope: &Envelope, data: Data) -> Result<Transfer, Fault> {
        let started = Instant::now();
        let transfer = self.send_by_reference(peer, envelope, data, None)?;
        if let (Transfer::Done, Some(copies)) = (transfer, &mut self.rings[peer].single_copies) {
            let read_cost = copies.feedback.read_cost().unwrap_or(u64::MAX);
            copies.chooser.record(cost(started.elapsed(), data.region.len()), read_cost);
        }
        Ok(transfer)
    }

    /// Copies the exposed payloads after all if their receiver is late, or has found that it cannot read them. Says whether
    /// it has tried.
    pub(super) fn copy_if_unread(&mut self, peer: usize) -> bool {
        let ring = &mut self.rings[peer];
        let copies = ring.single_copies.as_mut().expect("the ring has exposed payloads");
        let now = Instant::now();
        let (earlier, since) = copies.unread;
        copies.unread = (ring.exposed, if earlier & !ring.exposed == 0 { since } else { now });
        if now - copies.unread.1 < PATIENCE && copies.feedback.read_cost().is_some() {
            return false;
        }
        for slot in bits(ring.exposed) {
            let outcome = match self.redirect_to_copy(peer, slot) {
                Ok(true) => Ok(()),
                Ok(false) => break,
                Err(fault) => {
                    self.rings[peer].slots[slot].revoke();
                    Err(fault)
                }
            };
            self.events.push(self.rings[peer].end_send(slot, outcome));
        }
        true
    }

    /// Says whether there was a chunk for it. The peer may free the slot at any time, which then frees the chunk too.
    fn redirect_to_copy(&mut self, peer: usize, slot: usize) -> Result<bool, Fault> {
        let Backing { segment, pool } = self.backing.as_ref().expect("a rank with peers has a segment");
        let ring = &mut self.rings[peer];
        let data = ring.single_copies.as_ref().expect("the ring has exposed payloads").exposed.payload(slot);
        let Some(chunk) = take_chunk(segment, &mut lock(pool), data, &mut self.exhausted_since)? else {
            return Ok(false);
        };
        let offset = pool::offset_of(segment, chunk);
        if let Some(copy) = segment.region(offset, data.len()) {
            // SAFETY: the chunk is new, and no slot points at it yet.
            unsafe { self.stores.copy(ring.distance, data, copy) };
        }
        lock(pool).attach(chunk, peer, slot, ring.producer.acknowledgement_after_all());
        ring.with_chunk |= 1 << slot;
        ring.slots[slot].redirect(offset);
        Ok(true)
    }
}
