//! The fast path: a small plan's tasks run straight through, with no counters to load and no receives to post.
//!
//! A schedule calls `run` until it is done, until it must be left, or until the caller turns to `Schedule::advance`.
//! The tasks that remain then go on as ordinary ones, from exactly where this stopped. It sends the same messages as
//! they would, so peers need not know.

use crate::cursor::Cursor;
use crate::stream::{release, release_one};
use crate::{
    Buffers, CallId, Combine, Executor, Fault, Graph, Input, Lane, Operand, Probe, Region, Source, Span, Status, Task,
    Token, Transport,
};

/// Up to this size, copying a result once for each target costs less than a send buffer.
pub const SMALL_BYTES: usize = 512;

/// How far a run on the fast path has come.
#[derive(Debug, Default)]
pub(crate) struct FastPath {
    pub tasks_done: usize,
    /// What the next task holds: the operands that it has so far, or else its pending sends.
    pub cursor: Cursor,
}

/// How far someone else has run a plan that has a fast path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The first task that is not finished.
    pub task: usize,
    /// If that task has its result already, how many of its targets have been sent it.
    pub targets_done: Option<usize>,
}

/// Why a run, or one task of it, has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Done,
    /// A message has not come yet.
    Blocked,
    /// An operation is pending or must be posted, or a send buffer is wanted.
    Leave,
}

impl Graph {
    /// Whether every task has one chunk and its result in memory, and running them in order delays no send for a receive that it does not need.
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
            if delays_a_send || task.result().is_none() || task.len > task.streaming.chunk {
                return false;
            }
        }
        true
    }
}

impl Task {
    /// Whether its targets should share one copy of its result.
    #[inline(always)]
    fn wants_send_buffer(&self) -> bool {
        self.len > SMALL_BYTES && self.targets.len() > 1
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
        patience: &mut u32,
    ) -> Result<Stop, Fault> {
        while let Some(task) = graph.tasks.get(self.tasks_done) {
            let token = Token { owner, place: 0, task: self.tasks_done as u32 };
            let stop = RunningTask { executor, buffers, call, task, cursor: &mut self.cursor, patience }.run(token)?;
            if stop != Stop::Done {
                return Ok(stop);
            }
            self.tasks_done += 1;
        }
        Ok(Stop::Done)
    }

    /// Takes a run over. A task that is among its sends makes the others here, since none can be entered halfway.
    pub fn take_over(
        &mut self,
        graph: &Graph,
        buffers: &Buffers,
        call: CallId,
        owner: u32,
        position: Position,
        transport: &mut impl Transport,
    ) -> Result<Stop, Fault> {
        self.tasks_done = position.task;
        let Some(targets_done) = position.targets_done else { return Ok(Stop::Done) };
        let task = &graph.tasks[position.task];
        let result = buffers.locate(task.result().expect("its result is in memory"), 0, task.len);
        let token = Token { owner, place: 0, task: position.task as u32 };
        let stop = send(&task.targets[targets_done..], result, call, token, &mut self.cursor, transport)?;
        self.tasks_done += usize::from(stop == Stop::Done);
        Ok(stop)
    }
}

struct RunningTask<'a, E> {
    executor: &'a mut E,
    buffers: &'a Buffers,
    call: CallId,
    task: &'a Task,
    cursor: &'a mut Cursor,
    /// How often it may still poll in vain.
    patience: &'a mut u32,
}

