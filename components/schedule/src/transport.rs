//! The contract between a schedule and whatever moves its chunks.
//!
//! A sender calls `send` until the answer is not `NotYet`, and after `InFlight` it calls `is_send_complete` until that
//! says yes. A receiver calls `receive` until a chunk is there, reads it where it lies, and calls `release`.

use crate::{Rank, Region};

/// What every rank calls one post of one collective.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallId {
    /// Unique among the calls that two ranks share.
    pub name: u64,
    /// A digest of the arguments.
    pub signature: u64,
}

/// Names one stream of chunks between two ranks. Chunks with equal tags arrive in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Tag {
    /// One post of one collective on one team.
    pub call: u64,
    /// The pipeline fragment.
    pub fragment: u32,
    /// The stream within the fragment.
    pub lane: u32,
}

/// What travels with each chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The stream.
    pub tag: Tag,
    /// A digest of the call's arguments, which must be equal on both ranks.
    pub signature: u64,
}

/// A chunk that has arrived. It stays readable until the next call that names its sender.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// The sender's signature.
    pub signature: u64,
    /// The payload.
    pub data: Region,
}

/// How far a send got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// Call again with the same arguments; the data must stay unchanged meanwhile.
    NotYet,
    /// The transport no longer needs the data, nor any further call.
    Done,
    /// On its way, but the data is in use, or the transport needs calls, until [`Transport::is_send_complete`].
    InFlight,
}

/// Why a schedule cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The peer passed other arguments.
    Mismatch(Rank),
    /// The connection is gone, and all that came through it has been read.
    Lost(Rank),
    /// The peer sent something that the protocol does not allow.
    Garbled(Rank),
    /// The peer sent too much for calls that have not been posted here.
    Flooded(Rank),
    /// The peer cancelled its call while this rank could still read its buffer, so what was read is not valid.
    Revoked(Rank),
    /// This rank's own system refused a send, with this `errno`.
    SendRefused(i32),
    /// Memory for a chunk could not be had.
    OutOfMemory,
    /// A user's reduction callback failed.
    Reduction,
}

/// Moves chunks between ranks, and never blocks.
///
/// A transport owes no buffering: it may refuse a send until the receiver asks for that tag. Once the receiver keeps
/// asking, the send must get through, whatever else is waiting between the two.
pub trait Transport {
    /// Tries to send one chunk. Without `allow_zero_copy`, it may answer [`Sent::InFlight`] only if it has made a copy.
    fn send(&mut self, to: Rank, header: &Header, data: Region, allow_zero_copy: bool) -> Result<Sent, Fault>;

    /// The oldest chunk from `from` with this tag, if one has arrived. Asking again gives the same chunk.
    fn receive(&mut self, from: Rank, tag: Tag) -> Result<Option<Message>, Fault>;

    /// Drops the chunk that the latest [`receive`](Self::receive) from this rank gave. What was read from it is
    /// valid only if this succeeds, so nothing that depends on it may be sent before.
    fn release(&mut self, from: Rank) -> Result<(), Fault>;

    /// Whether every send with this tag that was in flight has completed.
    fn is_send_complete(&mut self, _to: Rank, _tag: Tag) -> Result<bool, Fault> {
        Ok(true)
    }

    /// Gives up a call. On return, the transport holds no pointer into its buffers, and they may be overwritten: a
    /// peer that reads them afterwards gets [`Fault::Revoked`].
    fn cancel(&mut self, _call: u64) {}
}
