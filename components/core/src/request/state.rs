//! The state behind one request. It is pooled, and keeps its memory from one call to the next.

use std::sync::Arc;
use std::time::Duration;

use allhands_control::{Description, Record, Trouble};
use allhands_schedule::{Fault, Progress, Rank};
use allhands_tl::Router;

use super::collective::CollectiveState;
use super::transfer::TransferState;
use crate::device::DeviceRun;
use crate::digest::digest_of;
use crate::error::Error;
use crate::operation::{Callback, CustomType, Hooks, Operation};
use crate::team::{Layout, TeamState};
use crate::trace::Observation;

/// A smaller call may be waiting for a peer that is blocked in the MPI's own send, which a sleep would slow down.
const LONG_CALL_BYTES: usize = 1 << 20;

pub(crate) struct RequestState {
    pub team: Arc<TeamState>,
    /// The team's place in the engine's table.
    pub(super) team_index: usize,
    pub(super) work: Work,
    pub will_wait: bool,
    /// Whether a poll may sleep while it runs.
    pub lets_polls_sleep: bool,
    pub timeout: Option<Duration>,
    pub(super) callback: Option<Callback>,
    pub(super) hooks: Option<Box<dyn Hooks>>,
    pub(super) device: Option<Box<DeviceRun>>,

    // Of the latest post that a schedule or a transfer has run:
    pub record: Record,
    /// What has stopped it. The request then waits for its team's error.
    pub(super) fault: Option<Fault>,
    /// Whether it has failed or been dropped, and only waits for the transport to give its buffers back.
    pub is_cancelled: bool,
    /// Whether its caller waits for the callback instead of polling.
    pub(super) is_handed_over: bool,
    pub(super) error: Option<Error>,
    pub(super) observation: Option<Box<Observation>>,
}

/// A state keeps its kind for good.
#[expect(clippy::large_enum_variant, reason = "most states are collectives', which should not pay for a box")]
pub(super) enum Work {
    Collective(CollectiveState),
    Transfer(Box<TransferState>),
}

/// The ranks that a running request depends on.
pub(crate) enum Peers<'a> {
    /// Those of a collective.
    Members(&'a Layout),
    /// Any one of them, for a receive.
    AnyMember(&'a Layout),
    /// The receiver of a send and the sender of a receive.
    Ends([Option<Rank>; 2]),
}

impl Peers<'_> {
    /// Equal for requests among the same ranks.
    pub fn group(&self) -> u64 {
        match self {
            Self::Members(layout) => layout.id,
            Self::AnyMember(layout) => !layout.id,
            Self::Ends(ends) => digest_of(ends),
        }
    }
}

impl Work {
    #[inline(always)]
    pub fn collective(&mut self) -> &mut CollectiveState {
        let Self::Collective(collective) = self else { unreachable!("the request is a collective") };
        collective
    }

    #[inline(always)]
    pub fn transfer(&mut self) -> &mut TransferState {
        let Self::Transfer(transfer) = self else { unreachable!("the request is a point-to-point call") };
        transfer
    }

    #[inline]
    fn custom_type(&self) -> Option<&dyn CustomType> {
        let Self::Collective(collective) = self else { return None };
        collective.custom_type.as_deref()
    }

    #[inline]
    fn has_clients_code(&self) -> bool {
        matches!(self, Self::Collective(collective) if collective.custom_type.is_some() || collective.packed.is_some())
    }
}

impl RequestState {
    #[cold]
    pub(super) fn new(team: Arc<TeamState>, work: Work) -> Self {
        Self {
            team,
            team_index: 0,
            record: Record { id: 0, description: Self::description_of(&work) },
            work,
            will_wait: false,
            lets_polls_sleep: false,
            timeout: None,
            callback: None,
            hooks: None,
            device: None,
            fault: None,
            is_cancelled: false,
            is_handed_over: false,
            error: None,
            observation: None,
        }
    }

    #[inline(always)]
    pub(super) fn set_team(&mut self, team: &Arc<TeamState>, index: usize) {
        // Most calls are like the last one, and a count's atomic update would wait for earlier stores to reach peers.
        if !Arc::ptr_eq(&self.team, team) {
            self.team = team.clone();
        }
        self.team_index = index;
    }

    #[inline(always)]
    pub(super) fn set_options(&mut self, operation: &Operation) {
        self.will_wait = operation.will_wait;
        self.lets_polls_sleep = operation.blocks_caller && operation.larger_side_bytes() >= LONG_CALL_BYTES;
        self.timeout = operation.timeout;
        self.callback = operation.callback;
    }

    /// Lets go of what belongs to the caller. Most calls have none of it.
    #[inline(always)]
    pub(super) fn unload(&mut self) {
        if self.work.has_clients_code() || self.hooks.is_some() || self.device.is_some() || self.error.is_some() {
            self.drop_extras();
        }
    }

