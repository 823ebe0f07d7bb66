//! An ordered set of a context's ranks.

use std::sync::Arc;

use allhands_schedule::Rank;

use super::request::Request;
use crate::engine::{Engine, Parts};
use crate::error::{Error, ErrorKind};
use crate::operation::Operation;
use crate::point_to_point::{PointToPoint, Receipt};
use crate::team::{Layout, TeamOptions, TeamState};

/// A team. Creating and dropping one are local and immediate; its requests may outlive it.
pub struct Team {
    engine: Arc<Engine>,
    index: usize,
    state: Arc<TeamState>,
}

impl Team {
    pub(super) fn new(
        engine: &Arc<Engine>,
        members: Vec<Rank>,
        options: TeamOptions,
        is_internal: bool,
    ) -> Result<Self, Error> {
        engine.with(|parts| {
            let index = parts.teams.create(members, options, is_internal)?;
            Ok(Self { engine: engine.clone(), index, state: parts.teams.state(index).clone() })
        })?
    }

    /// This rank's index in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.state.rank()
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.members().len()
    }

    /// Each member's rank in the context.
    #[inline]
    pub fn members(&self) -> &[Rank] {
        self.state.layout.members()
    }

    /// Whether nodes, sockets or caches group the members, as a hierarchical algorithm needs.
    pub fn has_levels(&self) -> bool {
        self.layout().topology.has_levels()
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.state.layout
    }

    /// A number that is equal on all members, and different for every other team.
    pub fn key(&self) -> u64 {
        self.state.key
    }

    /// What this rank's reports and traces call the team from now on.
    pub fn set_name(&self, name: &str) {
        self.state.set_name(name);
    }

    /// The name that [`set_name`](Self::set_name) gave, made printable.
    pub fn name(&self) -> Option<String> {
        self.state.name()
    }

    /// Whether the team's settings ask for UCC's one-sided alltoallv.
    pub fn asks_for_one_sided_alltoallv(&self) -> bool {
        allhands_cl::names_one_sided_alltoallv(&self.state.layout.tuning)
    }

    /// Prepares a collective. Unless it has a tag or a subset, all members must init theirs in the same order.
    ///
    /// The operation's regions are used from each post until that post has stopped running.
    #[inline(always)]
    pub fn init(&self, operation: &Operation) -> Result<Request, Error> {
        let init = |parts: &mut Parts| {
            let index = parts.requests.init(&self.engine, &mut parts.teams, &mut parts.plans, self.index, operation)?;
            Ok(Request(parts.requests.status(index).clone()))
        };
        self.engine.with(init)?
    }

    /// Prepares and starts a collective without a callback, for a caller that goes on to wait for it at once. A small one
    /// is mostly done on return, and then there is no request.
    #[inline(never)]
    pub fn start_to_wait(&self, operation: &Operation) -> Result<Option<Request>, Error> {
        self.engine.start_to_wait(self.index, operation, Request)
    }

    /// Prepares a send, a receive or one of each. Messages take their places in the order of matching at each post.
    pub fn init_point_to_point(&self, call: &PointToPoint) -> Result<Request, Error> {
        let init = |parts: &mut Parts| parts.requests.init_transfer(&self.engine, &mut parts.teams, self.index, call);
        self.engine.with(init)?.map(Request)
    }

    /// Runs such a call to its end. Short messages mostly need no request for that.
    #[inline]
    pub fn run_point_to_point(&self, mut call: PointToPoint) -> Result<Receipt, Error> {
        if !call.may_be_on_device {
            // Nothing is sent if the receive will be refused.
            let has_valid_source = call.receive.and_then(|receive| receive.from).is_none_or(|from| from < self.size());
            call.send.take_if(|send| has_valid_source && self.engine.try_send(&self.state, call.tag, *send));
            let done = match (call.send, call.receive) {
                (None, None) => Some(Receipt::default()),
                (None, Some(receive)) => self.engine.try_receive(&self.state, call.tag, receive),
                (Some(_), _) => None,
            };
            if let Some(receipt) = done {
                return Ok(receipt);
            }
        }
        self.run_with_request(&PointToPoint { will_wait: true, ..call })
    }

    #[inline(never)]
    fn run_with_request(&self, call: &PointToPoint) -> Result<Receipt, Error> {
        let request = self.init_point_to_point(call)?;
        request.run().map(|()| request.receipt())
    }

    /// Counts and traces a call that the caller itself could not turn into an operation.
    pub fn decline(&self, operation: &Operation, reason: &Error) {
        let _ = self.engine.with(|parts| parts.requests.decline(&self.state, operation, reason));
    }

    /// Fails the team's running and future calls, on every member. Any thread may call it.
    pub fn abort(&self, reason: &str) {
        self.engine.control.abort(&self.state, ErrorKind::Aborted, reason);
    }

    /// Why the team has failed, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.state.error().cloned()
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        let _ = self.engine.with(|parts| {
            if let Some(team) = parts.teams.remove_user(self.index) {
                parts.requests.remove_team(team);
            }
        });
    }
}
