//! The host's share of a post whose other work is on a stream. None of it calls CUDA.

use std::collections::VecDeque;

use allhands_cuda::{Enqueuer, Error, Gate, Mark};
use allhands_schedule::{Buffers, CallId, Executor, Fault, Plan, PointToPoint, Progress, Region};

use super::pools::Pools;
use crate::plan::Steps;

pub(super) enum HostWork {
    /// The call's own plan, on this input and output if not on its own.
    Own(Option<[Region; 2]>),
    /// Another plan, in place on this memory.
    Other(OtherPlan),
    /// A plan that brings a word from each member, in place on `words`.
    Check { exchange: OtherPlan, words: Vec<u64>, expected: Vec<u64> },
}

pub(super) struct OtherPlan {
    pub plan: Plan,
    pub id: CallId,
    pub data: Region,
}

struct HostStep {
    work: HostWork,
    /// Set if the stream is held for it, from this mark on.
    after: Option<Mark>,
}

#[derive(Default)]
pub(super) struct HostSteps {
    gate: Option<Gate>,
    steps: VecDeque<HostStep>,
    is_step_running: bool,
    scratch: Vec<u8>,
}

impl HostSteps {
    pub fn gate(&mut self, pools: &Pools, stream: &Enqueuer) -> Result<&mut Gate, Error> {
        match &mut self.gate {
            Some(gate) => Ok(gate),
            none => Ok(none.insert(Gate::new(&pools.gates, stream.context())?)),
        }
    }

    /// Adds work that starts when the stream has got here. A [`Gate::hold`] must follow for each, in the same order.
    pub fn add_after(&mut self, pools: &Pools, stream: &Enqueuer, work: HostWork) -> Result<(), Error> {
        let after = Some(self.gate(pools, stream)?.mark(stream)?);
        self.steps.push_back(HostStep { work, after });
        Ok(())
    }

    /// Adds work that the stream has nothing to do with.
    pub fn add(&mut self, work: HostWork) {
        self.steps.push_back(HostStep { work, after: None });
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Whether the stream needs the host.
    pub fn holds_stream(&self) -> bool {
        self.steps.iter().any(|step| step.after.is_some())
    }

    /// Whether the schedule is in the middle of a step.
    pub fn is_running(&self) -> bool {
        self.is_step_running
    }

    /// Runs the steps one after another.
    pub fn advance(
        &mut self,
        own: &mut Steps,
        host: &mut impl Executor<Transport: PointToPoint>,
    ) -> Result<Progress, Fault> {
        let Some(HostStep { work, after }) = self.steps.front() else { return Ok(Progress::Finished) };
        let held = self.gate.as_ref().zip(*after);
        if held.is_some_and(|(gate, mark)| !gate.has_passed(mark)) {
            return Ok(Progress::Blocked);
        }
        let is_new = !std::mem::replace(&mut self.is_step_running, true);
        let progress = match (work, &mut *own) {
            (HostWork::Own(regions), _) => {
                if let Some(regions) = regions.filter(|_| is_new) {
                    own.replace_buffers(regions);
                }
                own.advance(host)?
            }
            (HostWork::Other(other) | HostWork::Check { exchange: other, .. }, Steps::Collective(schedule, _)) => {
                let OtherPlan { plan, id, data } = other;
                if is_new {
                    self.scratch.resize(self.scratch.len().max(plan.scratch_bytes()), 0);
                    // SAFETY: the scratch stays as it is until the step has ended, or the post has been drained.
                    let scratch = unsafe { Region::new(self.scratch.as_mut_ptr(), self.scratch.len()) };
                    schedule.arm(plan, Buffers::new(Region::default(), *data, scratch));
                    schedule.start(plan, *id);
                }
                schedule.advance(plan, host)?
            }
            (_, Steps::PointToPoint(_)) => unreachable!("only collectives have other plans"),
        };
        if progress != Progress::Finished {
            return Ok(if is_new { Progress::Moved } else { progress });
        }
        if let (HostWork::Check { words, expected, .. }, Steps::Collective(_, prepared)) = (work, own)
            && let Some(member) = words.iter().zip(expected).position(|(word, expected)| word != expected)
        {
            return Err(Fault::Mismatch(prepared.layout.members()[member]));
        }
        if let Some((gate, _)) = held {
            gate.open_next();
        }
        self.steps.pop_front();
        self.is_step_running = false;
        Ok(Progress::Moved)
    }

    /// Lets the stream go on without the steps. The transport must be done with their memory.
    pub fn release_stream(&self) {
        if let Some(gate) = &self.gate {
            gate.open_all();
        }
    }

    /// Whether the stream has passed all marks.
    pub fn has_stream_passed(&self) -> bool {
        self.gate.as_ref().is_none_or(Gate::has_passed_all)
    }
}
