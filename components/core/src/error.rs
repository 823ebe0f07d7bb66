//! The one error type.

use std::fmt;
use std::sync::Arc;

pub use allhands_control::ErrorKind;
use allhands_control::TeamError;
use allhands_settings::{self as settings, printable};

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

    pub(crate) fn from_team_error(error: &TeamError) -> Self {
        Self::blaming(error.kind, error.team_rank, printable_lines(&error.message))
    }

    pub(crate) fn to_team_error(&self) -> TeamError {
        TeamError { kind: self.0.kind, team_rank: self.0.rank, message: self.0.message.clone() }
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

/// Text from a peer, with its line breaks kept and every other control character escaped.
pub(crate) fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_error_stays_text() {
        let sent = TeamError { kind: ErrorKind::Aborted, team_rank: Some(2), message: "one\n\x1b[2Jtwo".to_owned() };
        let error = Error::from_team_error(&sent);
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Aborted, Some(2)));
        assert!(error.to_string().starts_with("one\n") && !error.to_string().contains('\x1b'));
        assert_eq!(Error::from_team_error(&error.to_team_error()), error);
    }
}
