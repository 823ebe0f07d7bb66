//! Follows what this rank does besides waiting, while it has a call that is stalled.
//!
//! A rank that goes on making calls drives those that it has posted earlier, but does not wait for them. Nor does one
//! that has stopped polling. Once such a rank only waits, the stall may have another cause than the one reported.

use std::time::Duration;

use crate::interface::Time;
use crate::team::{TeamKey, Teams};
use crate::timers::{BLOCKED_AGAIN, BUSY_EXPIRY, POLLING_EXPIRY, SURVEY_SERIES_GAP};

#[derive(Default)]
pub(crate) struct Activity {
    /// This rank's latest call, and when that was last looked up.
    latest_call: Option<(TeamKey, u64)>,
    looked_at: Option<Time>,
    busy_until: Time,
    polled_at: Time,
    /// When it last did more than wait, unless a survey has seen it at rest since.
    changed_at: Option<Time>,
}

impl Activity {
    /// Notes that the rank has made a call, that a blocked one has moved, or that it polls again.
    pub fn note_change(&mut self, now: Time) {
        self.changed_at = Some(now);
    }

    /// Takes a survey about a stall, and says whether this rank goes on making calls.
    pub fn note_survey(&mut self, now: Time, teams: &dyn Teams) -> bool {
        self.look_up_latest_call(now, teams);
        let is_busy = now < self.busy_until;
        self.changed_at = self.changed_at.filter(|_| is_busy);
        is_busy
    }

    /// Takes a poll of a stalled call. Says whether the rank has changed since the last survey, and then only waited
    /// for the time `rest`. It says so once for each change.
    pub fn note_poll(&mut self, rest: Duration, now: Time, teams: &dyn Teams) -> bool {
        if now >= std::mem::replace(&mut self.polled_at, now) + POLLING_EXPIRY {
            self.note_change(now);
        }
        // The look-up goes through all teams, which is too much for every poll of every call.
        if self.looked_at.is_none_or(|at| now >= at + BLOCKED_AGAIN) {
            self.look_up_latest_call(now, teams);
        }
        self.changed_at.take_if(|at| now >= *at + rest.max(BUSY_EXPIRY)).is_some()
    }

    fn look_up_latest_call(&mut self, now: Time, teams: &dyn Teams) {
        let latest_call = teams.by_latest_call().first().and_then(|team| Some((*team, teams.latest_call(*team)?.id)));
        let is_recent = self.looked_at.replace(now).is_some_and(|at| now < at + SURVEY_SERIES_GAP);
        if std::mem::replace(&mut self.latest_call, latest_call) != latest_call && is_recent {
            self.busy_until = now + BUSY_EXPIRY;
            self.note_change(now);
        }
    }
}
