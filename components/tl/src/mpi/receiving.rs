//! The receiving half of the link.
//!
//! An MPI matches one sender's messages under one tag in order. So no two offers of a sender have one tag here: when the
//! tags come round, the older is first taken into a buffer.

use allhands_matching::{Envelope, Event, Message, Placement};
use allhands_schedule::{Destination, Fault, OperationId, Rank, Region};
use zerocopy::FromBytes;

use super::head::{HEAD_MESSAGE_BYTES, HEAD_TAG, Head, MAX_INLINE_BYTES, payload_tag};
use super::{Mpi, Payload, Request, RequestId, region_of};

impl Mpi {
    /// Says whether there was one.
    pub(super) fn match_head(&mut self) -> bool {
        let mut buffer = self.head_buffers.pop().unwrap_or_else(|| vec![0; HEAD_MESSAGE_BYTES]);
        if !self.calls.receive_if_arrived(HEAD_TAG, region_of(&mut buffer), self.requests.vacant_key()) {
            self.head_buffers.push(buffer);
            return false;
        }
        self.heads_matched += 1;
        self.requests.insert(Request::Head { buffer, place: self.heads_matched });
        true
    }

    pub(super) fn take_head(&mut self, message: &[u8]) {
        self.heads_received += 1;
        let (head, inline) = Head::read_from_prefix(message).expect("the buffer has room for a head");
        let from = head.from();
        let outcome = match head.envelope.decode() {
            None => Err(Fault::Garbled(from)),
            Some(_) if head.is_withdrawal() => self.withdraw(from, head.serial()),
            Some(envelope) => self.enqueue(from, envelope, head.serial(), inline),
        };
        if let Err(fault) = outcome {
            self.peer(from).fault.get_or_insert(fault);
        }
    }

    /// After an error the payload is still there.
    pub(super) fn start_fetch(
        &mut self,
        from: Rank,
        payload: usize,
        destination: Destination,
        fetch: OperationId,
    ) -> Result<Option<Placement>, Fault> {
        let request = match (&self.payloads[payload], destination) {
            (Payload::Buffered(..), _) => return Ok(Some(Placement::Readable)),
            (Payload::Offered { .. }, Destination::Host(region)) => {
                let request = self.requests.insert(Request::Fetch(fetch));
                let offer = self.payloads.remove(payload);
                self.accept(from, offer, region, request);
                return Ok(None);
            }
            (Payload::Offered { .. }, _) => self.start_buffering(from, payload)?,
            (Payload::Buffering(request), _) => *request,
        };
        if let Request::Buffering { operation, .. } = &mut self.requests[request] {
            *operation = Some(fetch);
        }
        Ok(None)
    }

    pub(super) fn drop_payload(&mut self, from: Rank, payload: usize) {
        if let Err(fault) = self.discard(from, payload) {
            let peer = self.peer(from);
            peer.fault.get_or_insert(fault);
            peer.offers.retain(|_, offer| *offer != payload);
        }
        self.payloads.remove(payload);
    }

    /// Takes all that is offered off the MPI.
    pub(super) fn drop_offers(&mut self) {
        let offers = self.peers.iter().flat_map(|(rank, peer)| peer.offers.values().map(|payload| (*rank, *payload)));
        for (from, payload) in offers.collect::<Vec<_>>() {
            self.drop_payload(from, payload);
        }
    }

    fn enqueue(&mut self, from: Rank, envelope: Envelope, serial: u64, inline: &[u8]) -> Result<(), Fault> {
        let len = envelope.len;
        let is_readable = len <= MAX_INLINE_BYTES;
        let inline = &inline[..len.min(MAX_INLINE_BYTES)];
        let mut start = self.spare.take(inline.len())?;
        start[..inline.len()].copy_from_slice(inline);
        let payload = if is_readable {
            self.payloads.insert(Payload::Buffered(start, len))
        } else {
            let tag = payload_tag(serial);
            if let Some(&older) = self.peer(from).offers.get(&tag) {
                self.start_buffering(from, older)?;
            }
            let payload = self.payloads.insert(Payload::Offered { serial, len, start });
            self.peer(from).offers.insert(tag, payload);
            payload
        };
        let messages = &mut self.peer(from).messages;
        messages.push_back(Message { envelope, payload: payload as u64, is_readable });
        if messages.len() == 1 {
            self.events.push(Event::Ready(from));
        }
        Ok(())
    }

    /// The payload is kept, since its sender will take the end of the send for a success.
    #[cold]
    fn withdraw(&mut self, from: Rank, withdrawn: u64) -> Result<(), Fault> {
        let Some(&payload) = self.peer(from).offers.get(&payload_tag(withdrawn)) else { return Ok(()) };
        if matches!(self.payloads[payload], Payload::Offered { serial, .. } if serial == withdrawn) {
            self.start_buffering(from, payload)?;
        }
        Ok(())
    }

    /// Lets go of a payload's bytes, wherever they are.
    fn discard(&mut self, from: Rank, key: usize) -> Result<(), Fault> {
        if let Payload::Offered { .. } = self.payloads[key] {
            self.start_buffering(from, key)?;
        }
        match &mut self.payloads[key] {
            Payload::Buffering(request) => {
                if let Request::Buffering { payload, .. } = &mut self.requests[*request] {
                    *payload = None;
                }
            }
            Payload::Buffered(buffer, _) => self.spare.give(std::mem::take(buffer)),
            Payload::Offered { .. } => {}
        }
        Ok(())
    }

    fn start_buffering(&mut self, from: Rank, payload: usize) -> Result<RequestId, Fault> {
        let Payload::Offered { len, .. } = self.payloads[payload] else { unreachable!("it is still offered") };
        let mut buffer = self.spare.take(len)?;
        let region = region_of(&mut buffer[..len]);
        let request = self.requests.insert(Request::Buffering { buffer, len, payload: Some(payload), operation: None });
        let offer = std::mem::replace(&mut self.payloads[payload], Payload::Buffering(request));
        self.accept(from, offer, region, request);
        Ok(request)
    }

    fn accept(&mut self, from: Rank, offer: Payload, destination: Region, request: RequestId) {
        let Payload::Offered { serial, len, start } = offer else { unreachable!("it is still offered") };
        let destination = destination.part(0, len);
        // SAFETY: the destination is the link's until the request has ended, and is longer than the start.
        unsafe { destination.start().copy_from_nonoverlapping(start.as_ptr(), MAX_INLINE_BYTES) };
        self.spare.give(start);
        let tag = payload_tag(serial);
        self.peer(from).offers.remove(&tag);
        self.calls.receive(from, tag, destination.skip(MAX_INLINE_BYTES), request);
    }
}
