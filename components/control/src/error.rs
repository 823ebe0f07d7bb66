//! Why a team has failed.

use serde::{Deserialize, Serialize};

/// What went wrong, broadly. The message says the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call is not defined, or settings forbid it. Every rank gets this alike.
    Unsupported,
    /// An argument or a setting is wrong.
    InvalidArgument,
    /// Memory ran out.
    OutOfMemory,
    /// The system refused something, or a peer broke the protocol.
    Io,
    /// Ranks disagree about a call or a setting.
    Mismatch,
    /// The call took longer than it was allowed.
    TimedOut,
    /// A rank has died, left or become unreachable.
    PeerLost,
    /// A rank aborted the team.
    Aborted,
    /// The context has been closed.
    Closed,
    /// CUDA or NCCL is missing, or has failed.
    Device,
}

impl ErrorKind {
    /// The nearest `ucc_status_t`.
    pub const fn status_code(self) -> i32 {
        match self {
            Self::Unsupported => -1,
            Self::InvalidArgument | Self::Mismatch => -3,
            Self::OutOfMemory => -4,
            Self::Closed => -5,
            Self::TimedOut => -8,
            Self::Io | Self::PeerLost | Self::Aborted | Self::Device => -9,
        }
    }
}

/// The error with which all running and later calls on a team fail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TeamError {
    /// What went wrong.
    pub kind: ErrorKind,
    /// The member at fault, by its rank in the team.
    pub team_rank: Option<usize>,
    /// The text for the user. It may come from a peer, so its control characters must be escaped.
    pub message: String,
}
