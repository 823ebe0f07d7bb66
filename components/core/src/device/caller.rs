//! The engine, as a thread that posts on a stream reaches it.

use allhands_control::TeamKey;
use allhands_schedule::Rank;
use allhands_tl::os::spawn_without_signals;

use crate::error::Error;
use crate::team::TeamState;

/// Gives every member's bytes for this one's.
pub(crate) type Allgather<'a> = Box<dyn FnMut(&[u8]) -> Result<Vec<u8>, Error> + 'a>;

pub(crate) trait Caller {
    /// Moves the context's calls along until `is_done`.
    fn progress_until(&self, is_done: &dyn Fn() -> bool);

    /// Has peers wait for the team's requests that have been initialised and not posted, whatever their buffers.
    fn register_unposted_requests(&self, team: TeamKey);

    /// An allgather among some ranks, which all pass the same `key`. It fails if `team` does.
    fn allgather<'a>(&'a self, team: &'a TeamState, members: &[Rank], key: u64) -> Result<Allgather<'a>, Error>;
}

/// Runs work that may wait for the GPU, whose streams may in turn wait for this rank's earlier calls.
pub(super) fn beside_progress<T: Send + 'static>(
    caller: &dyn Caller,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let (sender, outcome) = crossbeam_channel::bounded(1);
    let thread = spawn_without_signals("allhands-setup", move || drop(sender.send(work())))?;
    caller.progress_until(&|| thread.is_finished());
    Ok(outcome.recv().expect("the work has not panicked"))
}
