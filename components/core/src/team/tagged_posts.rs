//! Counts a team's posts under each tag and subset. The history soon forgets such a post, but the count still shows a
//! peer that this rank has made it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allhands_control::Record;
use foldhash::HashMap;

/// By the name of the first post. Later posts have the following numbers.
#[derive(Clone, Default)]
pub(super) struct TaggedPosts(Arc<Mutex<HashMap<u64, u64>>>);

impl TaggedPosts {
    #[inline(never)]
    pub fn name_next(&self, first: u64) -> u64 {
        let mut counts = self.counts();
        let count = counts.entry(first).or_default();
        *count += 1;
        first.wrapping_add(*count - 1)
    }

    /// Whether the post whose record has this id has been followed by another. The latest may still be starting.
    pub fn has_passed(&self, id: u64) -> bool {
        let place_after = |first: u64| Record::tagged_id(id.wrapping_sub(first)) - Record::tagged_id(0);
        id == Record::tagged_id(id) && self.counts().iter().any(|(first, count)| place_after(*first) < count - 1)
    }

    fn counts(&self) -> MutexGuard<'_, HashMap<u64, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
