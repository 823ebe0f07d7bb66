//! The post of a collective that has a fast path, while nothing else runs and nothing traces it.
//!
//! It does what [`Requests::start`] and a first turn do, and touches the request's schedule only if the short plan does not
//! get to the end. Whatever is unusual, be it an error, is left to those two. A short plan reads nothing that a peer could take back, so
//! a call that gets to its end here is right even if its team has failed meanwhile.

use allhands_control::Record;
use allhands_matching::Obstacle;
use allhands_schedule::{Buffers, CallId, Position, Transport};
use allhands_tl::Router;

use super::lifecycle::Requests;
use super::pool::Slot;
use super::repetition::Repetition;
use super::status::{DONE, RUNNING, Status};
use crate::pacer::Pacer;
use crate::plan::Prepared;
use crate::short_plan::Stop;
use crate::team::TeamTable;

/// A peer that is only waiting for its core has usually had it after one or two.
const YIELDS_IN_SHORT_PLAN: u32 = 8;

/// How far a post has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FastPost {
    /// Nothing has changed.
    Declined,
    /// It is running. Its next turn may poll so often in vain.
    Started {
        patience: u32,
    },
    Done,
}

/// Where a short plan was given up, and how often the next turn may still poll in vain.
pub(super) struct Stall {
    position: Position,
    patience: u32,
}

impl<Owner> Requests<Owner> {
    #[inline(always)]
    pub fn post_fast(&mut self, index: usize, teams: &mut TeamTable, pacer: &Pacer) -> FastPost {
        if !self.allows_fast_posts() {
            return FastPost::Declined;
        }
        let Slot { status, state } = &mut self.pool[index];
        if !state.suits_fast_post() || status.get() == Status::Running || state.team.error().is_some() {
            return FastPost::Declined;
        }
        let collective = state.work.collective();
        let (call, record) = collective.name_post(teams.sequence(state.team_index));
        if record.is_own_post() {
            teams.record(&state.team, record, collective.site);
        }
        match collective.prepared.short_plan.run(0, &mut self.router, &collective.buffers, &call) {
            Ok(()) => {
                status.set(DONE);
                FastPost::Done
            }
            Err(stop) => self.go_on(index, &call, record.id, stop, pacer),
        }
    }

    /// The same for a new call of a request that is done, whose status may therefore stay as it is.
    #[inline(always)]
    pub fn repeat_fast(
        &mut self,
        index: usize,
        repetition: &Repetition,
        teams: &mut TeamTable,
        pacer: &Pacer,
    ) -> FastPost {
        if !repetition.suits_fast_post || !self.allows_fast_posts() || repetition.team.error().is_some() {
            return FastPost::Declined;
        }
        let sequence = teams.sequence(repetition.team_index);
        let mut identity = repetition.identify(sequence, &mut self.tally);
        let (call, id) = sequence.name_post(&mut identity);
        let record = Record { id, description: repetition.prepared.description };
        teams.record(&repetition.team, record, repetition.site);
        let Err(stop) = repetition.prepared.short_plan.run(0, &mut self.router, &repetition.buffers, &call) else {
            return FastPost::Done;
        };
        self.pool[index].state.work.collective().repeat(repetition);
        self.go_on(index, &call, record.id, stop, pacer)
    }

    /// Where there are GPUs, a peer may post any call on a stream. The observer is active whenever anything traces posts,
    /// be it a file, a subscriber or coll-trace at its debug level.
    #[inline(always)]
    pub(super) fn allows_fast_posts(&self) -> bool {
        #[cfg(feature = "cuda")]
        if self.devices.is_some() {
            return false;
        }
        !self.observer.is_active()
    }

    /// Waits here for as long as the caller may, and then has the schedule take over.
    #[inline(never)]
    fn go_on(&mut self, index: usize, call: &CallId, id: u64, stop: Stop, pacer: &Pacer) -> FastPost {
        let Slot { status, state } = &mut self.pool[index];
        let pacer = state.will_wait.then_some(pacer);
        let collective = state.work.collective();
        match wait_in_short_plan(&collective.prepared, &mut self.router, &collective.buffers, call, stop, pacer) {
            Ok(()) => {
                status.set(DONE);
                FastPost::Done
            }
            Err(stall) => self.start_from(index, call, id, stall),
        }
    }

    /// Has a request's schedule take over from its short plan.
    #[inline]
    pub(super) fn start_from(&mut self, index: usize, call: &CallId, id: u64, stall: Stall) -> FastPost {
        let Slot { status, state } = &mut self.pool[index];
        let collective = state.work.collective();
        collective.start(*call);
        state.fault = collective.schedule.skip_to(&collective.prepared.plan, stall.position, &mut self.router).err();
        state.record = Record { id, description: collective.prepared.description };
        state.is_handed_over = false;
        status.set(RUNNING);
        FastPost::Started { patience: stall.patience }
    }
}

/// Goes on from `stop` for as long as `pacer` allows. There is none for a caller that will not wait.
#[inline(never)]
pub(super) fn wait_in_short_plan(
    prepared: &Prepared,
    router: &mut Router,
    buffers: &Buffers,
    call: &CallId,
    mut stop: Stop,
    pacer: Option<&Pacer>,
) -> Result<(), Stall> {
    let mut patience = pacer.map_or(0, |pacer| pacer.patience(prepared.uses_network));
    let mut yields = YIELDS_IN_SHORT_PLAN;
    while stop.obstacle == Obstacle::NotYet {
        if patience > 0 {
            patience -= 1;
        } else if yields > 0 && pacer.is_some_and(Pacer::yield_in_post) {
            yields -= 1;
        } else {
            break;
        }
        router.poll();
        let Err(next_stop) = prepared.short_plan.run(stop.step, router, buffers, call) else { return Ok(()) };
        stop = next_stop;
    }
    Err(Stall { position: prepared.short_plan.position(stop), patience })
}
