//! What an [`Endpoint`](crate::Endpoint) needs from shared memory or a network.
//!
//! The endpoint calls `send` until the link is no longer busy, and `receive` only while it waits for that peer, so
//! what nobody waits for may stay where it is. It then holds a payload until it has been fetched into a destination,
//! or released. Whatever does not end at once ends with an [`Event`].

use allhands_schedule::{Borrowed, Destination, Fault, Header, Lane, OperationId, Rank, Region, Traffic};

use crate::Share;

/// What a message is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Data that is sent within the sender's share.
    Eager,
    /// Data that the receiver has requested.
    Requested,
    /// Says that the receive with this tag has been posted.
    Request,
    /// Lets the peer send more eagerly. The new limit is in the place of the signature.
    Credit,
    /// A point-to-point message with its data, which is sent within the sender's share.
    Short,
    /// Says that the data of a point-to-point message follows as a stream.
    Offer,
}

impl Kind {
    /// Every kind, in the order of their numbers on a wire.
    pub const ALL: [Self; 6] = [Self::Eager, Self::Requested, Self::Request, Self::Credit, Self::Short, Self::Offer];

    /// Whether it counts against its sender's share.
    #[inline]
    pub fn is_eager(self) -> bool {
        matches!(self, Self::Eager | Self::Short)
    }

    /// Whether its receiver may not know whom it will come from.
    #[inline]
    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::Short | Self::Offer)
    }

    /// Whether it is for the receive with its tag.
    #[inline]
    pub fn has_data(self) -> bool {
        matches!(self, Self::Eager | Self::Requested)
    }
}

/// What travels with each payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// See [`Kind`].
    pub kind: Kind,
    /// See [`Header`].
    pub header: Header,
    /// The bytes in the payload.
    pub len: usize,
}

/// The kind of memory that a payload is sent from. See [`Source`](allhands_schedule::Source).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The send must end without the peer's releasing the payload.
    Host,
    /// The peer may read it in place.
    UntilReleased,
    /// The same, and the link has asked for a single copy.
    SingleCopy,
    /// On a GPU.
    Device,
}

/// A payload to send.
#[derive(Clone, Copy, Debug)]
pub struct Data {
    /// The bytes.
    pub region: Region,
    /// See [`Memory`].
    pub memory: Memory,
}

/// How far a link has taken a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Not at all. There will be room once the peer calls `receive`.
    Busy,
    /// It keeps the data until [`Event::Sent`].
    InFlight,
    /// It needs neither the data nor any further call.
    Done,
}

/// A message whose envelope has arrived.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// See [`Envelope`].
    pub envelope: Envelope,
    /// Names the payload among those of its sender.
    pub payload: u64,
    /// If not, the payload must be fetched first.
    pub is_readable: bool,
}

/// What [`Link::try_receive`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The expected message, with this payload.
    Taken(u64),
    /// `receive` would give nothing.
    Nothing,
    /// Only `receive` can tell.
    Unknown,
}

/// Where a fetch has put a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In the destination. The link has forgotten the payload.
    InDestination,
    /// In the link's memory, until it is released.
    Readable,
}

/// What a link's poll has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A peer has sent something, or has room again. A link need not say so, but its peers then take turns.
    Ready(Rank),
    /// A send that was in flight has ended.
    Sent(OperationId, Result<(), Fault>),
    /// A fetch has ended. After an error the link has forgotten the payload.
    Fetched(OperationId, Result<Placement, Fault>),
}

/// Carries messages reliably, in any order. No method blocks.
///
/// A link must keep delivering while the endpoint holds any number of payloads. Flow control bounds them.
pub trait Link {
    /// What this rank and `peer` may each send the other eagerly. Both must get the same answer.
    fn share(&self, peer: Rank) -> Share;

    /// Starts to send. A message without an `operation` has no data, and gets no event.
    fn send(
        &mut self,
        to: Rank,
        envelope: &Envelope,
        data: Data,
        operation: Option<OperationId>,
    ) -> Result<Transfer, Fault>;

    /// The next message from a peer. An error means that no more will come.
    fn receive(&mut self, from: Rank) -> Result<Option<Message>, Fault>;

    /// For a receive from any source: adds the peers for which `receive` may have a message. It connects to none.
    fn find_senders(&mut self, senders: &mut Vec<Rank>);

    /// A short cut for the smallest calls: sends host memory at once if that is cheap, and says whether it has.
    #[inline]
    fn try_send(&mut self, _to: Rank, _envelope: &Envelope, _data: Region) -> bool {
        false
    }

    /// A short cut for the smallest calls: takes a peer's next message if it is readable and has this envelope.
    #[inline]
    fn try_receive(&mut self, _from: Rank, _expected: &Envelope) -> Next {
        Next::Unknown
    }

    /// Starts to bring a payload that is not readable here. Without a placement, an event follows.
    fn fetch(
        &mut self,
        from: Rank,
        payload: u64,
        destination: Destination,
        operation: OperationId,
    ) -> Result<Option<Placement>, Fault>;

    /// Where a readable payload is now.
    fn read(&self, from: Rank, payload: u64) -> Borrowed<'_>;

    /// Drops a payload that is not being fetched. It fails if what was read from it is not valid.
    fn release(&mut self, from: Rank, payload: u64) -> Result<(), Fault>;

    /// Makes the event of a send or a fetch come within a bounded time.
    fn abort(&mut self, peer: Rank, operation: OperationId);

    /// Moves the transfers along.
    fn poll(&mut self);

    /// A short cut for idle polls: `false` only if there is no event.
    #[inline]
    fn may_have_events(&self) -> bool {
        true
    }

    /// An event that has not been handed out.
    fn next_event(&mut self) -> Option<Event>;

    /// See [`Transport::prefers_single_copy`](allhands_schedule::Transport::prefers_single_copy).
    #[inline]
    fn prefers_single_copy(&mut self, _to: Rank, _len: usize, _traffic: Traffic) -> bool {
        false
    }

    /// See [`Transport::reaches_device_memory`](allhands_schedule::Transport::reaches_device_memory).
    fn reaches_device_memory(&self, _peer: Rank) -> bool {
        false
    }
}

/// Memory for a link to send from.
pub trait SendBuffers {
    /// See [`Transport::take_send_buffer`](allhands_schedule::Transport::take_send_buffer).
    ///
    /// # Safety
    /// The region is used only until it is given back, and while `self` exists.
    unsafe fn take(&mut self, targets: &[Lane], len: usize, is_required: bool) -> Result<Option<Region>, Fault>;

    /// Takes back a buffer from which nothing is in flight.
    fn give_back(&mut self, buffer: Region);
}
