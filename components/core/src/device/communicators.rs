//! The coordinator's table of NCCL communicators: one for each group of ranks on each set of GPUs.
//!
//! A call reserves its communicator from Prepare to Done. The teams of one group share it, and one that fails in a call
//! must abort it, which then finds no other team's call there. A communicator that has failed is never used or made again.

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
    Free(Id),
    Reserved(Id),
    Failed,
}

pub(super) enum Reservation {
    Granted(Id),
    /// Another call has it.
    NotYet,
    /// It has failed, or the table is full.
    Never,
}

#[derive(Default)]
pub(super) struct CommunicatorTable(HashMap<CommunicatorKey, CommunicatorEntry>);

impl CommunicatorTable {
    pub fn reserve(&mut self, key: CommunicatorKey) -> Reservation {
        if self.0.len() >= MAX_COMMUNICATORS && !self.0.contains_key(&key) {
            return Reservation::Never;
        }
        let new_entry = || nccl::new_id().map_or(CommunicatorEntry::Failed, CommunicatorEntry::Free);
        let entry = self.0.entry(key).or_insert_with(new_entry);
        match *entry {
            CommunicatorEntry::Free(id) => {
                *entry = CommunicatorEntry::Reserved(id);
                Reservation::Granted(id)
            }
            CommunicatorEntry::Reserved(_) => Reservation::NotYet,
            CommunicatorEntry::Failed => Reservation::Never,
        }
    }

    pub fn release(&mut self, key: CommunicatorKey) {
        if let Some(entry) = self.0.get_mut(&key)
            && let CommunicatorEntry::Reserved(id) = *entry
        {
            *entry = CommunicatorEntry::Free(id);
        }
    }

    pub fn mark_failed(&mut self, key: CommunicatorKey) {
        self.0.insert(key, CommunicatorEntry::Failed);
    }
}
