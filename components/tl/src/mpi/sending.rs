//! The sending half of the link.

use allhands_matching::{Envelope, Event, Transfer};
use allhands_schedule::{Fault, OperationId, Rank, Region};
use zerocopy::IntoBytes;

use super::head::{HEAD_TAG, Head, MAX_INLINE_BYTES, payload_tag};
use super::{Mpi, Request, region_of};
use crate::buffer::bytes_of;

/// Every poll tests all requests, so a peer that does not take its heads must not get many.
const MAX_HEADS_IN_FLIGHT: usize = 32;

impl Mpi {
    pub(super) fn start_send(
        &mut self,
        to: Rank,
        envelope: &Envelope,
        data: Region,
        operation: Option<OperationId>,
    ) -> Result<Transfer, Fault> {
        let peer = self.peer(to);
        if peer.heads_in_flight >= MAX_HEADS_IN_FLIGHT {
            return Ok(Transfer::Busy);
        }
        let serial = peer.payloads_sent;
        let head = Head::new(self.rank, serial, envelope);
        if data.len() <= MAX_INLINE_BYTES {
            return self.send_head(to, &head, bytes_of(&data), operation);
        }
        let operation = operation.expect("a message with data has an operation");
        self.send_head(to, &head, &bytes_of(&data)[..MAX_INLINE_BYTES], None)?;
        self.peer(to).payloads_sent += 1;
        let request = self.requests.insert(Request::PayloadSend { to, head, operation });
        self.calls.send(to, payload_tag(serial), data.skip(MAX_INLINE_BYTES), request);
        Ok(Transfer::InFlight)
    }

    #[cold]
    pub(super) fn abort_send(&mut self, aborted: OperationId) {
        let mut withdrawal = None;
        for (_, request) in &mut self.requests {
            match request {
                // It goes on from the link's copy.
                Request::HeadSend { operation, .. } if *operation == Some(aborted) => {
                    *operation = None;
                    self.events.push(Event::Sent(aborted, Ok(())));
                }
                Request::PayloadSend { to, head, operation } if *operation == aborted => {
                    withdrawal = Some((*to, head.withdrawal()));
                }
                _ => {}
            }
        }
        if let Some((to, head)) = withdrawal {
            // Without the memory for it, the send ends when the peer drops its team's messages.
            let _ = self.send_head(to, &head, &[], None);
        }
    }

    fn send_head(
        &mut self,
        to: Rank,
        head: &Head,
        payload: &[u8],
        operation: Option<OperationId>,
    ) -> Result<Transfer, Fault> {
        let len = size_of::<Head>() + payload.len();
        let mut buffer = self.spare.take(len)?;
        buffer[..size_of::<Head>()].copy_from_slice(head.as_bytes());
        buffer[size_of::<Head>()..len].copy_from_slice(payload);
        self.peer(to).heads_sent += 1;
        if self.calls.send_and_test(to, HEAD_TAG, region_of(&mut buffer[..len]), self.requests.vacant_key()) {
            self.spare.give(buffer);
            return Ok(Transfer::Done);
        }
        self.requests.insert(Request::HeadSend { to, buffer, operation });
        self.peer(to).heads_in_flight += 1;
        Ok(Transfer::InFlight)
    }
}
