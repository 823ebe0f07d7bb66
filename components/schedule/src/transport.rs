//! The contract between a schedule and whatever moves its messages: post, complete, cancel.
//!
//! A caller posts a send or a receive. Either that completes at once, or the caller gets a [`Pending`] handle and the
//! transport keeps the memory. `poll` moves the pending operations, `next_completion` gives the [`Token`] of each that
//! has ended, and testing the handle gives its outcome. Memory is the caller's again exactly when no handle is left,
//! whether the operation succeeded, failed or was cancelled.

use std::marker::PhantomData;

use crate::{Fault, Lane, Rank, Region};

/// What every rank calls one post of one collective.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallId {
    /// The key of its team.
    pub team: u64,
    /// Unique among the calls that two ranks share.
    pub name: u64,
    /// A digest of the arguments.
    pub signature: u64,
}

impl CallId {
    /// That of one chunk of one of its streams.
    #[inline(always)]
    pub fn header(&self, fragment: u32, lane: u32, chunk: u32) -> Header {
        Header { tag: Tag { team: self.team, call: self.name, fragment, lane, chunk }, signature: self.signature }
    }
}

/// Names one message from one rank to another. No two share a tag, so they may arrive in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag {
    /// The key of the team.
    pub team: u64,
    /// One post of one collective.
    pub call: u64,
    /// The pipeline fragment.
    pub fragment: u32,
    /// The stream within the fragment.
    pub lane: u32,
    /// The message's place in its stream.
    pub chunk: u32,
}

/// What a send and its receive must have in common, besides their length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Matches the two.
    pub tag: Tag,
    /// A digest of the call's arguments. If it differs, the receive fails with [`Fault::Mismatch`].
    pub signature: u64,
}

/// The most bytes in a message that any two ranks can exchange.
pub const MAX_MESSAGE_BYTES: usize = 256 << 10;
/// The most bytes in a message between two nodes. Above [`MAX_MESSAGE_BYTES`] it never leaves before its receive is posted.
pub const MAX_NETWORK_MESSAGE_BYTES: usize = 1 << 20;

/// Says who is to be woken when an operation ends. A transport only hands it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Token {
    /// The request.
    pub owner: u32,
    /// The place in its schedule's window.
    pub place: u32,
    /// The task there.
    pub task: u32,
}

/// What a send sends, and for how long the transport may keep it.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// Host memory, which comes back at the latest when the peer has posted the receive and polls.
    Host(Region),
    /// Host memory that the peer may read in place. It may then come back only when the peer has released the chunk.
    UntilReleased(Region),
    /// The same, which the peer may also copy straight to its destination. See [`Transport::prefers_single_copy`].
    SingleCopy(Region),
    /// GPU memory, which comes back as `Host` does. Only where [`Transport::reaches_device_memory`].
    Device(Region),
    /// The transport's own memory.
    Buffer(&'a SendBuffer),
}

/// How the data of a call that only moves it flows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// A rank may only send, or only receive.
    OneWay,
    /// Each rank sends about as much as it receives.
    Exchange,
}

/// Where a receive's data may go. A transport that has the data in its own memory already gives a [`Chunk`] instead.
#[derive(Clone, Copy, Debug)]
pub enum Destination {
    /// Nowhere: the caller wants a chunk of this many bytes.
    Chunk(usize),
    /// Host memory.
    Host(Region),
    /// GPU memory. Only where [`Transport::reaches_device_memory`].
    Device(Region),
}

impl Destination {
    /// The bytes that the message must have.
    #[inline]
    pub fn bytes(self) -> usize {
        match self {
            Self::Chunk(len) => len,
            Self::Host(region) | Self::Device(region) => region.len(),
        }
    }
}

/// Where an operation stands.
#[derive(Debug)]
#[must_use]
pub enum Status<T> {
    /// It has succeeded, and the transport no longer has its memory.
    Complete(T),
    /// The transport still has its memory.
    Pending(Pending<T>),
}

/// The outcome of a send.
#[derive(Debug)]
pub struct Sent;

/// The outcome of a receive.
#[derive(Debug)]
pub enum Received {
    /// The data is in the destination.
    InDestination,
    /// The data is in the transport's memory, and the destination is untouched.
    Chunk(Chunk),
}

/// What a look for a message has found.
#[derive(Debug)]
#[must_use]
pub enum Probe {
    /// The message, which counts as received.
    Arrived(Chunk),
    /// Nothing, but as things stand it will come without a receive.
    NotYet,
    /// It needs a receive.
    MustPost,
}

/// A transport's number for one of its pending operations.
pub type OperationId = u32;

/// The one handle on an operation that may still use its memory.
#[derive(Debug)]
#[must_use]
pub struct Pending<T>(OperationId, PhantomData<T>);

