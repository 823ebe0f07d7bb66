//! Takes in whatever a worker delivers, which flow control bounds.
//!
//! The worker calls [`Receiver::accept`] for each message, on whichever thread polls. The message then waits for
//! [`Inbox::next`], and its payload until it is removed. After a fault, nothing more is accepted from that sender.

use std::collections::VecDeque;

use allhands_matching::{Envelope, Event, Message};
use allhands_schedule::{Fault, Rank, Tag};
use foldhash::HashMap;
use slab::Slab;
use zerocopy::FromBytes;

use super::head::Head;
use super::receiver::{Arrival, Descriptor, Receiver};
use crate::buffer::BufferPool;

/// A smaller payload is copied, since the buffer that UCX has it in may be many times its size.
const SMALLEST_KEPT: usize = 32 << 10;

pub(super) enum Payload {
    /// In a buffer of ours, or on its way there.
    Buffered(Vec<u8>, usize),
    /// In a buffer of UCX's.
    Kept(Descriptor, usize),
    /// In its sender's memory.
    Offered { descriptor: Descriptor, from: Rank, tag: Tag },
    /// It was offered, and can no longer be had.
    Gone(Fault),
}

#[derive(Default)]
struct Sender {
    messages: VecDeque<Message>,
    fault: Option<Fault>,
}

pub(super) struct Inbox {
    ranks: usize,
    senders: HashMap<Rank, Sender>,
    pub payloads: Slab<Payload>,
    pub spare: BufferPool,
    /// The offers that their senders have taken back, for the worker to release once its poll is over.
    pub withdrawn: Vec<Descriptor>,
    pub events: Vec<Event>,
}

impl Inbox {
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            senders: HashMap::default(),
            payloads: Slab::new(),
            spare: BufferPool::default(),
            withdrawn: Vec::new(),
            events: Vec::new(),
        }
    }

    pub fn next(&mut self, from: Rank) -> Result<Option<Message>, Fault> {
        let Some(sender) = self.senders.get_mut(&from) else { return Ok(None) };
        match (sender.messages.pop_front(), sender.fault) {
            (None, Some(fault)) => Err(fault),
            (message, _) => Ok(message),
        }
    }

    pub fn senders_with_news(&self) -> impl Iterator<Item = Rank> {
        let has_news = |sender: &Sender| !sender.messages.is_empty() || sender.fault.is_some();
        self.senders.iter().filter(move |(_, sender)| has_news(sender)).map(|(rank, _)| *rank)
    }

    /// Says whether the descriptor is kept.
    fn enqueue(&mut self, from: Rank, envelope: Envelope, arrival: Arrival) -> Result<bool, Fault> {
        let len = envelope.len;
        let payload = match arrival {
            // There is nothing to fetch, and UCX 1.13 would never free the descriptor if it were asked to.
            Arrival::Rendezvous(0, _) if len == 0 => Payload::Buffered(self.spare.take(0)?, 0),
            Arrival::Rendezvous(offered, descriptor) if offered == len => {
                Payload::Offered { descriptor, from, tag: envelope.header.tag }
            }
            Arrival::Eager(bytes, Some(descriptor)) if bytes.len() == len && len >= SMALLEST_KEPT => {
                Payload::Kept(descriptor, len)
            }
            Arrival::Eager(bytes, _) if bytes.len() == len => {
                let mut buffer = self.spare.take(len)?;
                buffer[..len].copy_from_slice(bytes);
                Payload::Buffered(buffer, len)
            }
            _ => return Err(Fault::Garbled(from)),
        };
        let is_readable = !matches!(payload, Payload::Offered { .. });
        let is_kept = !matches!(payload, Payload::Buffered(..));
        let messages = &mut self.senders.entry(from).or_default().messages;
        if messages.is_empty() {
            self.events.push(Event::Ready(from));
        }
        messages.push_back(Message { envelope, payload: self.payloads.insert(payload) as u64, is_readable });
        Ok(is_kept)
    }

    #[cold]
    fn withdraw(&mut self, sender: Rank, withdrawn: Tag) {
        for (_, payload) in &mut self.payloads {
            if matches!(payload, Payload::Offered { from, tag, .. } if *from == sender && *tag == withdrawn)
                && let Payload::Offered { descriptor, .. } =
                    std::mem::replace(payload, Payload::Gone(Fault::Revoked(sender)))
            {
                self.withdrawn.push(descriptor);
            }
        }
    }

    fn fail(&mut self, from: Rank, fault: Fault) {
        self.senders.entry(from).or_default().fault.get_or_insert(fault);
    }

    /// A message that names no rank of the job is nobody's fault, and is just dropped.
    fn decode(&self, head: &[u8]) -> Option<Head> {
        Head::read_from_bytes(head).ok().filter(|head| (head.from() as usize) < self.ranks)
    }
}

impl Receiver for Inbox {
    fn accept(&mut self, head: &[u8], arrival: Arrival) -> bool {
        let Some(head) = self.decode(head) else { return false };
        let from = head.from();
        let outcome = match head.envelope.decode() {
            None => Err(Fault::Garbled(from)),
            Some(envelope) if head.is_withdrawal() => {
                self.withdraw(from, envelope.header.tag);
                Ok(false)
            }
            Some(_) if self.senders.get(&from).is_some_and(|sender| sender.fault.is_some()) => Ok(false),
            Some(envelope) => self.enqueue(from, envelope, arrival),
        };
        outcome.unwrap_or_else(|fault| {
            self.fail(from, fault);
            false
        })
    }

    fn note_loss(&mut self, head: &[u8]) {
        if let Some(head) = self.decode(head) {
            self.fail(head.from(), Fault::Garbled(head.from()));
        }
    }
}

#[cfg(test)]
mod tests {
    use allhands_matching::Kind;
    use allhands_schedule::{Header, MAX_NETWORK_MESSAGE_BYTES};
    use zerocopy::IntoBytes;

    use super::*;

    fn head(from: Rank, len: usize) -> Head {
        Head::new(from, &Envelope { kind: Kind::Eager, header: Header::default(), len })
    }

    #[test]
    fn bad_messages_are_refused() {
        let mut inbox = Inbox::new(4);
        inbox.accept(b"short", Arrival::Eager(b"a", None));
        inbox.accept(head(4, 1).as_bytes(), Arrival::Eager(b"a", None));
        assert!(inbox.senders.is_empty());
        let too_long = vec![0; MAX_NETWORK_MESSAGE_BYTES + 1];
        inbox.accept(head(1, too_long.len()).as_bytes(), Arrival::Eager(&too_long, None));
        inbox.accept(head(2, 2).as_bytes(), Arrival::Eager(b"a", None));
        assert_eq!([1, 2].map(|peer| inbox.next(peer).err()), [1, 2].map(|peer| Some(Fault::Garbled(peer))));
    }

    #[test]
    fn a_panic_while_receiving_fails_the_link_and_does_not_reach_ucx() {
        struct Panicky(Inbox);
        impl Receiver for Panicky {
            fn accept(&mut self, _: &[u8], _: Arrival) -> bool {
                panic!("on purpose");
            }

            fn note_loss(&mut self, head: &[u8]) {
                self.0.note_loss(head);
            }
        }
        let mut receiver = Panicky(Inbox::new(4));
        receiver.accept_without_unwinding(head(2, 1).as_bytes(), Arrival::Eager(b"a", None));
        assert_eq!(receiver.0.next(2).err(), Some(Fault::Garbled(2)));
    }
}
