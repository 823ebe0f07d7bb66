//! Watches over a running call, a few dozen times a second, and decides when waiting has become a fault.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allhands_schedule::{Fault, Rank, Schedule};
use allhands_tl::Router;
use allhands_tl::mesh::Fate;

use super::Record;
use super::inquiry::{Case, Concern};
use crate::ErrorKind;
use crate::layout::Layout;

/// A call that has not moved for this long is stalled.
const QUIET: Duration = Duration::from_millis(100);
/// How long the first cause, or a lost peer's last data, gets to arrive before the nearest suspect is blamed.
const GRACE: Duration = Duration::from_millis(200);
/// When a stalled call first asks whether its peers made the same call. It asks again at doubling intervals.
const FIRST_QUESTION: Duration = Duration::from_millis(500);

/// What all vigils see in one pass.
pub(crate) struct Rounds<'a> {
    pub now: Duration,
    pub fates: BTreeMap<Rank, Fate>,
    pub router: &'a Router,
}

/// Starts anew with each post. The clock is first read when the call is first looked at.
#[derive(Clone, Copy, Default)]
pub(crate) struct Vigil {
    pub has_moved: bool,
    /// Whether it has had a turn since the last look. If not, what it seems to wait for may have come.
    pub has_had_turn: bool,
    /// What has stopped the schedule, which then waits for its verdict.
    pub fault: Option<Fault>,
    times: Option<Times>,
}

#[derive(Clone, Copy)]
struct Times {
    posted: Duration,
    moved: Duration,
    suspected: Option<Duration>,
    next_question: Duration,
    is_reported: bool,
    is_concluded: bool,
}

/// The call that a vigil is kept over.
#[derive(Clone, Copy)]
pub(crate) struct Patient<'a> {
    pub case: &'a Case,
    pub callers: &'a Arc<Layout>,
    pub call: Record,
    pub schedule: &'a Schedule,
    pub timeout: Option<Duration>,
    /// Only a team's oldest call asks questions; the later ones mostly wait for it.
    pub is_oldest: bool,
}

impl Vigil {
    pub fn begin(&mut self) {
        (self.times, self.has_had_turn) = (None, false);
    }

    pub fn keep(&mut self, patient: &Patient, rounds: &Rounds) {
        let (Patient { case, callers, call, .. }, now) = (*patient, rounds.now);
        let fresh = |posted| Times {
            posted,
            moved: now,
            suspected: None,
            next_question: FIRST_QUESTION,
            is_reported: false,
            is_concluded: false,
        };
        let times = self.times.get_or_insert(fresh(now));
        if std::mem::take(&mut self.has_moved) && !times.is_concluded {
            *times = fresh(times.posted);
        }
        let (quiet, has_had_turn) = (now - times.moved, std::mem::take(&mut self.has_had_turn));
        if quiet >= QUIET {
            case.log.note_stall(now);
        }
        if times.is_concluded {
            return;
        }
        times.is_concluded = match (self.fault, patient.timeout.filter(|limit| now - times.posted >= *limit)) {
            _ if quiet >= QUIET && case.job.mesh.is_starved() => {
                case.conclude(case.given_up(ErrorKind::Io, "it has reached its limit on open files (ulimit -n)"));
                true
            }
            (Some(Fault::Mismatch(peer)), _) => case.inquire(callers, call, Concern::Mismatch(peer)),
            (Some(fault), _) => times.settle_fault(patient, rounds, fault),
            (None, _) if quiet >= QUIET && has_had_turn && times.settle_loss(patient, rounds) => true,
            (None, Some(limit)) => case.inquire(callers, call, Concern::Timeout(limit)),
            (None, None) => {
                times.ask_around(patient, quiet);
                false
            }
        };
    }
}

impl Times {
    fn has_long_suspected(&mut self, now: Duration) -> bool {
        now - *self.suspected.get_or_insert(now) >= GRACE
    }

    fn settle_fault(&mut self, patient: &Patient, rounds: &Rounds, fault: Fault) -> bool {
        let Patient { case, call, .. } = *patient;
        let verdict = match fault {
            Fault::Lost(_) if !self.has_long_suspected(rounds.now) => return false,
            Fault::Lost(peer) => dead_caller(patient, rounds)
                .or(rounds.fates.get_key_value(&peer))
                .map(|(rank, fate)| case.loss(*rank, fate)),
            _ => None,
        };
        case.conclude(verdict.unwrap_or_else(|| case.fault(call, fault)));
        true
    }

    /// A peer that left in good order matters only if this call waits for it, and nothing of its is still on the way.
    fn settle_loss(&mut self, patient: &Patient, rounds: &Rounds) -> bool {
        let awaited = || patient.schedule.awaited();
        awaited().for_each(|peer| patient.case.job.mesh.watch(peer));
        let is_final = |(peer, fate): &(&Rank, &Fate)| **fate != Fate::Left || !rounds.router.is_connected(**peer);
        let gone = dead_caller(patient, rounds)
            .or_else(|| awaited().filter_map(|peer| rounds.fates.get_key_value(&peer)).find(is_final));
        let Some((peer, fate)) = gone.filter(|_| self.has_long_suspected(rounds.now)) else { return false };
        patient.case.conclude(patient.case.loss(*peer, fate));
        true
    }

    fn ask_around(&mut self, patient: &Patient, quiet: Duration) {
        let Patient { case, callers, call, is_oldest, .. } = *patient;
        if is_oldest && !self.is_reported && case.job.settings.stall_report.is_some_and(|limit| quiet >= limit) {
            self.is_reported = case.inquire(callers, call, Concern::Stall(quiet));
        } else if is_oldest && quiet >= self.next_question {
            let mut peers: Vec<_> = patient.schedule.awaited().collect();
            peers.sort_unstable();
            peers.dedup();
            if case.inquire(callers, call, Concern::Silence(peers)) {
                self.next_question *= 2;
            }
        }
    }
}

fn dead_caller<'a>(patient: &Patient, rounds: &'a Rounds) -> Option<(&'a Rank, &'a Fate)> {
    rounds.fates.iter().find(|(rank, fate)| **fate == Fate::Died && patient.callers.members().contains(rank))
}