impl<E: Executor> RunningTask<'_, E> {
    #[inline(always)]
    fn run(&mut self, token: Token) -> Result<Stop, Fault> {
        if self.task.len == 0 {
            return Ok(Stop::Done);
        }
        if self.task.wants_send_buffer() {
            return Ok(Stop::Leave);
        }
        let result = self.locate(self.task.result().expect("a task on the fast path has its result in memory"));
        if self.task.output.is_some() {
            let stop = self.combine(result)?;
            if stop != Stop::Done {
                return Ok(stop);
            }
        }
        send(&self.task.targets, result, self.call, token, self.cursor, self.executor.transport())
    }

    /// With at most one peer among two operands, the usual case, nothing is held while the task waits.
    #[inline(always)]
    fn combine(&mut self, output: Region) -> Result<Stop, Fault> {
        let (lane, other) = match self.task.inputs[..] {
            [Input::Local(only)] => {
                let inputs = [Operand::Local(self.locate(only))];
                return self.executor.combine(pass(self.task, &inputs, output)).map(|()| Stop::Done);
            }
            [Input::Peer(lane)] => (lane, None),
            [Input::Local(other), Input::Peer(lane)] | [Input::Peer(lane), Input::Local(other)] => (lane, Some(other)),
            _ => {
                // A copy, so that the usual case can keep its fields in registers.
                let Self { executor, cursor, patience, .. } = self;
                return RunningTask { executor: *executor, cursor, patience, ..*self }.combine_many(output);
            }
        };
        let chunk = match self.probe(lane)? {
            Probe::Arrived(chunk) => chunk,
            Probe::NotYet => return Ok(Stop::Blocked),
            Probe::MustPost => return Ok(Stop::Leave),
        };
        let chunk = Operand::Chunk(chunk);
        let (combined, chunk) = match other.map(|other| Operand::Local(self.locate(other))) {
            None => (self.executor.combine(pass(self.task, std::slice::from_ref(&chunk), output)), chunk),
            Some(other) if matches!(self.task.inputs[0], Input::Local(_)) => {
                let inputs = [other, chunk];
                let combined = self.executor.combine(pass(self.task, &inputs, output));
                let [_, chunk] = inputs;
                (combined, chunk)
            }
            Some(other) => {
                let inputs = [chunk, other];
                let combined = self.executor.combine(pass(self.task, &inputs, output));
                let [chunk, _] = inputs;
                (combined, chunk)
            }
        };
        release_one(chunk, self.executor.transport())?;
        combined.map(|()| Stop::Done)
    }

    #[inline(never)]
    fn combine_many(mut self, output: Region) -> Result<Stop, Fault> {
        while let Some(input) = self.task.inputs.get(self.cursor.operands.len()) {
            let operand = match *input {
                Input::Local(span) => Operand::Local(self.locate(span)),
                Input::Peer(lane) => match self.probe(lane)? {
                    Probe::Arrived(chunk) => Operand::Chunk(chunk),
                    Probe::NotYet => return Ok(Stop::Blocked),
                    Probe::MustPost => return Ok(Stop::Leave),
                },
            };
            self.cursor.operands.push(operand);
        }
        self.executor.combine(pass(self.task, &self.cursor.operands, output))?;
        release(&mut self.cursor.operands, self.executor.transport()).map(|()| Stop::Done)
    }

    /// Waits here, since the way back through the schedule would add to every message's latency.
    #[inline(always)]
    fn probe(&mut self, lane: Lane) -> Result<Probe, Fault> {
        let header = self.call.header(0, lane.number, 0);
        let transport = self.executor.transport();
        loop {
            match transport.probe(lane.rank, &header, self.task.len)? {
                Probe::NotYet if *self.patience > 0 => *self.patience -= 1,
                found => return Ok(found),
            }
            transport.poll();
        }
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

#[inline(always)]
fn send(
    targets: &[Lane],
    result: Region,
    call: CallId,
    token: Token,
    cursor: &mut Cursor,
    transport: &mut impl Transport,
) -> Result<Stop, Fault> {
    let mut stop = Stop::Done;
    for lane in targets {
        let header = call.header(0, lane.number, 0);
        if let Status::Pending(handle) = transport.post_send(lane.rank, &header, Source::Host(result), token)? {
            cursor.note_last_send(lane.rank, handle);
            stop = Stop::Leave;
        }
    }
    Ok(stop)
}
