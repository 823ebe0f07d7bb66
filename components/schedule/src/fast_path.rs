//! The fast path: a small plan's tasks run straight through, with no counters to load and no receives to post.
//!
//! A schedule calls `run` until it is done, until it must be left, or until the caller turns to `Schedule::advance`.
//! The tasks that remain then go on as ordinary ones, from exactly where this stopped. It sends the same messages as
//! they would, so peers need not know.

use crate::cursor::{Cursor, PendingSend};
use crate::stream::{header, release, release_one};
use crate::{
    Buffers, CallId, Combine, Executor, Fault, Graph, Input, Lane, Operand, Probe, Region, Source, Span, Status, Task,
    Token, Transport,
};

/// Up to this size, copying a result once for each target costs less than a send buffer.
pub(crate) const SMALL_BYTES: usize = 512;

/// How far a run on the fast path has come.
#[derive(Debug, Default)]
pub(crate) struct FastPath {
    pub tasks_done: usize,
    /// What the next task holds: the operands that it has so far, or else its pending sends.
    pub cursor: Cursor,
}

/// Why a run, or one task of it, has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Done,
    /// A message has not come yet.
    Blocked,
    /// An operation is pending, or must be posted.
    Leave,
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
}

impl Task {
    fn needs_no_send_buffer(&self) -> bool {
        let has_result_in_memory = self.output.is_some() || matches!(self.inputs[..], [Input::Local(_)]);
        has_result_in_memory && self.len <= self.streaming.chunk && (self.len <= SMALL_BYTES || self.targets.len() <= 1)
    }
}

impl FastPath {
    #[inline(always)]
    pub fn run<E: Executor>(
        &mut self,
        graph: &Graph,
        buffers: &Buffers,
        call: CallId,
        owner: u32,
        executor: &mut E,
    ) -> Result<Stop, Fault> {
        while let Some(task) = graph.tasks.get(self.tasks_done) {
            let token = Token { owner, place: 0, task: self.tasks_done as u32 };
            let stop = RunningTask { executor, buffers, call, task, cursor: &mut self.cursor }.run(token)?;
            if stop != Stop::Done {
                return Ok(stop);
            }
            self.tasks_done += 1;
        }
        Ok(Stop::Done)
    }
}

struct RunningTask<'a, E> {
    executor: &'a mut E,
    buffers: &'a Buffers,
    call: CallId,
    task: &'a Task,
    cursor: &'a mut Cursor,
}

impl<E: Executor> RunningTask<'_, E> {
    #[inline(always)]
    fn run(&mut self, token: Token) -> Result<Stop, Fault> {
        if self.task.len == 0 {
            return Ok(Stop::Done);
        }
        let result = match (self.task.output, &self.task.inputs[..]) {
            (None, [Input::Local(src), ..]) => self.locate(*src),
            (output, _) => {
                let output = self.locate(output.expect("a task on the fast path has its result in memory"));
                let stop = self.combine(output)?;
                if stop != Stop::Done {
                    return Ok(stop);
                }
                output
            }
        };
        let mut stop = Stop::Done;
        for lane in &self.task.targets {
            let header = header(self.call, 0, *lane, 0);
            let send = self.executor.transport().post_send(lane.rank, &header, Source::Host(result), token)?;
            if let Status::Pending(handle) = send {
                self.cursor.sends.push_back(PendingSend { to: lane.rank, handle, chunk: 0, is_from_buffer: false });
                self.cursor.counts.chunks_done = 1;
                stop = Stop::Leave;
            }
        }
        Ok(stop)
    }

    /// With at most one peer among two operands, the usual case, nothing is held while the task waits.
    #[inline(always)]
    fn combine(&mut self, output: Region) -> Result<Stop, Fault> {
        match self.task.inputs[..] {
            [only] => match self.fetch(only)? {
                Ok(only) => self.fold([only], output),
                Err(stop) => Ok(stop),
            },
            [Input::Local(left), right] => match self.fetch(right)? {
                Ok(right) => self.fold([Operand::Local(self.locate(left)), right], output),
                Err(stop) => Ok(stop),
            },
            [left, Input::Local(right)] => match self.fetch(left)? {
                Ok(left) => self.fold([left, Operand::Local(self.locate(right))], output),
                Err(stop) => Ok(stop),
            },
            _ => self.combine_many(output),
        }
    }

    #[inline(never)]
    fn combine_many(&mut self, output: Region) -> Result<Stop, Fault> {
        while let Some(input) = self.task.inputs.get(self.cursor.operands.len()) {
            match self.fetch(*input)? {
                Ok(operand) => self.cursor.operands.push(operand),
                Err(stop) => return Ok(stop),
            }
        }
        self.executor.combine(pass(self.task, &self.cursor.operands, output))?;
        release(&mut self.cursor.operands, self.executor.transport()).map(|()| Stop::Done)
    }

    #[inline(always)]
    fn fold<const N: usize>(&mut self, inputs: [Operand; N], output: Region) -> Result<Stop, Fault> {
        let mut outcome = self.executor.combine(pass(self.task, &inputs, output));
        for input in inputs {
            outcome = outcome.and(release_one(input, self.executor.transport()));
        }
        outcome.map(|()| Stop::Done)
    }

    /// The operand, or why there is none.
    #[inline(always)]
    fn fetch(&mut self, input: Input<Lane>) -> Result<Result<Operand, Stop>, Fault> {
        let lane = match input {
            Input::Local(src) => return Ok(Ok(Operand::Local(self.locate(src)))),
            Input::Peer(lane) => lane,
        };
        Ok(match self.executor.transport().probe(lane.rank, &header(self.call, 0, lane, 0), self.task.len)? {
            Probe::Arrived(chunk) => Ok(Operand::Chunk(chunk)),
            Probe::NotYet => Err(Stop::Blocked),
            Probe::MustPost => Err(Stop::Leave),
        })
    }

    #[inline(always)]
    fn locate(&self, span: Span) -> Region {
        self.buffers.locate(span, 0, self.task.len)
    }
}

#[inline(always)]
fn pass<'a>(task: &Task, inputs: &'a [Operand], output: Region) -> Combine<'a> {
    Combine { inputs, output: Some(output), send_buffer: None, divide: task.divide, is_final: false }
}
