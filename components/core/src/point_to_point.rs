//! A point-to-point call, as a caller describes it.

use std::time::Duration;

use allhands_schedule::{Collective, Region};

use crate::error::Error;
use crate::operation::{Callback, Operation, Subset};

/// A send, a receive, or one of each. Ranks go by their index in the team.
#[derive(Clone, Copy, Debug, Default)]
pub struct PointToPoint {
    /// A receive matches only messages with its tag.
    pub tag: u64,
    /// See [`Send`].
    pub send: Option<Send>,
    /// See [`Receive`].
    pub receive: Option<Receive>,
    /// Whether to look where the buffers are. Otherwise they are the host's.
    pub may_be_on_device: bool,
    /// Whether the caller will do nothing but wait, so that the post may poll for a moment.
    pub will_wait: bool,
    /// Replaces `ALLHANDS_TIMEOUT`.
    pub timeout: Option<Duration>,
    /// See [`Callback`].
    pub callback: Option<Callback>,
}

/// A message to send.
#[derive(Clone, Copy, Debug)]
pub struct Send {
    /// The receiver.
    pub to: usize,
    /// The message.
    pub data: Region,
}

/// A message to receive.
#[derive(Clone, Copy, Debug)]
pub struct Receive {
    /// The sender, or `None` for any.
    pub from: Option<usize>,
    /// Where the message goes. One that is longer fails the team.
    pub buffer: Region,
    /// So does one whose bytes are no multiple of this.
    pub element: usize,
}

/// What a receive has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// The sender.
    pub from: usize,
    /// The bytes in the message.
    pub bytes: usize,
}

/// One end of a message whose two ends name each other and have the same length. Nothing is then left for the hosts to
/// match, so it runs as a tagged broadcast between the two, by any route of a collective.
#[derive(Clone, Copy, Debug)]
pub struct Paired {
    /// The other end.
    pub peer: usize,
    /// Whether this is the sender's end.
    pub is_send: bool,
    /// The messages from one rank to another with one tag are matched in order.
    pub tag: u16,
}

impl Paired {
    /// What errors call it.
    pub fn name(self) -> &'static str {
        if self.is_send { "paired_send" } else { "paired_recv" }
    }

    /// The call of member `me` in a team of `size`. A sender's buffer is only read.
    pub fn operation(self, me: usize, size: usize, buffer: Region) -> Result<Operation<'static>, Error> {
        let Self { peer, is_send, tag } = self;
        if peer >= size {
            return Err(Error::invalid(format!("{}: rank {peer} is outside a team of {size}", self.name())));
        } else if peer == me {
            return Err(Error::invalid(format!(
                "{}: rank {peer} is this rank, and the peer must be another",
                self.name()
            )));
        }
        let (sender, receiver) = if is_send { (me, peer) } else { (peer, me) };
        Ok(Operation {
            bytes: buffer.len(),
            dst: buffer,
            tag: Some(tag),
            subset: Some(Subset { start: sender, stride: receiver as isize - sender as isize, size: 2 }),
            ..Operation::new(Collective::Bcast)
        })
    }
}
