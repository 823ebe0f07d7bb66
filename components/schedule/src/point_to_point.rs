//! What a transport offers for messages that their receiver matches by a user's tag, and whose length it does not know.
//!
//! A message is either *short*, and comes with its data, or it is *offered*, and its data follows as a stream under a
//! name that the offer gives. Two messages from one rank with one key are matched in the order of their sends, and a
//! message takes the receive that was posted first.

use crate::{Chunk, Fault, Pending, Probe, Rank, Region, Sent, Status, Streaming, Token, Transport};

/// The most bytes in a short message of [`PointToPoint::send_short`]. A receiver must expect longer ones from its node.
pub const MAX_SHORT_BYTES: usize = 16 << 10;

/// What a message and its receive must have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MatchKey {
    /// The key of the team.
    pub team: u64,
    /// The user's tag.
    pub tag: u64,
}

/// What a receiver must know about a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The bytes in the message.
    pub len: usize,
    /// How they are cut up.
    pub streaming: Streaming,
}

/// The message that a receive has matched.
#[derive(Debug)]
pub enum Matched {
    /// All of it.
    Short(Chunk),
    /// Its data is still to be received.
    Offered {
        /// The sender.
        from: Rank,
        /// The name of its stream's call.
        name: u64,
        /// See [`Offer`].
        offer: Offer,
    },
}

/// A transport that also matches point-to-point messages.
pub trait PointToPoint: Transport {
    /// Starts to send at most [`MAX_SHORT_BYTES`] of host memory, if that can leave now. Otherwise it must be offered.
    fn send_short(
        &mut self,
        to: Rank,
        key: MatchKey,
        data: Region,
        token: Token,
    ) -> Result<Option<Status<Sent>>, Fault>;

    /// A short cut that leaves nothing pending: sends a short message if that is cheap, and says whether it has.
    fn try_send_short(&mut self, to: Rank, key: MatchKey, data: Region) -> bool;

    /// Offers a message, and gives the name under which its stream is to be sent. That must not be empty: its first
    /// chunk is what keeps a sender from running ahead without limit.
    fn send_offer(&mut self, to: Rank, key: MatchKey, offer: Offer) -> u64;

    /// Posts a receive for the next message from a rank, or with `None` from any. Senders then take turns.
    fn post_match(&mut self, from: Option<Rank>, key: MatchKey, token: Token) -> Pending<Matched>;

    /// Gives what a receive has matched, or its handle back.
    fn test_match(&mut self, receive: Pending<Matched>) -> Result<Status<Matched>, Fault>;

    /// A short cut that posts nothing: takes a rank's next message if it is short, has this key, and its length `fits`.
    fn probe_short(&mut self, from: Rank, key: MatchKey, fits: impl Fn(usize) -> bool) -> Result<Probe, Fault>;
}
