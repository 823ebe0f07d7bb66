//! A small blocking collective, run straight from its cached plan. It gets a request only if a schedule must take over.
//!
//! Nothing is kept for a call or its team, so any buffers and any timeout will do. Whatever is unusual, be it an error, is
//! left to an init. As in a fast post, a call that gets to its end here is right even if its team has failed meanwhile.

use std::sync::Arc;

use allhands_control::Record;
use allhands_schedule::{CallId, Slot};
use allhands_settings::Level;

use super::fast_post::{FastPost, Stall, wait_in_short_plan};
use super::lifecycle::Requests;
use super::repetition::identify;
use crate::error::Error;
use crate::operation::Operation;
use crate::pacer::Pacer;
use crate::plan::{PlanCache, Prepared};
use crate::team::{CallIdentity, TeamTable};

/// How far a call has come without a request.
pub(crate) enum Attempt {
    /// Nothing has changed.
    Declined,
    /// It is the team's latest call, and must be [adopted](Requests::adopt) before the lock is released.
    Stalled(Stalled),
    Done,
}

pub(crate) struct Stalled {
    prepared: Arc<Prepared>,
    identity: CallIdentity,
    call: CallId,
    record_id: u64,
    stall: Stall,
}

impl<Owner> Requests<Owner> {
    /// For a caller that waits here, while nothing else runs.
    #[inline(always)]
    pub fn run_without_request(
        &mut self,
        teams: &mut TeamTable,
        plans: &mut PlanCache,
        team_index: usize,
        operation: &Operation,
        pacer: &Pacer,
    ) -> Attempt {
        let team = teams.state(team_index);
        let is_traced = self.job.log.traces(Level::Info);
        if !is_plain(operation) || is_traced || !self.allows_fast_posts() || team.is_internal || team.error().is_some()
        {
            return Attempt::Declined;
        }
        let Ok(prepared) = plans.prepare(&self.job, &team.layout, operation, &mut self.router) else {
            return Attempt::Declined;
        };
        if !prepared.plan.has_fast_path() || prepared.uses_network {
            return Attempt::Declined;
        }
        // SAFETY: the buffers do not leave this function.
        let Some(buffers) = (unsafe { self.scratch.buffers(prepared, operation) }) else { return Attempt::Declined };

        let sequence = teams.sequence(team_index);
        let mut identity = identify(prepared, sequence, &mut self.tally);
        let (call, record_id) = sequence.name_post(&mut identity);
        teams.record_at(team_index, Record { id: record_id, description: prepared.description }, operation.site);
        let Err(stop) = prepared.short_plan.run(0, &mut self.router, &buffers, &call) else { return Attempt::Done };
        match wait_in_short_plan(prepared, &mut self.router, &buffers, &call, stop, Some(pacer)) {
            Ok(()) => Attempt::Done,
            Err(stall) => Attempt::Stalled(Stalled { prepared: prepared.clone(), identity, call, record_id, stall }),
        }
    }

    /// Makes the running request of a call that has stalled, and gives its index.
    #[inline(never)]
    pub fn adopt(
        &mut self,
        owner: &Arc<Owner>,
        teams: &mut TeamTable,
        team_index: usize,
        operation: &Operation,
        Stalled { prepared, identity, call, record_id, stall }: Stalled,
    ) -> Result<(usize, FastPost), Error> {
        let team = teams.state(team_index);
        // The other members would wait for the rest of the call for ever.
        let index = (self.pool.take(owner, team, &prepared, operation))
            .inspect_err(|error| self.control.abort(team, error.kind(), &error.to_string()))?;
        let state = &mut self.pool[index].state;
        state.set_team(team, team_index);
        state.set_options(operation);
        teams.add_user(team_index);
        let collective = state.work.collective();
        collective.identity = identity;
        let scratch = collective.buffers.slot(Slot::Scratch);
        let so_far = &self.scratch.bytes[..scratch.len()];
        // SAFETY: the request's scratch is as long, and nothing uses it yet.
        unsafe { scratch.start().copy_from_nonoverlapping(so_far.as_ptr(), so_far.len()) };
        Ok((index, self.start_from(index, &call, record_id, stall)))
    }
}

/// Whether the call needs nothing but its plan, and takes the team's next place.
#[inline(always)]
fn is_plain(operation: &Operation) -> bool {
    #[cfg(feature = "cuda")]
    if operation.may_be_on_device && allhands_cuda::is_loaded() {
        return false;
    }
    let Operation { collective, tag, subset, callback, is_persistent, .. } = operation;
    !collective.is_uneven() && tag.is_none() && subset.is_none() && callback.is_none() && !is_persistent
}