    #[cold]
    fn drop_extras(&mut self) {
        if let Work::Collective(collective) = &mut self.work {
            collective.custom_type = None;
            collective.packed = None;
        }
        self.hooks = None;
        self.device = None;
        self.error = None;
    }

    /// Moves it once. A fault stops it, and leaves the rest to the watchdog.
    #[inline(always)]
    pub(super) fn advance(&mut self, router: &mut Router, may_take_fast_path: bool, patience: &mut u32) -> Progress {
        if self.fault.is_some() {
            return Progress::Blocked;
        }
        let device = self.device.as_deref_mut();
        let outcome = match &mut self.work {
            Work::Collective(collective) => collective.advance(router, device, may_take_fast_path, patience),
            Work::Transfer(transfer) => transfer.advance(router, device),
        };
        outcome.unwrap_or_else(|fault| {
            self.fault = Some(fault);
            Progress::Blocked
        })
    }

    /// Whether it is a collective with a fast path, none of whose posts needs more than its plan.
    #[inline(always)]
    pub(super) fn suits_fast_post(&self) -> bool {
        let Work::Collective(collective) = &self.work else { return false };
        let is_plain = collective.packed.is_none() && self.hooks.is_none() && self.callback.is_none();
        is_plain && collective.prepared.plan.has_fast_path()
    }

    #[inline]
    pub fn uses_network(&self) -> bool {
        match &self.work {
            Work::Collective(collective) => collective.prepared.uses_network,
            Work::Transfer(transfer) => transfer.messages.uses_network,
        }
    }

    /// The latest post, as a report shows it now.
    pub fn current_record(&self) -> Record {
        Record { id: self.record.id, description: Self::description_of(&self.work) }
    }

    /// Why the latest post has stopped, if it has.
    pub fn trouble(&self) -> Option<Trouble> {
        let fault = Trouble::Fault(self.fault?);
        let Work::Transfer(transfer) = &self.work else { return Some(fault) };
        Some(transfer.misfit().map_or(fault, Trouble::Misfit))
    }

    pub fn peers(&self) -> Peers<'_> {
        match &self.work {
            Work::Collective(collective) => Peers::Members(&collective.prepared.layout),
            Work::Transfer(transfer) => transfer.awaited().map_or(Peers::AnyMember(&self.team.layout), Peers::Ends),
        }
    }

    /// The ranks that it is waiting for, with repeats.
    pub fn awaited(&self) -> Vec<Rank> {
        if let Some(awaited) = self.device.as_ref().and_then(|device| device.awaited()) {
            return awaited;
        }
        match (&self.work, self.peers()) {
            (Work::Collective(collective), _) => collective.schedule.awaited().collect(),
            (_, Peers::Ends(ends)) => ends.into_iter().flatten().collect(),
            (_, Peers::Members(layout) | Peers::AnyMember(layout)) => {
                layout.members().iter().copied().filter(|rank| *rank != layout.members()[layout.me]).collect()
            }
        }
    }

    pub fn is_on_device(&self) -> bool {
        self.device.is_some()
    }

    /// Whether a task, a callback or a CUDA stream waits for it.
    pub fn is_awaited_without_polls(&self) -> bool {
        self.is_handed_over || self.device.as_ref().is_some_and(|device| device.is_on_stream())
    }

    /// Whether a turn may run the client's code, or depend on its thread.
    pub fn needs_client_to_move(&self) -> bool {
        self.work.has_clients_code() || self.is_on_device() || self.is_cancelled
    }

    /// Whether its reduction must run on one of the client's threads.
    pub fn has_serial_reduction(&self) -> bool {
        self.work.custom_type().is_some_and(|custom| !custom.is_thread_safe())
    }

    /// Whether its completion runs the client's code.
    pub(super) fn needs_client_to_complete(&self) -> bool {
        self.callback.is_some() || self.hooks.is_some()
    }

    /// Stops the post. Its buffers are in use until it [`is_drained`](Self::is_drained).
    #[cold]
    pub(super) fn cancel(&mut self, router: &mut Router) {
        if !std::mem::replace(&mut self.is_cancelled, true) {
            self.fault = Some(Fault::Cancelled);
            match &mut self.work {
                Work::Collective(collective) => collective.schedule.cancel(router),
                Work::Transfer(state) => state.transfer.cancel(router),
            }
        }
    }

    /// Ends a cancelled post, if nothing uses its buffers any more.
    #[cold]
    pub(super) fn is_drained(&mut self, router: &mut Router) -> bool {
        let is_drained = match &mut self.work {
            Work::Collective(collective) => collective.schedule.is_drained(router),
            Work::Transfer(state) => state.transfer.is_drained(router),
        };
        if !is_drained || self.device.as_mut().is_some_and(|device| !device.drain(router)) {
            return false;
        }
        self.is_cancelled = false;
        self.fault = None;
        true
    }

    fn description_of(work: &Work) -> Description {
        match work {
            Work::Collective(collective) => collective.prepared.description,
            Work::Transfer(transfer) => transfer.description(),
        }
    }
}
