//! The sends and fetches that UCX has, with the memory of their operations.
//!
//! UCX cannot cancel either. A cancelled send is *withdrawn*: the peer's progress thread drops its offer, which ends
//! it. If the peer does not answer, the transfers with it are *overdue*, and closing the endpoint by force ends them.

use std::time::Duration;

use allhands_schedule::{OperationId, Rank};
use foldhash::HashMap;
use slab::Slab;

use super::head::Head;
use crate::os::coarse_clock;

/// How long a cancelled transfer may last while no other with its peer ends.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Send(Head),
    FetchToDestination,
    /// Into the buffer of this payload.
    FetchToBuffer(usize),
}

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub peer: Rank,
    /// A control message has none.
    pub operation: Option<OperationId>,
    pub direction: Direction,
    pub is_cancelled: bool,
}

struct Cancelled {
    transfers: usize,
    deadline: Duration,
}

#[derive(Default)]
pub(super) struct Transfers {
    pub running: Slab<Transfer>,
    cancelled: HashMap<Rank, Cancelled>,
}

impl Transfers {
    pub fn end(&mut self, key: usize) -> Transfer {
        let transfer = self.running.remove(key);
        if !self.cancelled.is_empty()
            && let Some(cancelled) = self.cancelled.get_mut(&transfer.peer)
        {
            cancelled.transfers -= usize::from(transfer.is_cancelled);
            if transfer.operation.is_some() {
                cancelled.deadline = coarse_clock() + CANCEL_TIMEOUT;
            }
            if cancelled.transfers == 0 {
                self.cancelled.remove(&transfer.peer);
            }
        }
        transfer
    }

    /// Gives the operation's transfer, unless that has ended or was cancelled before.
    pub fn cancel(&mut self, operation: OperationId) -> Option<Transfer> {
        let is_wanted = |transfer: &Transfer| transfer.operation == Some(operation) && !transfer.is_cancelled;
        let (_, transfer) = self.running.iter_mut().find(|(_, transfer)| is_wanted(transfer))?;
        transfer.is_cancelled = true;
        let deadline = coarse_clock() + CANCEL_TIMEOUT;
        self.cancelled.entry(transfer.peer).or_insert(Cancelled { transfers: 0, deadline }).transfers += 1;
        Some(*transfer)
    }

    /// A peer whose cancelled transfers have lasted too long. They get as long again.
    pub fn next_overdue(&mut self) -> Option<Rank> {
        let (peer, cancelled) =
            self.cancelled.iter_mut().find(|(_, cancelled)| coarse_clock() >= cancelled.deadline)?;
        cancelled.deadline = coarse_clock() + CANCEL_TIMEOUT;
        Some(*peer)
    }
}
