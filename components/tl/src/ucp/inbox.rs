//! Takes in whatever a worker delivers, and restores the order in which each peer sent its chunks.
//!
//! [`Inbox::poll`] runs the worker, which calls [`Receiver::accept`] for each message. A chunk enters the unexpected
//! queue only once its data is complete and all earlier chunks of its sender are there. After a fault, nothing more is
//! accepted from that sender.

use std::collections::BTreeMap;

use allhands_schedule::{Fault, Header, Rank, Tag};
use foldhash::HashMap;

use super::envelope::{Envelope, window_bytes};
use super::receiver::{Payload, Receiver};
use super::request::Request;
use super::worker::Worker;
use crate::shm::CHUNK_BYTES;
use crate::unexpected::{Packet, UnexpectedQueue};

/// What has come from one peer.
#[derive(Default)]
pub(super) struct PeerState {
    /// The position of the next chunk to enqueue.
    pub received: u64,
    /// How far the peer has acknowledged this rank's chunks.
    pub acknowledged: u64,
    /// Why nothing more will be accepted.
    pub fault: Option<Fault>,
    /// Complete chunks that have overtaken another, by position.
    out_of_order: BTreeMap<u64, (Tag, Packet)>,
}

struct IncomingChunk {
    from: Rank,
    position: u64,
    tag: Tag,
    packet: Packet,
    request: Request,
}

/// It must outlive the worker, which may be writing into its packets.
pub(super) struct Inbox {
    pub unexpected: UnexpectedQueue,
    peers: HashMap<Rank, PeerState>,
    fetching: Vec<IncomingChunk>,
    ranks: usize,
}

impl Inbox {
    pub fn new(ranks: usize, unexpected_limit: usize) -> Self {
        Self {
            unexpected: UnexpectedQueue::new(unexpected_limit),
            peers: HashMap::default(),
            fetching: Vec::new(),
            ranks,
        }
    }

    pub fn peer(&mut self, rank: Rank) -> &mut PeerState {
        self.peers.entry(rank).or_default()
    }

    /// Gives the worker one turn, and says whether anything happened.
    pub fn poll(&mut self, worker: &Worker) -> bool {
        let has_moved = worker.progress(self);
        let mut fetching = std::mem::take(&mut self.fetching);
        for chunk in fetching.extract_if(.., |chunk| worker.test(&mut chunk.request)) {
            self.enqueue(chunk);
        }
        self.fetching = fetching;
        has_moved
    }

    fn take_chunk(&mut self, from: Rank, position: u64, header: Header, payload: Payload) -> Result<(), Fault> {
        if payload.len() > CHUNK_BYTES || position < self.peer(from).received {
            return Err(Fault::Garbled(from));
        }
        let mut packet = self.unexpected.reserve(from, header.signature, payload.len())?;
        // SAFETY: the packet stays in `fetching` until the request has ended.
        let request = unsafe { payload.take(&mut packet.buffer[..packet.len]) };
        let chunk = IncomingChunk { from, position, tag: header.tag, packet, request };
        match chunk.request {
            Request::Running(_) => self.fetching.push(chunk),
            Request::Succeeded | Request::Failed => self.enqueue(chunk),
        }
        Ok(())
    }

    fn enqueue(&mut self, IncomingChunk { from, position, tag, packet, request }: IncomingChunk) {
        let peer = self.peers.entry(from).or_default();
        if request == Request::Failed {
            peer.fault.get_or_insert(Fault::Lost(from));
            return self.unexpected.discard(packet);
        }
        if position != peer.received {
            peer.out_of_order.insert(position, (tag, packet));
            return;
        }
        let mut next = Some((tag, packet));
        while let Some((tag, packet)) = next {
            peer.received += window_bytes(packet.len);
            self.unexpected.push(from, tag, packet);
            next = peer.out_of_order.remove(&peer.received);
        }
    }
}

