//! One post of a request, for code that must keep it beyond a turn.

use std::sync::Arc;
use std::time::Duration;

use allhands_control::Record;
use allhands_schedule::{CallId, Region};

use super::prepared::Prepared;

#[derive(Clone)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(crate) struct Post {
    pub id: CallId,
    pub record: Record,
    /// `None` for a send or a receive.
    pub prepared: Option<Arc<Prepared>>,
    /// The input and the output.
    pub regions: [Region; 2],
    /// See [`CallIdentity::channel`](crate::team::CallIdentity::channel).
    pub channel: u64,
    pub timeout: Option<Duration>,
}
