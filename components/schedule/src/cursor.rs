//! How far one task has come, and the operations and chunks that it holds meanwhile.
//!
//! A task that has finished holds nothing. One that is stopped early is `cancel`led and then polled until it
//! `is_drained`; only then is the memory that it gave to the transport free.

use std::collections::VecDeque;

use crate::{Fault, Operand, Pending, Rank, Received, Sent, Status, Transport};

#[derive(Debug)]
pub(crate) struct PendingSend {
    pub to: Rank,
    pub handle: Pending<Sent>,
    /// The place of its chunk in the stream.
    pub chunk: usize,
    /// If not, it is sent from the task's own input or output.
    pub is_from_buffer: bool,
}

/// Its queues keep their memory from one run to the next.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    pub counts: Counts,
    /// The inputs of the next chunk that are here already, in order.
    pub operands: Vec<Operand>,
    /// The receives for the inputs after those: chunk by chunk, and source by source within a chunk.
    pub receives: VecDeque<(Rank, Status<Received>)>,
    pub sends: VecDeque<PendingSend>,
    pub credit_receive: Option<Pending<Received>>,
    pub credit_sends: VecDeque<(Rank, Pending<Sent>)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    /// The bytes that the task no longer reads, so that a task that trails it may overwrite them.
    pub bytes_read: usize,
    /// The chunks that have been combined, and posted to all targets.
    pub chunks_done: usize,
    /// The chunks whose receives have been posted.
    pub chunks_posted: usize,
    /// The targets that have given their credit for the next chunk.
    pub credits: usize,
    /// Whether the next chunk has been received straight into the output.
    pub is_in_output: bool,
    /// The peer that the latest step was waiting for.
    pub awaited: Option<Rank>,
}

impl Cursor {
    /// For a task of one chunk that has been combined on the fast path.
    #[cold]
    pub fn note_last_send(&mut self, to: Rank, handle: Pending<Sent>) {
        self.sends.push_back(PendingSend { to, handle, chunk: 0, is_from_buffer: false });
        self.counts.chunks_done = 1;
    }

    pub fn cancel(&mut self, transport: &mut impl Transport) {
        let receives = self.receives.iter().filter_map(|(_, receive)| match receive {
            Status::Pending(handle) => Some(handle.id()),
            Status::Complete(_) => None,
        });
        let sends = self.sends.iter().map(|send| send.handle.id());
        let credit_receive = self.credit_receive.iter().map(Pending::id);
        let credit_sends = self.credit_sends.iter().map(|(_, handle)| handle.id());
        for operation in receives.chain(sends).chain(credit_receive).chain(credit_sends) {
            transport.cancel(operation);
        }
        self.counts.awaited = None;
    }

    /// Lets go of all that has ended, and says whether nothing is left. Outcomes no longer matter.
    pub fn is_drained(&mut self, transport: &mut impl Transport) -> bool {
        for operand in self.operands.drain(..) {
            if let Operand::Chunk(chunk) = operand {
                let _ = transport.release(chunk);
            }
        }
        for (from, receive) in std::mem::take(&mut self.receives) {
            self.receives.extend(discard(receive, transport).map(|handle| (from, Status::Pending(handle))));
        }
        self.credit_receive = self.credit_receive.take().and_then(|handle| discard(Status::Pending(handle), transport));
        for send in std::mem::take(&mut self.sends) {
            if let Ok(Status::Pending(handle)) = transport.test_send(send.handle) {
                self.sends.push_back(PendingSend { handle, ..send });
            }
        }
        for (to, handle) in std::mem::take(&mut self.credit_sends) {
            if let Ok(Status::Pending(handle)) = transport.test_send(handle) {
                self.credit_sends.push_back((to, handle));
            }
        }
        self.receives.is_empty()
            && self.credit_receive.is_none()
            && self.sends.is_empty()
            && self.credit_sends.is_empty()
    }
}

/// Gives the handle back if the receive is still pending.
fn discard(receive: Status<Received>, transport: &mut impl Transport) -> Option<Pending<Received>> {
    match test(receive, transport) {
        Ok(Status::Pending(handle)) => return Some(handle),
        Ok(Status::Complete(Received::Chunk(chunk))) => {
            let _ = transport.release(chunk);
        }
        Ok(Status::Complete(Received::InDestination)) | Err(_) => {}
    }
    None
}

/// Brings a receive up to date.
#[inline]
pub(crate) fn test(receive: Status<Received>, transport: &mut impl Transport) -> Result<Status<Received>, Fault> {
    match receive {
        Status::Pending(handle) => transport.test_receive(handle),
        complete => Ok(complete),
    }
}
