//! Every duration of the control plane, named for what it times.

use std::time::Duration;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

// Dialling

/// The limit of one attempt to reach a host.
pub const DIAL_ATTEMPT: Duration = millis(2000);
/// The limit of the attempt that starts when the link timeout ends, so that any shorter outage is seen to be over.
pub const FINAL_DIAL_ATTEMPT: Duration = millis(250);
/// The pause after a failed attempt. It doubles each time.
pub const FIRST_REDIAL: Duration = millis(25);
pub const LONGEST_REDIAL: Duration = millis(1000);
/// A host that holds our connection for this long has a listener there, even if its process does not answer.
pub const HOST_CONFIRMED: Duration = millis(1000);
/// How long after a message our kernel has surely sent its acknowledgement, and got any answer to that.
pub const LINK_IDLE: Duration = millis(500);
/// How long a probe outlives the last call that needed it.
pub const PROBE_LINGER: Duration = millis(5000);

// Notices

/// How long a rank collects notices after it has passed some on.
pub const NOTICE_BATCH: Duration = millis(10);

// Queries

/// How long a call is blocked before it asks the peers that it waits for. The pause then doubles.
pub const FIRST_QUERY: Duration = millis(200);
pub const LONGEST_QUERY_PAUSE: Duration = millis(4000);
/// How long an answer may take through the overlay before the peer is probed, however near it is.
pub const ANSWER_TIMEOUT: Duration = millis(250);
/// How long an answer may take for each hop. It is enough for the next relay to probe in its turn and answer.
pub const HOP_TIMEOUT: Duration = millis(75);
/// How often a relay looks at its probe.
pub const RELAY_PROBE_CHECK: Duration = millis(25);
/// How long a call is blocked on a peer that has arrived before the direct way to it is checked.
pub const DIRECT_CHECK: Duration = millis(1000);
/// The ranks that wait for the same peer spread those checks over this long for each of them.
pub const DIRECT_CHECK_SPACING: Duration = millis(100);
/// How long a rank counts as waiting for the peer that it has asked for.
pub const ASKER_MEMORY: Duration = LONGEST_QUERY_PAUSE.saturating_add(millis(1000));
/// How long a relay gives out an answer again, which bounds the rate of queries at a rank that many wait for.
pub const ANSWER_REUSE: Duration = millis(100);
/// How long a relay waits for an overdue answer before it passes on the same query again.
pub const QUERY_EXPIRY: Duration = millis(500);

// Surveys

/// Ranks that want a survey start it some of these steps later, so that the first spares the others.
pub const SURVEY_BACKOFF_STEP: Duration = millis(20);
/// How long a relay collects replies before it passes them on.
pub const REPLY_BATCH: Duration = millis(10);
/// A survey ends when replies have stopped coming for this long.
pub const SURVEY_SILENCE: Duration = millis(500);
pub const LONGEST_SURVEY: Duration = millis(2000);
/// Surveys that start within this time of each other are about the same stall.
pub const SURVEY_SERIES_GAP: Duration = LONGEST_SURVEY.saturating_add(millis(500));
/// How long silent ranks get to take a direct call before the status is surveyed again.
pub const STATUS_PROBE_WAIT: Duration = millis(300);
/// The pause between surveys about a mismatch or a timeout.
pub const SURVEY_PAUSE: Duration = millis(200);

// Blocked calls

/// How long a lost peer's last data, or news of the first cause, gets to arrive before that peer is blamed.
pub const LOSS_GRACE: Duration = millis(200);
/// How long a mismatch waits for more members, since it takes a majority to tell which rank is the odd one.
pub const MAJORITY_WAIT: Duration = millis(1000);
/// How long a call that must fail waits for a survey to name the culprit.
pub const DIAGNOSIS_LIMIT: Duration = millis(3000);
/// How long the watchdog may take to report a call again after it has moved.
pub const BLOCKED_AGAIN: Duration = millis(200);
/// A rank that has made no new call for this long is no longer busy.
pub const BUSY_EXPIRY: Duration = millis(1000);
/// A blocked call that has not been heard of for this long is no longer being polled.
pub const POLLING_EXPIRY: Duration = millis(1000);
