//! Where the program has made a team's latest calls. One thread writes, and any may read.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allhands_control::Record;

use crate::call_site::{CallSite, SITE_BITS};

const KEPT_CALLS: usize = 128;

/// Each word has a call's sequence number above its site. Most ways in give no sites, and take no memory for them.
#[derive(Default)]
pub(crate) struct Sites(OnceLock<Box<[AtomicU64; KEPT_CALLS]>>);

impl Sites {
    #[inline(always)]
    pub fn note(&self, call: Record, site: CallSite) {
        let Some(sequence) = call.sequence() else { return };
        let words = self.0.get_or_init(|| Box::new(std::array::from_fn(|_| AtomicU64::new(0))));
        words[sequence as usize % KEPT_CALLS].store(sequence << SITE_BITS | u64::from(site.number()), Relaxed);
    }

    pub fn find(&self, call: Record) -> Option<CallSite> {
        let sequence = call.sequence()?;
        let word = self.0.get()?[sequence as usize % KEPT_CALLS].load(Relaxed);
        CallSite::from_number((word % (1 << SITE_BITS)) as u32).filter(|_| word >> SITE_BITS == sequence)
    }
}
