//! A point-to-point call, as a caller describes it.

use std::time::Duration;

use allhands_schedule::Region;

use crate::operation::Callback;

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
