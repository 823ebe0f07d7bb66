//! The one error type.

use std::fmt;
use std::sync::Arc;

use allhands_settings as settings;

/// What went wrong, broadly. The message says the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub(crate) const ALL: [Self; 10] = {
        use ErrorKind::*;
        [Unsupported, InvalidArgument, OutOfMemory, Io, Mismatch, TimedOut, PeerLost, Aborted, Closed, Device]
    };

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

/// A failure, with a message that names its cause.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    rank: Option<usize>,
    message: String,
}

impl Error {
    /// An error that blames no rank.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::blaming(kind, None, message)
    }

    /// An [`ErrorKind::InvalidArgument`].
    #[cold]
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// An [`ErrorKind::Unsupported`].
    #[cold]
    pub fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    #[cold]
    pub(crate) fn blaming(kind: ErrorKind, rank: Option<usize>, message: impl fmt::Display) -> Self {
        Self(Arc::new(Details { kind, rank, message: message.to_string() }))
    }

    #[cold]
    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the context has been destroyed")
    }

    /// What went wrong, broadly.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The team rank that died, disagreed, was late or aborted; the first, if there are several.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// The message, since this is what a user sees when `main` returns the error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<settings::Error> for Error {
    fn from(error: settings::Error) -> Self {
        Self::invalid(error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}
