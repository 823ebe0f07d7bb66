//! What it takes to make a request's call again as a new call, without an init.

use std::sync::Arc;

use allhands_control::Record;
use allhands_schedule::Buffers;
use allhands_settings::Level;

use super::lifecycle::Requests;
use super::pool::Slot;
use super::state::Work;
use super::status::READY;
use crate::call_site::CallSite;
use crate::plan::Prepared;
use crate::tally::Tally;
use crate::team::{CallIdentity, Sequence, TeamState, TeamTable};

/// Its owner keeps it beside the request, so a call that ends at once never looks at the request's state.
pub(crate) struct Repetition {
    pub buffers: Buffers,
    pub site: Option<CallSite>,
    pub(super) team: Arc<TeamState>,
    pub(super) prepared: Arc<Prepared>,
    /// See [`RequestState::suits_fast_post`](super::RequestState::suits_fast_post).
    pub(super) suits_fast_post: bool,
    pub(super) team_index: usize,
}

impl Repetition {
    /// Takes the team's next place for the call and counts it, as an init would.
    #[inline(always)]
    pub(super) fn identify(&self, sequence: &mut Sequence, tally: &mut Tally) -> CallIdentity {
        identify(&self.prepared, sequence, tally)
    }
}

impl<Owner> Requests<Owner> {
    /// Readies a request that is not running for being kept, and says whether it can be repeated. It cannot if an init does
    /// more: a call on a GPU is negotiated there, and coll-trace has a line for each.
    pub fn prepare_to_repeat(&mut self, index: usize) -> bool {
        let state = self.state(index);
        let is_single = matches!(&state.work, Work::Collective(own) if own.identity.is_ordered_and_single());
        let is_repeatable = is_single && state.device.is_none() && !self.job.log.traces(Level::Info);
        if is_repeatable {
            self.pool.shed_spare_memory(index);
        }
        is_repeatable
    }

    /// For a request that is done.
    pub fn repetition(&mut self, index: usize) -> Option<Repetition> {
        self.prepare_to_repeat(index).then(|| {
            let state = &mut self.pool[index].state;
            let suits_fast_post = state.suits_fast_post();
            let collective = state.work.collective();
            Repetition {
                buffers: collective.buffers,
                site: collective.site,
                team: state.team.clone(),
                prepared: collective.prepared.clone(),
                suits_fast_post,
                team_index: state.team_index,
            }
        })
    }

    /// Makes a repeatable request that is done the team's next call, which waits for its post.
    #[inline(always)]
    pub fn renew(&mut self, index: usize, teams: &mut TeamTable) {
        let Slot { status, state } = &mut self.pool[index];
        let collective = state.work.collective();
        collective.identity = identify(&collective.prepared, teams.sequence(state.team_index), &mut self.tally);
        if let Some(id) = collective.identity.init_id() {
            teams.record(&state.team, Record { id, description: collective.prepared.description }, collective.site);
        }
        status.set(READY);
    }
}

#[inline(always)]
fn identify(prepared: &Prepared, sequence: &mut Sequence, tally: &mut Tally) -> CallIdentity {
    tally.served[prepared.call.shape.collective as usize] += 1;
    sequence.identify_ordered(prepared.signature, false)
}