impl Receiver for Inbox {
    /// A message that names no rank of the job is nobody's fault, and is just dropped.
    fn accept(&mut self, head: &[u8], payload: Payload) {
        let envelope = Envelope::decode(head).filter(|envelope| (envelope.from as usize) < self.ranks);
        let Some(Envelope { from, position, chunk }) = envelope else { return };
        let peer = self.peer(from);
        match chunk {
            None => peer.acknowledged = peer.acknowledged.max(position),
            Some(_) if peer.fault.is_some() => {}
            Some(header) => self.peer(from).fault = self.take_chunk(from, position, header, payload).err(),
        }
    }

    fn note_loss(&mut self, head: &[u8]) {
        if let Some(Envelope { from, .. }) = Envelope::decode(head) {
            self.peer(from).fault.get_or_insert(Fault::Garbled(from));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::bytes_of;

    const HEADER: Header = Header { tag: Tag { call: 7, fragment: 3, lane: 1 }, signature: 11 };

    fn deliver(inbox: &mut Inbox, from: Rank, position: u64, data: &[u8]) {
        inbox.accept(&Envelope { from, position, chunk: Some(HEADER) }.encode(), Payload::Eager(data));
    }

    fn consume(inbox: &mut Inbox, from: Rank) -> Vec<u8> {
        let mut all = Vec::new();
        while let Some(message) = inbox.unexpected.oldest(from, HEADER.tag) {
            assert_eq!(message.signature, HEADER.signature);
            all.extend(bytes_of(&message.data));
            inbox.unexpected.drop_oldest(from, HEADER.tag);
        }
        all
    }

    #[test]
    fn chunks_wait_for_those_that_they_overtook() {
        let mut inbox = Inbox::new(4, 1 << 20);
        deliver(&mut inbox, 2, window_bytes(1) + window_bytes(2), b"d");
        deliver(&mut inbox, 2, window_bytes(1), b"bc");
        assert_eq!(consume(&mut inbox, 2), b"");
        deliver(&mut inbox, 2, 0, b"a");
        assert_eq!(consume(&mut inbox, 2), b"abcd");
    }

    #[test]
    fn bad_messages_are_refused() {
        let mut inbox = Inbox::new(4, 1 << 20);
        inbox.accept(b"short", Payload::Eager(b"a"));
        deliver(&mut inbox, 4, 0, b"a");
        assert!(inbox.peers.is_empty());
        deliver(&mut inbox, 1, 0, &vec![0; CHUNK_BYTES + 1]);
        for _ in 0..2 {
            deliver(&mut inbox, 2, 0, b"a");
        }
        assert_eq!([1, 2].map(|peer| inbox.peer(peer).fault), [1, 2].map(|peer| Some(Fault::Garbled(peer))));
    }

    #[test]
    fn a_panic_while_receiving_fails_the_link_and_does_not_reach_ucx() {
        struct Panicky(Inbox);
        impl Receiver for Panicky {
            fn accept(&mut self, _: &[u8], _: Payload) {
                panic!("on purpose");
            }

            fn note_loss(&mut self, head: &[u8]) {
                self.0.note_loss(head);
            }
        }
        let mut receiver = Panicky(Inbox::new(4, 1 << 20));
        let head = Envelope { from: 2, position: 0, chunk: Some(HEADER) }.encode();
        receiver.accept_without_unwinding(&head, Payload::Eager(b"a"));
        assert_eq!(receiver.0.peer(2).fault, Some(Fault::Garbled(2)));
    }

    #[test]
    fn a_flood_is_blamed_on_the_sender_that_is_furthest_ahead() {
        let mut inbox = Inbox::new(4, 10_000);
        deliver(&mut inbox, 1, 0, &[0; 10_000]);
        deliver(&mut inbox, 2, 0, b"a");
        assert_eq!(inbox.peer(2).fault, Some(Fault::Flooded(1)));
    }

    #[test]
    fn unexpected_chunks_are_bounded_even_if_empty_and_out_of_order() {
        let mut inbox = Inbox::new(4, 10_000);
        for number in 1..1000 {
            deliver(&mut inbox, 2, number * window_bytes(0), b"");
        }
        assert_eq!(inbox.peer(2).fault, Some(Fault::Flooded(2)));
        assert!(inbox.peer(2).out_of_order.len() < 100);
    }
}
