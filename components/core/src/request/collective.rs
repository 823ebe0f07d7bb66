//! A request's part that is particular to a collective: its plan, its buffers and its schedule.

use std::sync::Arc;
use std::time::Duration;

use allhands_control::Record;
use allhands_schedule::{Buffers, CallId, Fault, Progress, Region, Schedule, Slot};
use allhands_tl::Router;

use super::executor::HostExecutor;
use super::packed::{PackedBuffers, PackingExecutor};
use super::repetition::Repetition;
use crate::call_site::CallSite;
use crate::device::DeviceRun;
use crate::error::{Error, ErrorKind};
use crate::operation::{CustomType, Element, Operation};
use crate::plan::{Post, Prepared, Steps};
use crate::team::{CallIdentity, Sequence};

/// A barrier's one-byte input and output come first in the scratch.
const TOKEN_BYTES: usize = 16;
/// The scratch that a kept request may hold beyond its need.
const KEPT_SPARE_BYTES: usize = 64 << 10;
/// How many resizable plans a state keeps beside the one that it uses.
const SPARE_PLANS: usize = 4;

pub(super) struct CollectiveState {
    pub prepared: Arc<Prepared>,
    pub identity: CallIdentity,
    pub buffers: Buffers,
    pub custom_type: Option<Arc<dyn CustomType>>,
    pub packed: Option<Box<PackedBuffers>>,
    pub site: Option<CallSite>,
    pub schedule: Schedule,

    scratch: Vec<u8>,
    accumulator: Vec<u128>,
    /// Its own copies of resizable plans, latest last.
    spare_plans: Vec<Arc<Prepared>>,
    spare_plan_bytes: usize,
}

impl CollectiveState {
    #[cold]
    pub fn new(index: usize, prepared: Arc<Prepared>) -> Self {
        Self {
            prepared,
            identity: CallIdentity::default(),
            buffers: Buffers::default(),
            custom_type: None,
            packed: None,
            site: None,
            schedule: Schedule::of(index as u32),
            scratch: Vec::new(),
            accumulator: Vec::new(),
            spare_plans: Vec::new(),
            spare_plan_bytes: 0,
        }
    }

    /// Takes on a call.
    #[inline(always)]
    pub fn load(&mut self, prepared: &Arc<Prepared>, operation: &Operation) -> Result<(), Error> {
        if !Arc::ptr_eq(&self.prepared, prepared) && !self.prepared.has_resizer_of(prepared) {
            self.switch_plan(prepared);
        }
        if prepared.resizer.is_some() && !self.prepared.has_counts_of(operation) {
            Arc::make_mut(&mut self.prepared).resize(operation)?;
        }
        let needed = TOKEN_BYTES + self.prepared.plan.scratch_bytes();
        if self.scratch.len() < needed {
            self.grow_scratch(needed)?;
        }
        self.set_buffers(operation.src, operation.dst)?;
        self.site = operation.site;
        if let Element::Custom(custom) = operation.element {
            self.custom_type = Some(custom.clone());
        }
        Ok(())
    }

    /// Takes on what may differ in a repeated call.
    pub fn repeat(&mut self, repetition: &Repetition) {
        self.buffers = repetition.buffers;
        self.site = repetition.site;
    }

    #[inline(always)]
    pub fn name_post(&mut self, sequence: &mut Sequence) -> (CallId, Record) {
        let (call, id) = sequence.name_post(&mut self.identity);
        (call, Record { id, description: self.prepared.description })
    }

    #[inline(always)]
    pub fn start(&mut self, call: CallId) {
        self.schedule.arm(&self.prepared.plan, self.buffers);
        self.schedule.start(&self.prepared.plan, call);
    }

    #[inline(always)]
    fn set_buffers(&mut self, src: Region, dst: Region) -> Result<(), Error> {
        let Prepared { call, plan, extents, .. } = &*self.prepared;
        // SAFETY: `load` has made the scratch this long, and it stays as it is until the state takes on another call.
        let scratch = unsafe { Region::new(self.scratch.as_mut_ptr(), TOKEN_BYTES + plan.scratch_bytes()) };
        let (src, dst) = match call.shape.collective.is_dataless() {
            true => (scratch.part(0, 1), scratch.part(1, 1)),
            false => (src, dst),
        };
        if src.len() < extents[0] || dst.len() < extents[1] {
            return Err(too_short(src, dst, *extents));
        }
        self.buffers = Buffers::new(src, dst, scratch.skip(TOKEN_BYTES));
        Ok(())
    }

    #[inline(never)]
    pub fn post(&self, id: CallId, record: Record, timeout: Option<Duration>) -> Post {
        let regions = [Slot::Src, Slot::Dst].map(|slot| self.buffers.slot(slot));
        Post { id, record, prepared: Some(self.prepared.clone()), regions, channel: self.identity.channel(), timeout }
    }

    /// Gives every ready task one turn.
    #[inline(always)]
    pub fn advance(
        &mut self,
        router: &mut Router,
        device: Option<&mut DeviceRun>,
        may_take_fast_path: bool,
        patience: &mut u32,
    ) -> Result<Progress, Fault> {
        let Self { prepared, schedule, .. } = self;
        let mut executor = HostExecutor::new(router, prepared, self.custom_type.as_deref(), &mut self.accumulator);
        match device {
            Some(device) => device.advance(Steps::Collective(schedule, prepared), &mut executor),
            None if self.packed.is_some() => advance_packed(schedule, prepared, executor, self.packed.as_deref_mut()),
            None if may_take_fast_path => schedule.advance_fast_path(&prepared.plan, &mut executor, patience),
            None => schedule.advance(&prepared.plan, &mut executor),
        }
    }

    /// The memory that it keeps only to spare later calls an allocation.
    #[inline]
    pub fn spare_bytes(&self) -> usize {
        self.scratch.len() + self.spare_plan_bytes
    }

    /// For a request that is kept for long, and is not running. Gives up the scratch if far less will do.
    #[cold]
    pub fn shed_spare_memory(&mut self) -> Option<Vec<u8>> {
        self.spare_plans.clear();
        self.spare_plan_bytes = 0;
        let needed = TOKEN_BYTES + self.prepared.plan.scratch_bytes();
        (self.scratch.len() > needed + KEPT_SPARE_BYTES).then(|| {
            let spare = std::mem::replace(&mut self.scratch, vec![0; needed]);
            let [src, dst] = [Slot::Src, Slot::Dst].map(|slot| self.buffers.slot(slot));
            self.set_buffers(src, dst).expect("it has had these buffers");
            spare
        })
    }

    /// For a state that has yet to take on its call.
    #[cold]
    pub fn adopt_scratch(&mut self, scratch: Vec<u8>) {
        if scratch.len() > self.scratch.len() {
            self.scratch = scratch;
        }
    }

    #[cold]
    pub fn drop_spare_memory(&mut self) {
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

#[inline(never)]
fn advance_packed(
    schedule: &mut Schedule,
    prepared: &Prepared,
    host: HostExecutor,
    buffers: Option<&mut PackedBuffers>,
) -> Result<Progress, Fault> {
    let buffers = buffers.expect("the call has packed buffers");
    schedule.advance(&prepared.plan, &mut PackingExecutor { host, buffers })
}

#[cold]
fn too_short(src: Region, dst: Region, [src_needed, dst_needed]: [usize; 2]) -> Error {
    Error::invalid(match src.len() < src_needed {
        true => format!("the input has {} bytes, but the call needs {src_needed}", src.len()),
        false => format!("the output has {} bytes, but the call needs {dst_needed}", dst.len()),
    })
}
