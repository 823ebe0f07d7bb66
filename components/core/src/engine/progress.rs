//! Moves the posted runs along, at a cost that does not grow with their number.

use std::time::Duration;

use allhands_schedule::Progress;
use allhands_tl::os::coarse_clock;
use smallvec::SmallVec;

use super::Engine;
use crate::diagnosis::{Patient, Rounds};
use crate::{Callback, Error};

/// One pass looks at this many of the oldest unfinished runs, and as many of the others in turn.
const FRONT: usize = 32;
/// The runs behind those get a look at least once in this many passes, and sooner if the oldest are blocked.
const URGE_TO_LOOK_BEHIND: u32 = 64;
/// With this many runs in the queue, a post leaves its own for progress to start in turn.
const BACKLOG: usize = 64;
/// The most turns that one run gets in a row, so that the lock is never held for long.
const TURNS: u32 = 32;
/// The visits for which a queued run stays on the fast path. Most finish by then, and never need the memory for their tasks.
const FAST_PATH_TURNS_IN_QUEUE: u8 = 16;
const VIGIL_INTERVAL: Duration = Duration::from_millis(20);
/// A look at a socket costs about as much as this many at shared memory.
const NETWORK_POLL_WEIGHT: u32 = 20;

/// A callback that is to run once the lock is released.
pub(crate) struct Due {
    pub callback: Callback,
    pub code: i32,
}

impl Due {
    #[inline]
    pub fn fire(self) {
        (self.callback.function)(self.callback.data, self.code);
    }
}

/// What some turns of one run came to.
pub(crate) enum Turn {
    Finished(Option<Due>),
    Moved,
    Blocked,
}

/// What one pass came to.
#[derive(Default)]
pub(crate) struct Pass {
    pub has_moved: bool,
    pub due: SmallVec<[Due; 4 * FRONT]>,
}

impl Engine {
    /// Whether the poster of this run will wait for it, and nothing else is waiting for a turn.
    #[inline]
    pub fn may_linger(&self, index: usize) -> bool {
        self.runs[index].will_wait && self.running.is_empty()
    }

    /// Whether a new run had better wait its turn than overtake the others.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.running.len() >= BACKLOG
    }

    /// What one fruitless poll costs, in looks at shared memory.
    #[inline]
    pub fn poll_weight(&self) -> u32 {
        if self.job.network.is_some() { NETWORK_POLL_WEIGHT } else { 1 }
    }

    /// Moves one run for a while, from its post or from the queue. `patience` is how many fruitless polls of
    /// shared memory that may take.
    #[inline(always)]
    pub fn drive(&mut self, index: usize, is_queued: bool, patience: u32) -> Turn {
        let (run, mut turns, mut idle) = (&mut self.runs[index], 0, 0);
        let is_fast_path = !is_queued || run.fast_path_turns > 0;
        let weight = if run.prepared.uses_network { NETWORK_POLL_WEIGHT } else { 1 };
        loop {
            self.router.begin_pass();
            let progress = match &mut self.recorder {
                None => run.advance(&mut self.router, is_fast_path),
                Some(recorder) => recorder.advance(index, run, &mut self.router),
            };
            match progress {
                Progress::Finished => {
                    // A peer that has failed since the post may have changed memory that it lent.
                    let verdict = self.teams[run.team].case.log.verdict.get().cloned();
                    return Turn::Finished(match verdict {
                        Some(verdict) => self.complete_with(index, verdict),
                        None => self.complete(index),
                    });
                }
                Progress::Moved if turns == TURNS => return Turn::Moved,
                Progress::Moved => (turns, idle, run.vigil.has_moved) = (turns + 1, 0, true),
                Progress::Blocked if idle < patience => idle += weight,
                Progress::Blocked => return if turns > 0 && patience == 0 { Turn::Moved } else { Turn::Blocked },
            }
        }
    }

    #[inline]
    pub fn enqueue(&mut self, index: usize) {
        self.runs[index].vigil.begin();
        self.runs[index].fast_path_turns = FAST_PATH_TURNS_IN_QUEUE;
        self.running.push_back(index);
    }

    pub fn pass(&mut self, pass: &mut Pass) {
        let mut place = 0;
        while place < self.running.len().min(FRONT) && pass.due.len() + FRONT + 1 < pass.due.inline_size() {
            place += usize::from(!self.visit(place, pass));
        }
        if self.running.len() > FRONT {
            self.urge += if pass.has_moved { 1 } else { URGE_TO_LOOK_BEHIND / 8 };
            if self.urge >= URGE_TO_LOOK_BEHIND {
                self.look_behind(pass);
            }
        }
        let now = coarse_clock();
        if now >= self.next_vigil {
            self.next_vigil = now + VIGIL_INTERVAL;
            self.keep_vigils(now, pass);
        }
    }

    /// Fails everything that still runs, as the context closes.
    pub fn fail_all(&mut self, pass: &mut Pass) {
        std::mem::take(&mut self.running).into_iter().for_each(|index| self.fail(index, Error::closed(), pass));
    }

    /// Visits the newest run and a few others in turn. Their messages overtake older ones, which costs the receiver a
    /// copy, so this goes on only while the oldest runs are blocked.
    fn look_behind(&mut self, pass: &mut Pass) {
        if pass.has_moved {
            self.urge = 0;
        }
        self.urge = self.urge.min(URGE_TO_LOOK_BEHIND);
        self.visit(self.running.len() - 1, pass);
        for _ in 0..self.running.len().saturating_sub(FRONT).min(FRONT) {
            self.rotation =
                if (FRONT..self.running.len()).contains(&(self.rotation + 1)) { self.rotation + 1 } else { FRONT };
            self.visit(self.rotation, pass);
        }
    }

    /// Says whether the run has finished, and so left its place.
    #[inline]
    fn visit(&mut self, place: usize, pass: &mut Pass) -> bool {
        let index = self.running[place];
        let run = &mut self.runs[index];
        run.fast_path_turns = run.fast_path_turns.saturating_sub(1);
        run.vigil.has_had_turn = true;
        let turn = self.drive(index, true, 0);
        pass.has_moved |= !matches!(turn, Turn::Blocked);
        let Turn::Finished(due) = turn else { return false };
        self.running.remove(place);
        pass.due.extend(due);
        true
    }

    #[cold]
    fn keep_vigils(&mut self, now: Duration, pass: &mut Pass) {
        let (rounds, mut failed) = (Rounds { now, fates: self.job.mesh.fates(), router: &self.router }, Vec::new());

        self.running.retain(|index| {
            let run = &mut self.runs[*index];
            let team = &mut self.teams[run.team];
            if let Some(verdict) = team.case.log.verdict.get() {
                failed.push((*index, verdict.clone()));
                return false;
            }
            if !team.is_internal {
                let is_oldest = std::mem::replace(&mut team.last_vigil, now) != now;

                let (callers, timeout) = (&run.prepared.layout, run.timeout.or(self.job.settings.timeout));
                run.vigil.keep(
                    &Patient {
                        case: &team.case,
                        callers,
                        call: run.record,
                        schedule: &run.schedule,
                        timeout,
                        is_oldest,
                    },
                    &rounds,
                );
            }
            true
        });
        failed.into_iter().for_each(|(index, verdict)| self.fail(index, verdict, pass));
    }

    fn fail(&mut self, index: usize, error: Error, pass: &mut Pass) {
        self.runs[index].abandon(&mut self.router);
        pass.due.extend(self.complete_with(index, error));
    }
}
