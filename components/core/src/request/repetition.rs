//! What it takes to make a request's call again as a new call, without an init.

use std::sync::Arc;

use allhands_schedule::Buffers;

use crate::call_site::CallSite;
use crate::plan::Prepared;
use crate::tally::Tally;
use crate::team::{CallIdentity, Sequence, TeamState};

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

#[inline(always)]
pub(super) fn identify(prepared: &Prepared, sequence: &mut Sequence, tally: &mut Tally) -> CallIdentity {
    tally.served[prepared.call.shape.collective as usize] += 1;
    sequence.identify_ordered(prepared.signature, false)
}
