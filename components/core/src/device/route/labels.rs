//! The GPU names a call by a number. This finds the call's record again, for reports.

use std::collections::VecDeque;
use std::time::Duration;

use allhands_control::Record;
use allhands_cuda::{Status, Ticket};

/// Set in the label of a call with a ticket, whose other bits are the ticket's. Captured calls count from one.
const HAS_TICKET: u32 = 1 << 31;
const CALLS_BETWEEN_LOOKS: u32 = 64;

#[derive(Clone, Copy)]
pub(in crate::device) struct Labelled {
    pub record: Record,
    pub timeout: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Labels {
    /// Oldest first.
    unfinished: VecDeque<(Ticket, Labelled)>,
    /// A graph may be replayed at any time, so these stay.
    captured: Vec<Labelled>,
}

pub(super) fn label_of(ticket: Ticket) -> u32 {
    ticket.0 | HAS_TICKET
}

impl Labels {
    /// A captured call has no ticket.
    pub fn add(&mut self, ticket: Option<Ticket>, call: Labelled, status: &Status) -> u32 {
        let Some(ticket) = ticket else {
            self.captured.push(call);
            return self.captured.len() as u32;
        };
        // A look at the status misses the cache, since the GPU writes it.
        if ticket.0.is_multiple_of(CALLS_BETWEEN_LOOKS) {
            self.forget_finished(status);
        }
        self.unfinished.push_back((ticket, call));
        label_of(ticket)
    }

    fn forget_finished(&mut self, status: &Status) {
        // In this order, since a call that has failed finishes too.
        while self.unfinished.front().is_some_and(|(oldest, _)| status.has_finished(*oldest)) && !status.has_failed() {
            self.unfinished.pop_front();
        }
    }

    pub fn find(&self, label: u32) -> Option<Labelled> {
        match label & HAS_TICKET {
            0 => self.captured.get((label as usize).checked_sub(1)?).copied(),
            _ => self.unfinished.iter().find(|(ticket, _)| label_of(*ticket) == label).map(|(_, call)| *call),
        }
    }

    pub fn has_captured(&self) -> bool {
        !self.captured.is_empty()
    }
}
