//! Decides when a stall report is sure enough to print.
//!
//! Ranks reply to a survey at different times, so a stall that ends meanwhile can show a rank as its cause that was
//! only waiting itself. A report is therefore printed once two surveys in a row give the same causes, and those are at
//! rest. Causes that keep changing must not silence a stall that goes on, so the surveys are limited.
//!
//! The surveys also show which ranks go on making calls. Such a rank drives the calls that it has posted earlier, but
//! does not wait for them.

use crate::interface::Time;
use crate::report::StallReport;
use crate::team::TeamKey;
use crate::timers::SURVEY_SERIES_GAP;

/// With their pauses, these outlast `POLLING_EXPIRY`.
const MAX_SURVEYS: u32 = 8;

/// What this rank's surveys about one stall have shown so far.
#[derive(Default)]
pub(crate) struct Confirmation {
    surveys: u32,
    latest_digest: Option<u64>,
}

impl Confirmation {
    /// Takes the report from one more survey, and says whether to print it.
    pub fn confirms(&mut self, stall: &StallReport) -> bool {
        self.surveys += 1;
        let is_unchanged = self.latest_digest.replace(stall.digest) == Some(stall.digest);
        is_unchanged && !stall.is_unsettled || self.surveys == MAX_SURVEYS
    }
}

/// How far this rank had come when the surveys about a stall began, whoever makes them.
#[derive(Default)]
pub(crate) struct Baseline {
    latest_call: Option<(TeamKey, u64)>,
    expiry: Time,
}

impl Baseline {
    /// Takes this rank's latest call at a survey, and says whether that is a later one than at the first.
    pub fn has_advanced(&mut self, latest_call: Option<(TeamKey, u64)>, now: Time) -> bool {
        if now >= self.expiry {
            self.latest_call = latest_call;
        }
        self.expiry = now + SURVEY_SERIES_GAP;
        latest_call != self.latest_call
    }
}
