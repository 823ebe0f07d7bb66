//! The coordinator's table of NCCL communicators: one for each group of ranks on each set of GPUs.
//!
//! The coordinator opens an entry to hand out its id, and numbers each call just before it says Go. All ranks submit
//! their calls in that order, as NCCL requires. A communicator that has failed is never used or made again.

use allhands_cuda::nccl::{self, Id};
use allhands_schedule::Rank;
use foldhash::HashMap;

use crate::digest::digest_of;

/// Each takes hundreds of megabytes on every GPU.
const MAX_COMMUNICATORS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CommunicatorKey(u64);

impl CommunicatorKey {
    pub fn new(members: &[Rank], gpus: &[u64]) -> Self {
        Self(digest_of(&(members, gpus)))
    }
}

enum CommunicatorEntry {
    Usable { id: Id, calls: u64 },
    Failed,
}

#[derive(Default)]
pub(super) struct CommunicatorTable(HashMap<CommunicatorKey, CommunicatorEntry>);

impl CommunicatorTable {
    /// The communicator's id, unless it has failed or the table is full.
    pub fn open(&mut self, key: CommunicatorKey) -> Option<Id> {
        if self.0.len() >= MAX_COMMUNICATORS && !self.0.contains_key(&key) {
            return None;
        }
        let entry = self.0.entry(key).or_insert_with(|| match nccl::new_id() {
            Ok(id) => CommunicatorEntry::Usable { id, calls: 0 },
            Err(_) => CommunicatorEntry::Failed,
        });
        match entry {
            CommunicatorEntry::Usable { id, .. } => Some(*id),
            CommunicatorEntry::Failed => None,
        }
    }

    /// Whether all ranks have joined the communicator.
    pub fn is_joined(&self, key: CommunicatorKey) -> bool {
        matches!(self.0.get(&key), Some(CommunicatorEntry::Usable { calls: 1.., .. }))
    }

    /// The sequence number of the communicator's next call, unless it has failed.
    pub fn next_sequence(&mut self, key: CommunicatorKey) -> Option<u64> {
        let CommunicatorEntry::Usable { calls, .. } = self.0.get_mut(&key)? else { return None };
        *calls += 1;
        Some(*calls - 1)
    }

    pub fn mark_failed(&mut self, key: CommunicatorKey) {
        self.0.insert(key, CommunicatorEntry::Failed);
    }
}
