//! Decides when a stall report is sure enough to print.
//!
//! Ranks reply to a survey at different times, so a stall that ends meanwhile can show a rank as its cause that was
//! only waiting itself. A report is therefore printed once two surveys in a row give the same causes, and those are at
//! rest. Causes that keep changing must not silence a stall that goes on, so the surveys are limited.
//!
//! A survey finds no stall while no waiter polls. What the earlier ones showed is kept, so that a rank that polls
//! seldom gets its report too.

use crate::interface::Time;
use crate::report::StallReport;
use crate::waits::Waits;

/// With their pauses, these outlast `POLLING_EXPIRY`.
const MAX_SURVEYS: u32 = 8;

/// What this rank's surveys about one stall have shown so far.
#[derive(Default)]
pub(crate) struct Confirmation {
    surveys: u32,
    /// The digest from the latest, and when that ended.
    latest: Option<(u64, Time)>,
}

impl Confirmation {
    /// Takes the report from one more survey, and says whether to print it.
    pub fn confirms(&mut self, stall: &StallReport, waits: &Waits, now: Time) -> bool {
        let is_other_stall = self.latest.is_some_and(|(_, at)| !waits.is_blocked_since(at));
        if is_other_stall {
            *self = Self::default();
        }
        self.surveys += 1;
        let is_unchanged = self.latest.replace((stall.digest, now)).is_some_and(|(digest, _)| digest == stall.digest);
        is_unchanged && !stall.is_unsettled || self.surveys == MAX_SURVEYS
    }
}
