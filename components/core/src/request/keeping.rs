//! Readies requests for being kept from one call to the next, and renews them.

use allhands_control::Record;
use allhands_settings::Level;

use super::lifecycle::Requests;
use super::pool::Slot;
use super::repetition::{Repetition, identify};
use super::state::Work;
use super::status::READY;
use crate::team::TeamTable;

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
