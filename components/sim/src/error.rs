//! What can go wrong.

use allhands_schedule::{Fault, Rank};
use thiserror::Error;

/// Why a simulation did not succeed.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum Error {
    /// The question makes no sense, or is past a limit.
    #[error("{0}")]
    Invalid(String),
    /// The settings leave no algorithm.
    #[error("the call is declined: {0}")]
    Declined(&'static str),
    /// A plan or a schedule is wrong.
    #[error("rank {rank}: {violation}")]
    Wrong {
        /// Where it showed.
        rank: Rank,
        /// What showed.
        violation: Violation,
    },
}

/// A rule that a run broke.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Violation {
    #[error("output byte {at} was never written, or was filled from uninitialised memory")]
    Unwritten { at: usize },
    #[error("output byte {at} holds {found} contributions instead of {expected}")]
    Miscounted { at: usize, found: u32, expected: u32 },
    #[error("output byte {at} holds the input of the wrong ranks, or of another post")]
    WrongContributors { at: usize },
    #[error("output byte {at} comes from input byte {found} instead of {expected}")]
    Misplaced { at: usize, found: usize, expected: usize },
    #[error("output byte {at} was divided {found} times instead of {expected}")]
    Misdivided { at: usize, found: u8, expected: u8 },
    #[error("it adds in another order than another rank, or than an earlier post")]
    OrderDiffers,
    #[error("it combines the inputs of an operation that does not commute out of rank order")]
    OutOfOrder,
    #[error("it reads memory that holds no valid data")]
    UninitialisedRead,
    #[error("it writes to an input or a gap, at byte {at}")]
    ForbiddenWrite { at: usize },
    #[error("it computes on part of an element")]
    SplitElement,
    #[error("it folds operands that differ in position or in scale")]
    UnlikeOperands,
    #[error("it finishes before it was started")]
    Premature,
    #[error("it waits for ever on ranks {awaited:?}")]
    Deadlock { awaited: Vec<Rank> },
    #[error("it never takes a chunk from rank {from}")]
    Unreceived { from: Rank },
    #[error("it breaks the transport's contract: {0}")]
    Contract(&'static str),
    #[error("it chooses another algorithm than the team's first rank")]
    ChoiceDiffers,
    #[error("the schedule gives up: {0:?}")]
    Fault(Fault),
}

impl Violation {
    pub(crate) fn on(self, rank: Rank) -> Error {
        Error::Wrong { rank, violation: self }
    }
}
