//! The state behind one request. It is pooled, and keeps its memory from one call to the next.

use std::sync::Arc;
use std::time::Duration;

use allhands_kernels::Store;
use allhands_schedule::{Buffers, Progress, Region, Schedule};
use allhands_tl::Router;

use super::executor::{Arithmetic, HostExecutor};
use super::plans::Prepared;

use super::roster::Identity;
use crate::device::DeviceRun;
use crate::diagnosis::{Record, Vigil};
use crate::request::Ticket;
use crate::{Callback, CustomType, Element, Error, ErrorKind, Hooks, Operation};

/// A barrier's one-byte input and output come first in the scratch.
const TOKEN_BYTES: usize = 16;

pub(crate) struct Run {
    pub ticket: Arc<Ticket>,
    pub team: usize,
    pub prepared: Arc<Prepared>,
    pub(super) identity: Identity,
    pub schedule: Schedule,
    pub buffers: Buffers,
    /// The latest post.
    pub record: Record,
    pub vigil: Vigil,
    pub will_wait: bool,
    pub fast_path_turns: u8,
    pub timeout: Option<Duration>,
    pub callback: Option<Callback>,
    pub hooks: Option<Box<dyn Hooks>>,
    pub device: Option<Box<DeviceRun>>,
    pub error: Option<Error>,
    pub scratch: Vec<u8>,
    custom: Option<Arc<dyn CustomType>>,
    accumulator: Vec<u128>,
}

impl Run {
    #[cold]
    pub fn new(ticket: Arc<Ticket>, prepared: Arc<Prepared>) -> Self {
        Self {
            ticket,
            team: 0,
            record: Record { id: 0, description: prepared.description },
            prepared,
            identity: Identity::default(),
            schedule: Schedule::default(),
            buffers: Buffers::default(),
            vigil: Vigil::default(),
            will_wait: false,
            fast_path_turns: 0,
            timeout: None,
            callback: None,
            hooks: None,
            device: None,
            error: None,
            scratch: Vec::new(),
            custom: None,
            accumulator: Vec::new(),
        }
    }

    /// Takes on a call.
    #[inline(always)]
    pub fn load(&mut self, prepared: &Arc<Prepared>, operation: &Operation) -> Result<(), Error> {
        if !Arc::ptr_eq(&self.prepared, prepared) {
            self.prepared = prepared.clone();
        }
        let needed = TOKEN_BYTES + prepared.plan.scratch_bytes();
        if self.scratch.len() < needed {
            self.grow_scratch(needed)?;
        }
        // SAFETY: the scratch is this run's own, and stays as it is until the run takes on another call.
        let scratch = unsafe { Region::new(self.scratch.as_mut_ptr(), needed) };
        let (src, dst) = match operation.collective.is_dataless() {
            true => (scratch.part(0, 1), scratch.part(1, 1)),
            false => (operation.src, operation.dst),
        };
        if src.len() < prepared.extents[0] || dst.len() < prepared.extents[1] {
            return Err(too_short(src, dst, prepared.extents));
        }
        self.buffers = Buffers::new(src, dst, scratch.skip(TOKEN_BYTES));
        (self.will_wait, self.timeout, self.callback) = (operation.will_wait, operation.timeout, operation.callback);
        if let Element::Custom(custom) = operation.element {
            self.custom = Some(custom.clone());
        }
        Ok(())
    }

    /// Lets go of what belongs to the caller.
    #[inline]
    pub fn unload(&mut self) {
        (self.custom, self.hooks, self.device, self.error) = (None, None, None, None);
    }

    /// Gives every task one turn. A fault stops the schedule, and leaves the rest to the vigil.
    #[inline(always)]
    pub fn advance(&mut self, router: &mut Router, is_fast_path: bool) -> Progress {
        if self.vigil.fault.is_some() {
            return Progress::Blocked;
        }
        let (schedule, plan) = (&mut self.schedule, &self.prepared.plan);
        let mut executor = executor(router, &self.prepared, self.custom.as_deref(), &mut self.accumulator);
        let outcome = match &mut self.device {
            Some(device) => device.advance(schedule, &self.prepared, self.record, &mut executor),
            None if is_fast_path => schedule.advance_fast_path(plan, &mut executor),
            None => schedule.advance(plan, &mut executor),
        };
        outcome.unwrap_or_else(|fault| {
            self.vigil.fault = Some(fault);
            Progress::Blocked
        })
    }

    #[cold]
    pub fn abandon(&mut self, router: &mut Router) {
        self.vigil.fault = None;
        self.schedule.abandon(&mut executor(router, &self.prepared, None, &mut self.accumulator));
        self.device.iter_mut().for_each(|device| device.abandon());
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

#[inline]
fn executor<'a>(
    router: &'a mut Router,
    prepared: &'a Prepared,
    custom: Option<&'a dyn CustomType>,
    accumulator: &'a mut Vec<u128>,
) -> HostExecutor<'a> {
    let arithmetic = prepared.reducer.as_ref().map(Arithmetic::Builtin).or(custom.map(Arithmetic::Custom));
    let (arithmetic, team_size) = (arithmetic.unwrap_or(Arithmetic::None), prepared.layout.members().len() as u32);
    HostExecutor {
        router,
        arithmetic,
        team_size,
        send_buffer_store: Store::Cached,
        final_store: prepared.final_store,
        accumulator,
    }
}

#[cold]
fn too_short(src: Region, dst: Region, [src_needed, dst_needed]: [usize; 2]) -> Error {
    let (what, has, needs) =
        if src.len() < src_needed { ("input", src.len(), src_needed) } else { ("output", dst.len(), dst_needed) };
    Error::invalid(format!("the {what} has {has} bytes, but the call needs {needs}"))
}
