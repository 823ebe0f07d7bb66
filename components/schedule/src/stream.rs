//! Runs one task, a chunk at a time.
//!
//! A receiver returns a credit for each chunk that it consumes, and a sender stays at most a window ahead. That bounds
//! the data in flight for each stream on its own, so teams never wait on each other. Streams that fit in the window
//! need no credits.
//!
//! The fragment calls `step` until the task has finished. Each chunk waits for a credit, is combined, and is sent. A
//! task finishes only when none of its sends is in flight, so its successors may overwrite what it read.

use crate::{Buffers, CallId, Combine, Executor, Fault, Header, Input, Lane, Rank, Region, Sent, Tag, Task, Transport};

/// Marks the lane on which a stream's credits flow back.
const CREDITS: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Credit,
    Combine,
    Send(Region),
    Finish,
}

/// How far a task has come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cursor {
    /// The bytes that are completely dealt with.
    pub done: usize,
    /// The peer that the latest attempt was waiting for.
    pub awaited: Option<Rank>,
    pub send_buffer: Option<Region>,
    phase: Phase,
    chunks_done: usize,
    /// The targets that the current phase has dealt with.
    targets_done: usize,
    /// Counted over all sources: chunk by chunk, and source by source within a chunk.
    credits_returned: usize,
    has_sends_in_flight: bool,
    has_credits_in_flight: bool,
}

impl Cursor {
    /// A task of one chunk whose `result` some targets have.
    pub fn sending(result: Region, targets_done: usize) -> Self {
        Self { phase: Phase::Send(result), targets_done, ..Self::default() }
    }
}

/// What one attempt achieved.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Step {
    Blocked,
    Moved,
    Finished,
}

/// One task in one fragment of one call.
pub(crate) struct Stream<'a, E> {
    pub executor: &'a mut E,
    pub call: CallId,
    pub fragment: u32,
    pub buffers: &'a Buffers,
    pub task: &'a Task,
    pub cursor: &'a mut Cursor,
    /// The output may be written up to here.
    pub limit: usize,
    pub operands: &'a mut Vec<Region>,
}

