//! What stops a schedule.

use crate::Rank;

/// Why an operation has failed, and so why its schedule cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The peer passed other arguments.
    Mismatch(Rank),
    /// The connection is gone, and all that came through it has been read.
    Lost(Rank),
    /// The peer sent something that the protocol does not allow.
    Garbled(Rank),
    /// The peer cancelled its send before this rank had the data, so what was read is not valid.
    Revoked(Rank),
    /// This rank cancelled the operation.
    Cancelled,
    /// This rank's own system refused a send, with this `errno`.
    SendRefused(i32),
    /// Memory for a chunk could not be had.
    OutOfMemory,
    /// A user's reduction callback failed.
    Reduction,
}
