//! An ordered set of a context's ranks.

use std::sync::Arc;

use allhands_schedule::Rank;

use crate::context::Shared;
use crate::diagnosis::Case;
use crate::{Error, ErrorKind, Operation, Request};

/// How the members tell a team from others with the same members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum TeamId {
    /// By the order in which they create them.
    #[default]
    InOrder,
    /// By this number, and among teams that reuse it, by their order.
    Given(u64),
    /// By this number, which they have agreed on and never use again.
    Unique(u64),
}

/// What all members must pass alike.
#[derive(Clone, Copy, Debug, Default)]
pub struct TeamOptions {
    /// See [`TeamId`].
    pub id: TeamId,
    /// Turns `ALLHANDS_REPRODUCIBLE` on for this team.
    pub is_reproducible: bool,
}

/// A team. Creating and dropping one are local and immediate; its requests may outlive it.
pub struct Team {
    shared: Arc<Shared>,
    index: usize,
    case: Case,
}

impl Team {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        members: Vec<Rank>,
        options: TeamOptions,
        is_internal: bool,
    ) -> Result<Self, Error> {
        let (index, case) =
            shared.engine.lock().as_mut().ok_or_else(Error::closed)?.add_team(members, options, is_internal)?;
        Ok(Self { shared: shared.clone(), index, case })
    }

    /// This rank's index in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.case.team.me
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.members().len()
    }

    /// Each member's rank in the context.
    #[inline]
    pub fn members(&self) -> &[Rank] {
        self.case.team.members()
    }

    /// A number that is equal on all members, and different for every other team.
    pub fn key(&self) -> u64 {
        self.case.log.key
    }

    /// Whether the team's settings ask for UCC's one-sided alltoallv.
    pub fn asks_for_one_sided_alltoallv(&self) -> bool {
        allhands_cl::names_one_sided_alltoallv(&self.case.team.tuning)
    }

    /// Prepares a collective. Unless it has a tag or a subset, all members must init theirs in the same order.
    ///
    /// The operation's regions are used from each post until that post has stopped running.
    #[inline(always)]
    pub fn init(&self, operation: &Operation) -> Result<Request, Error> {
        self.shared
            .engine
            .lock()
            .as_mut()
            .ok_or_else(Error::closed)?
            .init(&self.shared, self.index, operation)
            .map(Request)
    }

    /// Counts and traces a call that the caller itself could not turn into an operation.
    pub fn decline(&self, operation: &Operation, reason: &Error) {
        if let Some(engine) = self.shared.engine.lock().as_mut() {
            engine.decline(self.index, operation, reason.clone());
        }
    }

    /// Fails the team's running and future calls, on every member. Any thread may call it.
    pub fn abort(&self, reason: &str) {
        self.case.announce(self.case.given_up(ErrorKind::Aborted, reason));
    }

    /// Why the team has failed, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.case.log.verdict.get().cloned()
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if let Some(engine) = self.shared.engine.lock().as_mut() {
            engine.leave_team(self.index);
        }
    }
}
