//! The cheapest way through an endpoint, for calls whose messages each have one chunk. All that does not change between calls is looked up once.
//!
//! Its messages are ordinary eager ones, so the other end need not use it. It changes nothing when it cannot do its work
//! at once, and the message can then take the ordinary way.

use allhands_schedule::{Borrowed, CallId, Lane, Rank, Region};

use crate::flow::cost;
use crate::{Endpoint, Envelope, Kind, Link};

/// A lane that carries one short message in each call. Only the endpoint that has made it may use it.
#[derive(Clone, Copy, Debug)]
pub struct ShortLane {
    place: u32,
    address: u32,
    number: u32,
    len: u32,
    cost: u64,
}

/// Why a short message cannot be sent or read at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It has not come, but will.
    NotYet,
    /// It must take the ordinary way.
    Declined,
}

/// A link on which short messages need no more than a copy, and arrive in order.
///
/// An envelope is made only where it is needed, since it would take most of the registers until then.
pub trait ShortLink: Link {
    /// What the other methods call this peer, if messages of `len` bytes can go to it and come from it in this way.
    fn short_address(&self, peer: Rank, len: usize) -> Option<u32>;

    /// The longest message that [`send_short`](Self::send_short) takes.
    const INLINE_BYTES: usize;

    /// Says whether it has sent the message.
    fn send_short(&mut self, to: u32, envelope: impl Fn() -> Envelope, data: Region) -> bool;

    /// Sends one copy of longer data to different peers. Says whether it has sent all messages, and otherwise sends none.
    fn multicast(&mut self, messages: impl Iterator<Item = (u32, Envelope)> + Clone, data: Region) -> bool;

    /// The payload of a peer's next message, if that has this envelope and cannot be taken back. The message stays where it is.
    fn peek_short(&self, from: u32, expected: impl Fn() -> Envelope) -> Result<Borrowed<'_>, Obstacle>;

    /// Lends that payload to `read`, and then drops the message.
    fn receive_short(
        &mut self,
        from: u32,
        expected: impl Fn() -> Envelope,
        read: impl FnOnce(Region),
    ) -> Result<(), Obstacle>;

    /// Drops the message that `peek_short` has just found.
    fn consume_short(&mut self, from: u32);
}

impl ShortLane {
    /// The bytes in its messages.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    fn envelope(&self, call: &CallId) -> Envelope {
        Envelope { kind: Kind::Eager, header: call.header(0, self.number, 0), len: self.bytes() }
    }
}

impl<L: ShortLink> Endpoint<L> {
    /// `None` unless messages of `len` bytes are short on the link to that peer.
    pub fn short_lane(&mut self, lane: Lane, len: usize) -> Option<ShortLane> {
        let address = self.link.short_address(lane.rank, len)?;
        let place = self.peers.place_of(lane.rank, &self.link);
        let short = ShortLane { place, address, number: lane.number, len: len.try_into().ok()?, cost: cost(len) };
        self.peers.at(place).share.holds(short.cost).then_some(short)
    }

    /// Whether a lane's messages go by [`send_on`](Self::send_on), and not by [`multicast_on`](Self::multicast_on).
    pub fn is_inline(&self, lane: &ShortLane) -> bool {
        lane.bytes() <= L::INLINE_BYTES
    }

    /// Sends the lane's message of a call. `data` has the lane's length.
    #[inline(always)]
    pub fn send_on(&mut self, lane: &ShortLane, call: &CallId, data: Region) -> Result<(), Obstacle> {
        assert!(data.len() == lane.bytes());
        let peer = self.peers.at(lane.place);
        if !peer.may_send_eagerly() || !self.link.send_short(lane.address, || lane.envelope(call), data) {
            return Err(Obstacle::Declined);
        }
        peer.outflow.sent += lane.cost;
        Ok(())
    }

    /// Sends the same data on lanes to different peers, on all of them or on none.
    #[inline]
    pub fn multicast_on(&mut self, lanes: &[ShortLane], call: &CallId, data: Region) -> Result<(), Obstacle> {
        assert!(lanes.iter().all(|lane| lane.bytes() == data.len()));
        let may_send = lanes.iter().all(|lane| self.peers.at(lane.place).may_send_eagerly());
        if !may_send || !self.link.multicast(lanes.iter().map(|lane| (lane.address, lane.envelope(call))), data) {
            return Err(Obstacle::Declined);
        }
        for lane in lanes {
            self.peers.at(lane.place).outflow.sent += lane.cost;
        }
        Ok(())
    }

    /// Receives the lane's message of a call. `read` gets its payload, which is valid only until it returns.
    #[inline(always)]
    pub fn receive_on(&mut self, lane: &ShortLane, call: &CallId, read: impl FnOnce(Region)) -> Result<(), Obstacle> {
        let peer = self.peers.at(lane.place);
        if !peer.may_receive_at_once(lane.cost) {
            return Err(Obstacle::Declined);
        }
        self.link.receive_short(lane.address, || lane.envelope(call), read)?;
        peer.inflow.arrive_and_take(lane.cost);
        Ok(())
    }

    /// Finds the lane's message of a call, and leaves it where it is.
    #[inline(always)]
    pub fn peek_on(&mut self, lane: &ShortLane, call: &CallId) -> Result<Borrowed<'_>, Obstacle> {
        match self.peers.at(lane.place).may_receive_at_once(lane.cost) {
            true => self.link.peek_short(lane.address, || lane.envelope(call)),
            false => Err(Obstacle::Declined),
        }
    }

    /// Receives and releases the message that [`peek_on`](Self::peek_on) has found. Its payload stays valid until then,
    /// as long as only other peers' lanes are used in between.
    #[inline(always)]
    pub fn consume_on(&mut self, lane: &ShortLane) {
        self.peers.at(lane.place).inflow.arrive_and_take(lane.cost);
        self.link.consume_short(lane.address);
    }
}
