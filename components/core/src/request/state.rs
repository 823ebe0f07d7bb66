//! The state behind one request. It is pooled, and keeps its memory from one call to the next.

use std::sync::Arc;
use std::time::Duration;

use allhands_control::Record;
use allhands_schedule::{Buffers, Fault, Progress, Region, Schedule};
use allhands_tl::Router;

use super::executor::HostExecutor;
use crate::device::DeviceRun;
use crate::error::{Error, ErrorKind};
use crate::operation::{Callback, CustomType, Element, Hooks, Operation};
use crate::plan::Prepared;
use crate::team::{CallIdentity, TeamState};
use crate::trace::Observation;

/// A barrier's one-byte input and output come first in the scratch.
const TOKEN_BYTES: usize = 16;
/// How many resizable plans a state keeps beside the one that it uses.
const SPARE_PLANS: usize = 4;

pub(crate) struct RequestState {
    pub team: Arc<TeamState>,
    /// The team's place in the engine's table.
    pub(super) team_index: usize,
    pub prepared: Arc<Prepared>,
    pub(super) identity: CallIdentity,
    pub(super) buffers: Buffers,
    pub will_wait: bool,
    pub timeout: Option<Duration>,
    pub(super) callback: Option<Callback>,
    pub(super) hooks: Option<Box<dyn Hooks>>,
    pub(super) device: Option<Box<DeviceRun>>,
    custom_type: Option<Arc<dyn CustomType>>,

    // Of the latest post:
    pub schedule: Schedule,
    pub record: Record,
    /// What has stopped the schedule. The request then waits for its team's error.
    pub fault: Option<Fault>,
    /// Whether it has failed or been dropped, and only waits for the transport to give its buffers back.
    pub is_cancelled: bool,
    /// Whether its caller waits for the callback instead of polling.
    pub(super) is_handed_over: bool,
    pub(super) error: Option<Error>,
    pub(super) observation: Option<Box<Observation>>,

    scratch: Vec<u8>,
    accumulator: Vec<u128>,
    /// Its own copies of resizable plans, latest last.
    spare_plans: Vec<Arc<Prepared>>,
    spare_plan_bytes: usize,
}

impl RequestState {
    #[cold]
    pub(super) fn new(index: usize, team: Arc<TeamState>, prepared: Arc<Prepared>) -> Self {
        Self {
            team,
            team_index: 0,
            record: Record { id: 0, description: prepared.description },
            prepared,
            identity: CallIdentity::default(),
            buffers: Buffers::default(),
            will_wait: false,
            timeout: None,
            callback: None,
            hooks: None,
            device: None,
            custom_type: None,
            schedule: Schedule::of(index as u32),
            fault: None,
            is_cancelled: false,
            is_handed_over: false,
            error: None,
            observation: None,
            scratch: Vec::new(),
            accumulator: Vec::new(),
            spare_plans: Vec::new(),
            spare_plan_bytes: 0,
        }
    }

    /// Takes on a call.
    #[inline(always)]
    pub(super) fn load(
        &mut self,
        team: &Arc<TeamState>,
        prepared: &Arc<Prepared>,
        operation: &Operation,
    ) -> Result<(), Error> {
        // Most calls are like the last one, and a count's atomic update would wait for earlier stores to reach peers.
        if !Arc::ptr_eq(&self.team, team) {
            self.team = team.clone();
        }
        if !Arc::ptr_eq(&self.prepared, prepared) && !self.prepared.has_resizer_of(prepared) {
            self.switch_plan(prepared);
        }
        if prepared.resizer.is_some() && !self.prepared.has_counts_of(operation) {
            Arc::make_mut(&mut self.prepared).resize(operation)?;
        }
        let prepared = &*self.prepared;
        let extents = prepared.extents;
        let needed = TOKEN_BYTES + prepared.plan.scratch_bytes();
        if self.scratch.len() < needed {
            self.grow_scratch(needed)?;
        }
        // SAFETY: the scratch is this state's own, and stays as it is until the state takes on another call.
        let scratch = unsafe { Region::new(self.scratch.as_mut_ptr(), needed) };
        let (src, dst) = match operation.collective.is_dataless() {
            true => (scratch.part(0, 1), scratch.part(1, 1)),
            false => (operation.src, operation.dst),
        };
        if src.len() < extents[0] || dst.len() < extents[1] {
            return Err(too_short(src, dst, extents));
        }
        self.buffers = Buffers::new(src, dst, scratch.skip(TOKEN_BYTES));
        self.will_wait = operation.will_wait;
        self.timeout = operation.timeout;
        self.callback = operation.callback;
        if let Element::Custom(custom) = operation.element {
            self.custom_type = Some(custom.clone());
        }
        Ok(())
    }

