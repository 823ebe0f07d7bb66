//! What the link needs from an MPI.

use allhands_schedule::{Rank, Region};

/// The link's number for a request that has not ended.
pub type RequestId = usize;

/// Non-blocking calls on a communicator that has the job's ranks, and that nothing else uses. An error ends the job,
/// as it does in the MPI's own collectives.
///
/// Each region is the MPI's until its request has ended.
pub trait MessagePassing: Send {
    /// `MPI_Isend`.
    fn send(&mut self, to: Rank, tag: u32, data: Region, request: RequestId);

    /// The same with one `MPI_Test`. If it says that the send is complete, there is no request.
    fn send_and_test(&mut self, to: Rank, tag: u32, data: Region, request: RequestId) -> bool;

    /// `MPI_Irecv`.
    fn receive(&mut self, from: Rank, tag: u32, buffer: Region, request: RequestId);

    /// `MPI_Improbe` for any source, and `MPI_Imrecv`. Unless it says that there was a message, there is no request.
    fn receive_if_arrived(&mut self, tag: u32, buffer: Region, request: RequestId) -> bool;

    /// `MPI_Ireduce_scatter_block`: `counts` has a `u64` for each rank, and `sum` gets the sum of those for this one.
    fn sum_counts(&mut self, counts: Region, sum: Region, request: RequestId);

    /// `MPI_Testsome`: adds the requests that have ended.
    fn test(&mut self, ended: &mut Vec<RequestId>);

    /// Whether the MPI runs with `MPI_THREAD_MULTIPLE`.
    fn is_thread_safe(&self) -> bool;
}
