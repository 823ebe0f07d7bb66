//! The errors of start-up.

use std::{fmt, io};

use crate::{Error, ErrorKind};

pub(super) fn failure(kind: ErrorKind, cause: impl fmt::Display) -> Error {
    Error::new(kind, format!("start-up failed: {cause}"))
}

/// The error for variables or settings that cannot work.
pub(super) fn refusal(cause: impl fmt::Display) -> Error {
    failure(ErrorKind::InvalidArgument, cause)
}

/// The error for a connection to `rank` that has failed.
pub(super) fn connection_lost(rank: usize, cause: &io::Error) -> Error {
    use io::ErrorKind::*;
    match cause.kind() {
        TimedOut => failure(ErrorKind::TimedOut, format!("rank {rank} came, but no longer answers")),
        InvalidData => failure(ErrorKind::Mismatch, format!("rank {rank} is at another step, or runs another version")),
        _ => failure(ErrorKind::PeerLost, format!("rank {rank} has died or given up")),
    }
}
