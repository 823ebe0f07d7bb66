//! A small plan as one fast_path task: its steps run straight through, with no counters to load or events to publish.
//!
//! That is only a short cut. Whenever it cannot go on, the steps that remain become ordinary tasks.

use crate::stream::{header, receive};
use crate::{Buffers, CallId, Combine, Executor, Fault, Graph, Input, Lane, Rank, Region, Sent, Span, Task, Transport};

/// Up to this size, copying a result once for each target costs less than staging it.
pub(crate) const SMALL_BYTES: usize = 512;

/// How far a fast_path task has come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FastPath {
    pub steps_done: usize,
    /// If the next step has found no room to send: its result, and the targets that have it.
    pub stuck: Option<(Region, usize)>,
    /// Whether the transport may still need calls for some send.
    pub has_lent: bool,
}

impl Graph {
    /// Whether every step is small, and running them in order delays no send for a receive that it does not need.
    pub(crate) fn suits_fast_path(&self) -> bool {
        let (mut ancestors, mut receives) = ([0u64; 64], 0);
        self.tasks.len() <= ancestors.len()
            && self.tasks.iter().enumerate().all(|(id, task)| {
                let lineage = ancestors[id] | 1 << id;
                task.successors.iter().for_each(|successor| ancestors[*successor as usize] |= lineage);
                receives |= u64::from(task.sources().next().is_some()) << id;
                task.needs_no_staging() && (task.targets.is_empty() || receives & !lineage == 0)
            })
    }

    /// A peer for whom the transport is not yet done with what a fast_path run has sent.
    #[inline(never)]
    pub(crate) fn find_borrower(&self, call: CallId, transport: &mut impl Transport) -> Result<Option<Rank>, Fault> {
        for lane in self.tasks.iter().flat_map(|task| &task.targets) {
            if !transport.is_send_complete(lane.rank, header(call, 0, *lane).tag)? {
                return Ok(Some(lane.rank));
            }
        }
        Ok(None)
    }
}

impl Task {
    fn needs_no_staging(&self) -> bool {
        let has_result_in_memory = self.output.is_some() || matches!(self.inputs[..], [Input::Local(_)]);
        has_result_in_memory && self.len <= self.streaming.chunk && (self.len <= SMALL_BYTES || self.targets.len() <= 1)
    }
}

impl FastPath {
    /// Says whether all steps are done, and the transport with them.
    #[inline(always)]
    pub fn run<E: Executor>(
        &mut self,
        graph: &Graph,
        buffers: &Buffers,
        call: CallId,
        executor: &mut E,
        operands: &mut Vec<Region>,
    ) -> Result<bool, Fault> {
        if let Some((result, targets_done)) = self.stuck.take()
            && !self.send(&graph.tasks[self.steps_done], result, targets_done, call, executor)?
        {
            return Ok(false);
        }
        while let Some(task) = graph.tasks.get(self.steps_done) {
            let mut step = Step { executor, buffers, call, task };
            let result = match (task.output, &task.inputs[..]) {
                (None, [Input::Local(src), ..]) => step.locate(*src),
                (output, _) => {
                    let output = step.locate(output.expect("a fast_path step has its result in memory"));
                    if !step.combine(output, operands)? {
                        return Ok(false);
                    }
                    output
                }
            };
            if !self.send(task, result, 0, call, executor)? {
                return Ok(false);
            }
        }
        Ok(!self.has_lent || graph.find_borrower(call, executor.transport())?.is_none())
    }

    /// Ends a step by sending its result to the targets from `first` on.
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
                Sent::InFlight => self.has_lent = true,
                Sent::NotYet => {
                    self.stuck = Some((result, targets_done));
                    return Ok(false);
                }
            }
        }
        self.steps_done += 1;
        Ok(true)
    }
}

struct Step<'a, E> {
    executor: &'a mut E,
    buffers: &'a Buffers,
    call: CallId,
    task: &'a Task,
}

impl<E: Executor> Step<'_, E> {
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
