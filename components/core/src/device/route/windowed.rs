//! Runs direct plans over the windows of some ranks of a node.

use std::sync::{Arc, Mutex, PoisonError};

use allhands_cl::{Call, Policy, Rounds, Topology};
use allhands_cuda::{Enqueuer, Error, Post, Program, Status, Windows};
use allhands_schedule::Rank;
use foldhash::HashMap;

const MAX_PROGRAMS: usize = 256;
/// About what NVLink carries in the time of a meeting between kernels that spin, and in that of a switch between processes.
const SPIN_AS_BYTES: usize = 1 << 20;
const SWITCH_AS_BYTES: usize = 64 << 20;

pub(super) struct Windowed {
    pub windows: Windows,
    /// Of the trial at set-up, which could not free it.
    pub trial_status: Status,
    topology: Topology,
    pub me: usize,
    programs: Mutex<HashMap<Call, Arc<Program>>>,
}

impl Windowed {
    pub fn new(windows: Windows, trial_status: Status, topology: Topology, me: usize) -> Self {
        Self { windows, trial_status, topology, me, programs: Mutex::default() }
    }

    pub fn members(&self) -> &[Rank] {
        self.topology.members()
    }

    /// # Safety
    /// As for [`Windows::enqueue`], with the call for the program.
    pub unsafe fn enqueue(
        &self,
        stream: &Enqueuer,
        status: &Status,
        policy: Policy,
        call: &Call,
        post: Post,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.windows.enqueue(stream, status, &self.program_of(policy, call), post) }
    }

    fn program_of(&self, policy: Policy, call: &Call) -> Arc<Program> {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = programs.get(call) {
            return known.clone();
        }
        if programs.len() == MAX_PROGRAMS {
            programs.clear();
        }
        let geometry = self.windows.geometry();
        let wait_as_bytes = if geometry.waits_between_kernels { SWITCH_AS_BYTES } else { SPIN_AS_BYTES };
        let rounds = Rounds { most_bytes: geometry.slot_bytes(), wait_as_bytes };
        let plan = policy.plan_direct(self.topology.group(self.me), call, Some(rounds));
        let program = Arc::new(Program::new(&plan.graph, plan.has_two_shots, self.members(), self.me, geometry));
        programs.insert(call.clone(), program.clone());
        program
    }
}