    /// Lets go of what belongs to the caller. Most calls have none of it.
    #[inline(always)]
    pub(super) fn unload(&mut self) {
        if self.custom_type.is_some() || self.hooks.is_some() || self.device.is_some() || self.error.is_some() {
            self.drop_extras();
        }
    }

    #[cold]
    fn drop_extras(&mut self) {
        self.custom_type = None;
        self.hooks = None;
        self.device = None;
        self.error = None;
    }

    /// Gives every ready task one turn. A fault stops the schedule, and leaves the rest to the watchdog.
    #[inline(always)]
    pub(super) fn advance(&mut self, router: &mut Router, may_take_fast_path: bool, patience: &mut u32) -> Progress {
        if self.fault.is_some() {
            return Progress::Blocked;
        }
        let plan = &self.prepared.plan;
        let mut executor =
            HostExecutor::new(router, &self.prepared, self.custom_type.as_deref(), &mut self.accumulator);
        let outcome = match &mut self.device {
            Some(device) => device.advance(&mut self.schedule, &self.prepared, self.record, &mut executor),
            None if may_take_fast_path => self.schedule.advance_fast_path(plan, &mut executor, patience),
            None => self.schedule.advance(plan, &mut executor),
        };
        outcome.unwrap_or_else(|fault| {
            self.fault = Some(fault);
            Progress::Blocked
        })
    }

    pub fn is_on_device(&self) -> bool {
        self.device.is_some()
    }

    /// Whether a task, a callback or a CUDA stream waits for it.
    pub fn is_awaited_without_polls(&self) -> bool {
        self.is_handed_over || self.device.as_ref().is_some_and(|device| device.holds_stream())
    }

    /// Whether a turn may run the client's code, or depend on its thread.
    pub fn needs_client_to_move(&self) -> bool {
        self.custom_type.is_some() || self.is_on_device() || self.is_cancelled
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
            self.schedule.cancel(router);
        }
    }

    /// Ends a cancelled post, if nothing uses its buffers any more.
    #[cold]
    pub(super) fn is_drained(&mut self, router: &mut Router) -> bool {
        if !self.schedule.is_drained(router) {
            return false;
        }
        if let Some(device) = &mut self.device {
            device.abandon();
        }
        self.is_cancelled = false;
        self.fault = None;
        true
    }

    /// The memory that it keeps only to spare later calls an allocation.
    #[inline]
    pub(super) fn spare_bytes(&self) -> usize {
        self.scratch.len() + self.spare_plan_bytes
    }

    #[cold]
    pub(super) fn drop_spare_memory(&mut self) {
        self.scratch = Vec::new();
        self.spare_plans.clear();
        self.spare_plan_bytes = 0;
    }

    #[inline]
    fn switch_plan(&mut self, prepared: &Arc<Prepared>) {
        if prepared.resizer.is_none() && self.prepared.resizer.is_none() {
            self.prepared = prepared.clone();
            return;
        }
        let spare = self.spare_plans.iter().position(|spare| spare.has_resizer_of(prepared));
        let new = spare.map_or_else(|| prepared.clone(), |place| self.spare_plans.remove(place));
        let old = std::mem::replace(&mut self.prepared, new);
        if old.resizer.is_some() {
            if self.spare_plans.len() == SPARE_PLANS {
                self.spare_plans.remove(0);
            }
            self.spare_plans.push(old);
        }
        self.spare_plan_bytes = self.spare_plans.iter().map(|spare| size_of_val(spare.plan.graph(0).tasks())).sum();
    }

    #[cold]
    fn grow_scratch(&mut self, bytes: usize) -> Result<(), Error> {
        self.scratch = Vec::new();
        let short = |_| Error::new(ErrorKind::OutOfMemory, format!("no memory for {bytes} bytes of scratch"));
        self.scratch.try_reserve_exact(bytes).map_err(short)?;
        self.scratch.resize(bytes, 0);
        Ok(())
    }
}

#[cold]
fn too_short(src: Region, dst: Region, [src_needed, dst_needed]: [usize; 2]) -> Error {
    Error::invalid(match src.len() < src_needed {
        true => format!("the input has {} bytes, but the call needs {src_needed}", src.len()),
        false => format!("the output has {} bytes, but the call needs {dst_needed}", dst.len()),
    })
}