impl<T> Pending<T> {
    /// For transports.
    #[inline]
    pub fn new(id: OperationId) -> Self {
        Self(id, PhantomData)
    }

    /// The operation.
    #[inline]
    pub fn id(&self) -> OperationId {
        self.0
    }
}

/// The one handle on a received message in the transport's memory. It holds no address: the transport may move the
/// data between two [`read`](Transport::read)s.
#[derive(Debug)]
#[must_use]
pub struct Chunk {
    /// The sender.
    pub from: Rank,
    /// The transport's name for the data.
    pub payload: u64,
}

/// The one handle on memory of the transport's, from which a message reaches its targets with no further copy.
#[derive(Debug)]
#[must_use]
pub struct SendBuffer(pub u32);

/// A transport's memory, for as long as the transport is borrowed. It never becomes a [`Region`] in safe code.
///
/// ```compile_fail,E0502
/// fn keep(transport: &mut impl allhands_schedule::Transport, chunk: allhands_schedule::Chunk) -> usize {
///     let borrowed = transport.read(&chunk);
///     transport.poll();
///     borrowed.bytes()
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Borrowed<'transport>(Region, PhantomData<&'transport [u8]>);

impl Borrowed<'_> {
    /// For transports, which pick the lifetime for which the region stays valid.
    #[inline]
    pub fn new(region: Region) -> Self {
        Self(region, PhantomData)
    }

    /// The first byte.
    #[inline]
    pub fn start(self) -> *mut u8 {
        self.0.start()
    }

    /// The number of bytes.
    #[inline]
    pub fn bytes(self) -> usize {
        self.0.len()
    }
}

/// Moves messages between ranks. No method blocks.
///
/// A transport owes no buffering: a send may stay pending until its receive is posted. Once both are posted and both
/// ranks poll, both complete, whatever else is waiting. A send that has completed needs nothing more of its rank.
///
/// An error from a post or a test ends that operation, and gives its memory back.
pub trait Transport {
    /// Starts to send at most [`MAX_MESSAGE_BYTES`], or to another node [`MAX_NETWORK_MESSAGE_BYTES`].
    fn post_send(&mut self, to: Rank, header: &Header, source: Source, token: Token) -> Result<Status<Sent>, Fault>;

    /// Starts to receive. A message of another length fails it before anything is written.
    fn post_receive(
        &mut self,
        from: Rank,
        header: &Header,
        destination: Destination,
        token: Token,
    ) -> Result<Status<Received>, Fault>;

    /// A short cut that posts nothing: takes a message of `len` bytes if it has arrived.
    fn probe(&mut self, from: Rank, header: &Header, len: usize) -> Result<Probe, Fault>;

    /// Moves the pending operations along. Its cost follows what has happened, not what is pending.
    fn poll(&mut self);

    /// The token of an operation that has ended since it was posted. It may have been tested meanwhile.
    fn next_completion(&mut self) -> Option<Token>;

    /// Gives the outcome of a send, or its handle back.
    fn test_send(&mut self, send: Pending<Sent>) -> Result<Status<Sent>, Fault>;

    /// Gives the outcome of a receive, or its handle back.
    fn test_receive(&mut self, receive: Pending<Received>) -> Result<Status<Received>, Fault>;

    /// Makes an operation end within a bounded time, whatever the peer does. It may still succeed. The peer's side of
    /// it succeeds with the right data, fails, or stays pending.
    fn cancel(&mut self, operation: OperationId);

    /// Where a chunk is now.
    fn read(&self, chunk: &Chunk) -> Borrowed<'_>;

    /// Gives a chunk back. What was read from it is valid only if this succeeds, so nothing that depends on it may be
    /// sent before.
    fn release(&mut self, chunk: Chunk) -> Result<(), Fault>;

    /// Whether a message that its receiver will only store should be a [`Source::SingleCopy`]. It is asked once for each.
    #[inline]
    fn prefers_single_copy(&mut self, _to: Rank, _len: usize, _traffic: Traffic) -> bool {
        false
    }

    /// Memory for a message of `len` bytes to `targets`. If it would save no copy, there is none unless it `is_required`.
    fn take_send_buffer(
        &mut self,
        targets: &[Lane],
        len: usize,
        is_required: bool,
    ) -> Result<Option<SendBuffer>, Fault>;

    /// Where a send buffer is, to be written before it is sent.
    fn fill(&self, buffer: &SendBuffer) -> Borrowed<'_>;

    /// Gives a send buffer back. The sends from it may still be pending.
    fn return_send_buffer(&mut self, buffer: SendBuffer);

    /// Whether messages to and from `peer` can be in GPU memory.
    fn reaches_device_memory(&self, peer: Rank) -> bool;

    /// Says that this rank will post nothing more on a team. Its messages are dropped, now and when they arrive.
    fn close_team(&mut self, team: u64);
}
