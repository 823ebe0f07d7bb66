//! Runs one task, a chunk at a time.
//!
//! A receiver posts its receives a window ahead, and returns a credit for each chunk that it consumes. A sender stays
//! at most a window ahead of those credits, which keeps each stream's data in flight small enough for the caches.
//! Streams that fit in the window need no credits.
//!
//! The fragment calls `step` until the task has finished. A step that is blocked has left an operation pending, or
//! waits for a task that it trails, and either wakes it. A task finishes only when none of its sends is pending, so
//! its successors may overwrite what it read.

use crate::cursor::{self, Cursor, PendingSend};
use crate::{
    Buffers, CallId, Combine, Destination, Executor, Fault, Header, Input, Lane, Operand, Received, Region, Source,
    Span, Status, Task, Token, Transport,
};

/// Marks the lane on which a stream's credits flow back.
const CREDITS: u32 = 1 << 31;
/// The most chunks of one task that wait in send buffers, which are memory that no budget counts.
const BUFFERED_CHUNKS: usize = 2;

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
    pub token: Token,
    pub buffers: &'a Buffers,
    pub task: &'a Task,
    pub cursor: &'a mut Cursor,
    /// The output may be written up to here.
    pub limit: usize,
}

impl<E: Executor> Stream<'_, E> {
    /// Tries to move the next chunk.
    #[inline]
    pub fn step(&mut self) -> Result<Step, Fault> {
        let chunks = self.task.chunks();
        let bytes_read = self.cursor.counts.bytes_read;
        self.cursor.counts.awaited = None;
        self.reap_sends()?;
        let has_moved_chunk = self.cursor.counts.chunks_done < chunks && self.move_chunk(chunks)?;

        let first_in_use = self.cursor.sends.iter().find(|send| !send.is_from_buffer).map(|send| send.chunk);
        self.cursor.counts.bytes_read = self.task.offset_of(first_in_use.unwrap_or(self.cursor.counts.chunks_done));
        if self.cursor.counts.chunks_done == chunks {
            let data = self.cursor.sends.front().map(|send| send.to);
            self.cursor.counts.awaited = data.or(self.cursor.credit_sends.front().map(|(to, _)| *to));
            if self.cursor.counts.awaited.is_none() {
                return Ok(Step::Finished);
            }
        }
        Ok(if has_moved_chunk || self.cursor.counts.bytes_read > bytes_read { Step::Moved } else { Step::Blocked })
    }

    #[inline]
    fn move_chunk(&mut self, chunks: usize) -> Result<bool, Fault> {
        let chunk = self.cursor.counts.chunks_done;
        self.post_receives(chunks)?;
        let is_ready = (chunk < self.task.streaming.window || self.collect_credits()?)
            && self.gather_operands()?
            && self.task.offset_of(chunk + 1) <= self.limit
            && self.has_room_for_buffer();
        if !is_ready {
            return Ok(false);
        }
        self.combine_and_send()?;
        self.cursor.counts.chunks_done += 1;
        self.cursor.counts.credits = 0;
        if chunk + self.task.streaming.window < chunks {
            self.return_credits(chunk)?;
        }
        Ok(true)
    }

    /// The next chunk's receives never wait: the sender's data may be what holds up the task that this one trails.
    #[inline]
    fn post_receives(&mut self, chunks: usize) -> Result<(), Fault> {
        let Self { task, .. } = *self;
        let next = self.cursor.counts.chunks_done;
        while let chunk = self.cursor.counts.chunks_posted
            && chunk < chunks.min(next + task.streaming.window)
            && (chunk == next || task.offset_of(chunk + 1) <= self.limit)
        {
            // The fast path may have taken the first few.
            let taken = if chunk == next { self.cursor.operands.len() } else { 0 };
            for input in &task.inputs[taken..] {
                let Input::Peer(lane) = *input else { continue };
                let destination = self.destination(lane, chunk)?;
                let header = self.header(lane, chunk);
                let receive = self.executor.transport().post_receive(lane.rank, &header, destination, self.token)?;
                self.cursor.receives.push_back((lane.rank, receive));
            }
            self.cursor.counts.chunks_posted += 1;
        }
        Ok(())
    }

    /// Data that is only stored goes straight to the output, once that may be written.
    #[inline]
    fn destination(&mut self, source: Lane, chunk: usize) -> Result<Destination, Fault> {
        let Self { task, .. } = *self;
        let is_only_stored = task.inputs.len() == 1 && !task.divide && task.offset_of(chunk + 1) <= self.limit;
        Ok(match task.output.filter(|_| is_only_stored).map(|output| self.locate(output, chunk)) {
            Some(output) if !self.executor.is_opaque(output) => Destination::Host(output),
            Some(output) if self.executor.expose(output, &[source])? => Destination::Device(output),
            _ => Destination::Chunk(task.len_of(chunk)),
        })
    }

    /// Goes on from the input at which the last attempt stopped, and says whether all are here.
    #[inline]
    fn gather_operands(&mut self) -> Result<bool, Fault> {
        let Self { task, .. } = *self;
        let chunk = self.cursor.counts.chunks_done;
        while let Some(input) = task.inputs.get(self.cursor.operands.len()) {
            if let Input::Local(span) = input {
                let operand = Operand::Local(self.locate(*span, chunk));
                self.cursor.operands.push(operand);
                continue;
            }
            let (from, receive) = self.cursor.receives.pop_front().expect("the next chunk's receives are posted");
            let operand = match cursor::test(receive, self.executor.transport())? {
                Status::Complete(Received::Chunk(chunk)) => Operand::Chunk(chunk),
                Status::Complete(Received::InDestination) => {
                    let output = self.locate(task.output.expect("only an output is a destination"), chunk);
                    if self.executor.is_opaque(output) {
                        self.executor.note_device_write(output)?;
                    }
                    self.cursor.counts.is_in_output = true;
                    Operand::Local(output)
                }
                pending => {
                    self.cursor.receives.push_front((from, pending));
                    self.cursor.counts.awaited = Some(from);
                    return Ok(false);
                }
            };
            self.cursor.operands.push(operand);
        }
        Ok(true)
    }

    #[inline]
    fn has_room_for_buffer(&mut self) -> bool {
        let Cursor { sends, counts, .. } = &mut *self.cursor;
        let oldest = sends.front().filter(|send| send.is_from_buffer);
        counts.awaited = oldest.filter(|send| send.chunk + BUFFERED_CHUNKS <= counts.chunks_done).map(|send| send.to);
        counts.awaited.is_none()
    }

    #[inline]
    fn combine_and_send(&mut self) -> Result<(), Fault> {
        let Self { task, .. } = *self;
        let chunk = self.cursor.counts.chunks_done;
        let is_in_output = std::mem::take(&mut self.cursor.counts.is_in_output);
        let output = task.output.filter(|_| !is_in_output).map(|output| self.locate(output, chunk));
        // The result, if it is in memory already and only has to be sent.
        let finished = match self.cursor.operands[..] {
            [Operand::Local(input)] if output.is_none() && !task.divide => Some(input),
            _ => None,
        };
        let source = match finished.or(output).filter(|_| !task.targets.is_empty()) {
            Some(result) => self.source(result, finished.is_some())?,
            None => None,
        };
        let buffer = match (task.targets.len(), source) {
            (0, _) | (_, Some(Source::SingleCopy(_))) => None,
            (1, Some(_)) if finished.is_some() => None,
            _ => self.executor.transport().take_send_buffer(&task.targets, task.len_of(chunk), source.is_none())?,
        };
        let pass = Combine {
            inputs: &self.cursor.operands,
            output,
            send_buffer: buffer.as_ref(),
            divide: task.divide,
            is_final: task.successors.is_empty() && (task.targets.is_empty() || buffer.is_some()),
        };
        let combined = if output.is_some() || buffer.is_some() { self.executor.combine(pass) } else { Ok(()) };
        let released = release(&mut self.cursor.operands, self.executor.transport());
        let outcome = combined.and(released).and_then(|()| match buffer.as_ref().map(Source::Buffer).or(source) {
            Some(source) => self.send(source),
            None => Ok(()),
        });
        if let Some(buffer) = buffer {
            self.executor.transport().return_send_buffer(buffer);
        }
        outcome
    }

    /// How a result can be sent from where it is kept. On a GPU it must be there already.
    #[inline]
    fn source(&mut self, result: Region, is_finished: bool) -> Result<Option<Source<'static>>, Fault> {
        Ok(match self.executor.is_opaque(result) {
            true => {
                (is_finished && self.executor.expose(result, &self.task.targets)?).then_some(Source::Device(result))
            }
            false if !self.task.trailers.is_empty() => Some(Source::Host(result)),
            false if self.prefers_single_copy(result) => Some(Source::SingleCopy(result)),
            false => Some(Source::UntilReleased(result)),
        })
    }

    /// Several targets share the sender's copy, which leaves little to save.
    #[inline]
    fn prefers_single_copy(&mut self, result: Region) -> bool {
        let (&[target], Some(traffic)) = (&self.task.targets[..], self.executor.traffic()) else { return false };
        self.executor.transport().prefers_single_copy(target.rank, result.len(), traffic)
    }

    #[inline]
    fn send(&mut self, source: Source) -> Result<(), Fault> {
        let chunk = self.cursor.counts.chunks_done;
        let is_from_buffer = matches!(source, Source::Buffer(_));
        for lane in &self.task.targets {
            let header = self.header(*lane, chunk);
            let send = self.executor.transport().post_send(lane.rank, &header, source, self.token)?;
            if let Status::Pending(handle) = send {
                self.cursor.sends.push_back(PendingSend { to: lane.rank, handle, chunk, is_from_buffer });
            }
        }
        Ok(())
    }

    /// Credits have a queue of their own, since a peer takes one only when its window is full.
    #[inline]
    fn reap_sends(&mut self) -> Result<(), Fault> {
        let transport = self.executor.transport();
        while let Some(send) = self.cursor.sends.pop_front() {
            if let Status::Pending(handle) = transport.test_send(send.handle)? {
                self.cursor.sends.push_front(PendingSend { handle, ..send });
                break;
            }
        }
        while let Some((to, handle)) = self.cursor.credit_sends.pop_front() {
            if let Status::Pending(handle) = transport.test_send(handle)? {
                self.cursor.credit_sends.push_front((to, handle));
                break;
            }
        }
        Ok(())
    }

    /// Goes on from the target at which the last attempt stopped, and says whether all have given their credit.
    fn collect_credits(&mut self) -> Result<bool, Fault> {
        let consumed = self.cursor.counts.chunks_done - self.task.streaming.window;
        while let Some(&lane) = self.task.targets.get(self.cursor.counts.credits) {
            let header = self.header(credit_lane(lane), consumed);
            let transport = self.executor.transport();
            let credit = match self.cursor.credit_receive.take() {
                Some(handle) => transport.test_receive(handle)?,
                None => transport.post_receive(lane.rank, &header, Destination::Chunk(0), self.token)?,
            };
            match credit {
                Status::Complete(Received::Chunk(chunk)) => transport.release(chunk)?,
                Status::Complete(Received::InDestination) => {}
                Status::Pending(handle) => {
                    self.cursor.credit_receive = Some(handle);
                    self.cursor.counts.awaited = Some(lane.rank);
                    return Ok(false);
                }
            }
            self.cursor.counts.credits += 1;
        }
        Ok(true)
    }

    fn return_credits(&mut self, consumed: usize) -> Result<(), Fault> {
        for lane in self.task.sources() {
            let header = self.header(credit_lane(lane), consumed);
            let nothing = Source::Host(Region::default());
            let send = self.executor.transport().post_send(lane.rank, &header, nothing, self.token)?;
            if let Status::Pending(handle) = send {
                self.cursor.credit_sends.push_back((lane.rank, handle));
            }
        }
        Ok(())
    }

    #[inline]
    fn locate(&self, span: Span, chunk: usize) -> Region {
        self.buffers.locate(span, self.task.offset_of(chunk), self.task.len_of(chunk))
    }

    #[inline]
    fn header(&self, lane: Lane, chunk: usize) -> Header {
        self.call.header(self.fragment, lane.number, chunk as u32)
    }
}

/// Gives all chunks back, also after one has failed.
#[inline]
pub(crate) fn release(operands: &mut Vec<Operand>, transport: &mut impl Transport) -> Result<(), Fault> {
    let mut outcome = Ok(());
    for operand in operands.drain(..) {
        outcome = outcome.and(release_one(operand, transport));
    }
    outcome
}

#[inline(always)]
pub(crate) fn release_one(operand: Operand, transport: &mut impl Transport) -> Result<(), Fault> {
    match operand {
        Operand::Chunk(chunk) => transport.release(chunk),
        Operand::Local(_) => Ok(()),
    }
}

fn credit_lane(lane: Lane) -> Lane {
    Lane { number: lane.number | CREDITS, ..lane }
}
