//! The fast path: a small plan's tasks run straight through, with no counters to load or events to publish.
//!
//! A schedule calls `run` until it is done, or until the caller turns to `Schedule::advance`. The tasks that remain
//! then go on as ordinary ones, from exactly where this stopped. It sends the same chunks as they would, so peers need
//! not know.

use crate::stream::{header, receive};
use crate::{Buffers, CallId, Combine, Executor, Fault, Graph, Input, Lane, Rank, Region, Sent, Span, Task, Transport};

/// Up to this size, copying a result once for each target costs less than a send buffer.
pub(crate) const SMALL_BYTES: usize = 512;

/// How far a run on the fast path has come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FastPath {
    pub tasks_done: usize,
    /// Set if the next task has found no room to send.
    pub blocked_send: Option<BlockedSend>,
    /// Whether the transport may still need calls for some send.
    pub has_sends_in_flight: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockedSend {
    pub result: Region,
    /// The targets that already have it.
    pub targets_done: usize,
}

impl Graph {
    /// Whether every task is small, and running them in order delays no send for a receive that it does not need.
    pub(crate) fn suits_fast_path(&self) -> bool {
        // Sets of tasks, with a bit for each.
        let mut ancestors = [0u64; 64];
        let mut receiving_so_far = 0u64;
        if self.tasks.len() > ancestors.len() {
            return false;
        }
        for (id, task) in self.tasks.iter().enumerate() {
            let needed = ancestors[id] | 1 << id;
            for successor in &task.successors {
                ancestors[*successor as usize] |= needed;
            }
            if task.sources().next().is_some() {
                receiving_so_far |= 1 << id;
            }
            let delays_a_send = !task.targets.is_empty() && receiving_so_far & !needed != 0;
            if delays_a_send || !task.needs_no_send_buffer() {
                return false;
            }
        }
        true
    }

    /// A peer for whom the transport is not yet done with what the fast path has sent.
    #[inline(never)]
    pub(crate) fn find_send_in_flight(
        &self,
        call: CallId,
        transport: &mut impl Transport,
    ) -> Result<Option<Rank>, Fault> {
        for lane in self.tasks.iter().flat_map(|task| &task.targets) {
            if !transport.is_send_complete(lane.rank, header(call, 0, *lane).tag)? {
                return Ok(Some(lane.rank));
            }
        }
        Ok(None)
    }
}

impl Task {
    fn needs_no_send_buffer(&self) -> bool {
        let has_result_in_memory = self.output.is_some() || matches!(self.inputs[..], [Input::Local(_)]);
        has_result_in_memory && self.len <= self.streaming.chunk && (self.len <= SMALL_BYTES || self.targets.len() <= 1)
    }
}

impl FastPath {
    /// Says whether all tasks are done, and the transport with them.
    #[inline(always)]
    pub fn run<E: Executor>(
        &mut self,
        graph: &Graph,
        buffers: &Buffers,
        call: CallId,
        executor: &mut E,
        operands: &mut Vec<Region>,
    ) -> Result<bool, Fault> {
        if let Some(BlockedSend { result, targets_done }) = self.blocked_send.take()
            && !self.send(&graph.tasks[self.tasks_done], result, targets_done, call, executor)?
        {
            return Ok(false);
        }
        while let Some(task) = graph.tasks.get(self.tasks_done) {
            let mut running = RunningTask { executor, buffers, call, task };
            let result = match (task.output, &task.inputs[..]) {
                (None, [Input::Local(src), ..]) => running.locate(*src),
                (output, _) => {
                    let output = running.locate(output.expect("a task on the fast path has its result in memory"));
                    if !running.combine(output, operands)? {
                        return Ok(false);
                    }
                    output
                }
            };
            if !self.send(task, result, 0, call, executor)? {
                return Ok(false);
            }
        }
        Ok(!self.has_sends_in_flight || graph.find_send_in_flight(call, executor.transport())?.is_none())
    }

    /// Ends a task by sending its result to the targets from `first` on.
    #[inline(always)]
    fn send(
        &mut self,
        task: &Task,
        result: Region,
        first: usize,
        call: CallId,
        executor: &mut impl Executor,
    ) -> Result<bool, Fault> {
        for (targets_done, lane) in (first..).zip(&task.targets[first..]) {
            match executor.transport().send(lane.rank, &header(call, 0, *lane), result, false)? {
                Sent::Done => {}
                Sent::InFlight => self.has_sends_in_flight = true,
                Sent::NotYet => {
                    self.blocked_send = Some(BlockedSend { result, targets_done });
                    return Ok(false);
                }
            }
        }
        self.tasks_done += 1;
        Ok(true)
    }
}

struct RunningTask<'a, E> {
    executor: &'a mut E,
    buffers: &'a Buffers,
    call: CallId,
    task: &'a Task,
}

impl<E: Executor> RunningTask<'_, E> {
    /// One or two operands, the usual case, stay in registers.
    #[inline(always)]
    fn combine(&mut self, output: Region, operands: &mut Vec<Region>) -> Result<bool, Fault> {
        match self.task.inputs[..] {
            [only] => {
                let Some(only) = self.fetch(only)? else { return Ok(false) };
                self.fold(&[only], output)
            }
            [left, right] => {
                let Some(left) = self.fetch(left)? else { return Ok(false) };
                let Some(right) = self.fetch(right)? else { return Ok(false) };
                self.fold(&[left, right], output)
            }
            _ => self.combine_many(output, operands),
        }
    }

    #[inline(never)]
    fn combine_many(&mut self, output: Region, operands: &mut Vec<Region>) -> Result<bool, Fault> {
        operands.clear();
        for input in &self.task.inputs {
            let Some(operand) = self.fetch(*input)? else { return Ok(false) };
            operands.push(operand);
        }
        self.fold(operands, output)
    }

    #[inline(always)]
    fn fold(&mut self, inputs: &[Region], output: Region) -> Result<bool, Fault> {
        self.executor.combine(Combine {
            inputs,
            output: Some(output),
            send_buffer: None,
            divide: self.task.divide,
            is_final: false,
        })?;
        for input in &self.task.inputs[..inputs.len()] {
            if let Input::Peer(lane) = input {
                self.executor.transport().release(lane.rank)?;
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn fetch(&mut self, input: Input<Lane>) -> Result<Option<Region>, Fault> {
        match input {
            Input::Local(src) => Ok(Some(self.locate(src))),
            Input::Peer(lane) => {
                receive(self.executor.transport(), lane.rank, header(self.call, 0, lane), self.task.len)
            }
        }
    }

    #[inline(always)]
    fn locate(&self, span: Span) -> Region {
        self.buffers.locate(span, 0, self.task.len)
    }
}