impl<E: Executor> Stream<'_, E> {
    /// Tries to move the next chunk.
    #[inline]
    pub fn step(&mut self) -> Result<Step, Fault> {
        let before = self.cursor.done;
        self.cursor.awaited = None;
        self.move_chunk()?;
        let has_returned_credits = self.task.len <= self.task.streaming.chunk || self.return_credits()?;
        if self.cursor.phase == Phase::Finish
            && has_returned_credits
            && self.are_sends_complete()?
            && self.are_credits_sent()?
        {
            return Ok(Step::Finished);
        }
        Ok(if self.cursor.done == before { Step::Blocked } else { Step::Moved })
    }

    #[inline]
    fn move_chunk(&mut self) -> Result<(), Fault> {
        let len = (self.task.len - self.cursor.done).min(self.task.streaming.chunk);
        if self.cursor.phase == Phase::Credit
            && (self.cursor.chunks_done < self.task.streaming.window || self.collect_credits()?)
        {
            self.cursor.phase = Phase::Combine;
        }
        if self.cursor.phase == Phase::Combine
            && let Some(result) = self.combine(len)?
        {
            self.cursor.phase = Phase::Send(result);
        }
        if let Phase::Send(result) = self.cursor.phase
            && self.send(result)?
        {
            self.cursor.done += len;
            self.cursor.chunks_done += 1;
            self.cursor.phase = if self.cursor.done == self.task.len { Phase::Finish } else { Phase::Credit };
        }
        Ok(())
    }

    /// Produces the chunk once all its inputs are here, and says where to send it from.
    #[inline(always)]
    fn combine(&mut self, len: usize) -> Result<Option<Region>, Fault> {
        let Self { task, buffers, .. } = *self;
        let done = self.cursor.done;
        if let ([Input::Local(src)], None, [_]) = (&task.inputs[..], task.output, &task.targets[..]) {
            return Ok(Some(buffers.locate(*src, done, len)));
        }
        if !self.gather_operands(len)? || done + len > self.limit {
            return Ok(None);
        }
        let output = task.output.map(|dst| buffers.locate(dst, done, len));
        let is_pure_send = output.is_none() && matches!(task.inputs[..], [Input::Local(_)]);
        if !task.targets.is_empty() {
            self.cursor.send_buffer =
                self.executor.take_send_buffer(&task.targets, len, output.is_none() && !is_pure_send)?;
        }
        let send_buffer = self.cursor.send_buffer;
        let Some(result) = send_buffer.or(output) else { return Ok(Some(self.operands[0])) };
        let is_final = task.successors.is_empty() && (task.targets.is_empty() || send_buffer.is_some());
        self.executor.combine(Combine { inputs: self.operands, output, send_buffer, divide: task.divide, is_final })?;
        for lane in task.sources() {
            self.executor.transport().release(lane.rank)?;
        }
        Ok(Some(result))
    }

    /// Asks every source, also after one has nothing: a sender may be waiting to be asked.
    #[inline(always)]
    fn gather_operands(&mut self, len: usize) -> Result<bool, Fault> {
        self.operands.clear();
        for input in &self.task.inputs {
            let operand = match *input {
                Input::Local(src) => Some(self.buffers.locate(src, self.cursor.done, len)),
                Input::Peer(lane) => self.receive(lane, len)?,
            };
            if let Some(operand) = operand {
                self.operands.push(operand);
            }
        }
        Ok(self.operands.len() == self.task.inputs.len())
    }

    #[inline(always)]
    fn send(&mut self, data: Region) -> Result<bool, Fault> {
        let allow_zero_copy = !self.task.is_trailed && self.cursor.send_buffer.is_none();
        let all_sent = self.for_each_target(|stream, lane| {
            let header = stream.header(lane);
            let sent = stream.executor.transport().send(lane.rank, &header, data, allow_zero_copy)?;
            stream.cursor.has_sends_in_flight |= sent == Sent::InFlight;
            Ok(sent != Sent::NotYet)
        })?;
        if all_sent && let Some(send_buffer) = self.cursor.send_buffer.take() {
            self.executor.return_send_buffer(send_buffer);
        }
        Ok(all_sent)
    }

    #[inline]
    fn are_sends_complete(&mut self) -> Result<bool, Fault> {
        if !self.cursor.has_sends_in_flight {
            return Ok(true);
        }
        self.for_each_target(|stream, lane| {
            let tag = stream.header(lane).tag;
            stream.executor.transport().is_send_complete(lane.rank, tag)
        })
    }

    /// A credit has no data, but the transport may need calls to get it out.
    #[inline]
    fn are_credits_sent(&mut self) -> Result<bool, Fault> {
        if !self.cursor.has_credits_in_flight {
            return Ok(true);
        }
        for lane in self.task.sources() {
            let tag = self.header(credit_lane(lane)).tag;
            if !self.executor.transport().is_send_complete(lane.rank, tag)? {
                self.cursor.awaited = Some(lane.rank);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn collect_credits(&mut self) -> Result<bool, Fault> {
        self.for_each_target(|stream, lane| {
            if stream.receive(credit_lane(lane), 0)?.is_none() {
                return Ok(false);
            }
            stream.executor.transport().release(lane.rank)?;
            Ok(true)
        })
    }

    /// Never holds up the next chunk: the sender asks for a credit only when its window is full.
    fn return_credits(&mut self) -> Result<bool, Fault> {
        let Self { task, .. } = *self;
        let needed = task.len.div_ceil(task.streaming.chunk).saturating_sub(task.streaming.window);
        let sources = task.sources().count();
        let due = self.cursor.chunks_done.min(needed) * sources;
        let returned = self.cursor.credits_returned;
        if returned == due {
            return Ok(true);
        }
        let turns = std::iter::repeat(task).flat_map(Task::sources);
        for lane in turns.skip(returned % sources).take(due - returned) {
            let header = self.header(credit_lane(lane));
            let sent = self.executor.transport().send(lane.rank, &header, Region::default(), false)?;
            self.cursor.has_credits_in_flight |= sent == Sent::InFlight;
            if sent == Sent::NotYet {
                self.cursor.awaited.get_or_insert(lane.rank);
                return Ok(false);
            }
            self.cursor.credits_returned += 1;
        }
        Ok(true)
    }

    /// Goes on from the target at which the last attempt stopped.
    #[inline(always)]
    fn for_each_target(&mut self, attempt: impl Fn(&mut Self, Lane) -> Result<bool, Fault>) -> Result<bool, Fault> {
        while let Some(&lane) = self.task.targets.get(self.cursor.targets_done) {
            if !attempt(self, lane)? {
                self.cursor.awaited = Some(lane.rank);
                return Ok(false);
            }
            self.cursor.targets_done += 1;
        }
        self.cursor.targets_done = 0;
        Ok(true)
    }

    #[inline(always)]
    fn receive(&mut self, lane: Lane, len: usize) -> Result<Option<Region>, Fault> {
        let expected = self.header(lane);
        let chunk = receive(self.executor.transport(), lane.rank, expected, len)?;
        if chunk.is_none() {
            self.cursor.awaited.get_or_insert(lane.rank);
        }
        Ok(chunk)
    }

    #[inline]
    fn header(&self, lane: Lane) -> Header {
        header(self.call, self.fragment, lane)
    }
}

#[inline(always)]
pub(crate) fn header(call: CallId, fragment: u32, lane: Lane) -> Header {
    Header { tag: Tag { call: call.name, fragment, lane: lane.number }, signature: call.signature }
}

/// The next chunk of a stream, if it has come and is what this rank expects.
#[inline(always)]
pub(crate) fn receive(
    transport: &mut impl Transport,
    from: Rank,
    expected: Header,
    len: usize,
) -> Result<Option<Region>, Fault> {
    match transport.receive(from, expected.tag)? {
        Some(chunk) if chunk.signature == expected.signature && chunk.data.len() == len => Ok(Some(chunk.data)),
        Some(_) => Err(Fault::Mismatch(from)),
        None => Ok(None),
    }
}

fn credit_lane(lane: Lane) -> Lane {
    Lane { number: lane.number | CREDITS, ..lane }
}
