//! Tasks and the immutable graph that links them.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Rank, Span};

pub(crate) type TaskId = u32;

/// One direction of one stream with a peer. The n-th send to a rank meets that rank's n-th receive from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    /// The peer.
    pub rank: Rank,
    /// The n above.
    pub number: u32,
}

/// Where a task's data comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input<P = Rank> {
    /// This rank's memory.
    Local(Span),
    /// Another rank.
    Peer(P),
}

/// How a task cuts its bytes into chunks. Both ends of a stream use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Streaming {
    /// The bytes in a chunk.
    pub chunk: usize,
    /// The chunks that a sender may be ahead of a receiver.
    pub window: usize,
}

/// The one kind of task: take the inputs, fold them, keep the result and send it on, chunk by chunk.
///
/// Send, receive, copy, reduce and their combinations differ only in which parts are present.
#[derive(Clone, Debug)]
pub struct Task {
    /// The operands, in the order of the fold.
    pub inputs: Box<[Input<Lane>]>,
    /// Where the result is kept.
    pub output: Option<Span>,
    /// Where the result is sent.
    pub targets: Box<[Lane]>,
    /// The bytes in each input and in the result. It is zero only in a plan that has been resized.
    pub len: usize,
    /// How those bytes are cut up.
    pub streaming: Streaming,
    /// Whether the result is divided by the team's size.
    pub divide: bool,
    /// Tasks that wait for this one to finish.
    pub(crate) successors: SmallVec<[TaskId; 2]>,
    /// Tasks that read exactly what this one overwrites. It runs alongside them and stays behind, which is what lets
    /// an in-place exchange work without buffering.
    pub(crate) trails: SmallVec<[TaskId; 2]>,
    /// The tasks that trail this one, and so need its data back soon.
    pub(crate) trailers: SmallVec<[TaskId; 2]>,
}

impl Task {
    #[inline]
    pub(crate) fn chunks(&self) -> usize {
        // Most tasks are spared the division.
        if self.len <= self.streaming.chunk {
            usize::from(self.len > 0)
        } else {
            self.len.div_ceil(self.streaming.chunk)
        }
    }

    /// The bytes before a chunk.
    #[inline]
    pub(crate) fn offset_of(&self, chunk: usize) -> usize {
        chunk.saturating_mul(self.streaming.chunk).min(self.len)
    }

    #[inline]
    pub(crate) fn len_of(&self, chunk: usize) -> usize {
        (self.len - self.offset_of(chunk)).min(self.streaming.chunk)
    }

    /// Where its result is in this rank's memory, if it is anywhere.
    pub fn result(&self) -> Option<Span> {
        match (self.output, &self.inputs[..]) {
            (None, [Input::Local(only)]) => Some(*only),
            (output, _) => output,
        }
    }

    /// The streams that this task receives.
    #[inline]
    pub fn sources(&self) -> impl Iterator<Item = Lane> {
        self.inputs.iter().filter_map(|input| match input {
            Input::Peer(lane) => Some(*lane),
            Input::Local(_) => None,
        })
    }
}

/// Consecutive tasks that do one job, such as the reduction within a node.
#[derive(Clone, Debug)]
pub struct Stage {
    /// What traces call it.
    pub label: String,
    pub(crate) tasks: Range<TaskId>,
}

/// One rank's share of a collective, or of one fragment of it.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) tasks: Vec<Task>,
    /// For each task, the events that it waits for. Runs copy these and never change them.
    pub(crate) dependencies: Vec<u32>,
    /// The tasks that wait for schedule start. All others follow from them.
    pub(crate) roots: Vec<TaskId>,
    pub(crate) stages: Vec<Stage>,
    pub(crate) scratch_bytes: usize,
}

impl Graph {
    /// The tasks, each after those that it depends on.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// In a plan, the tasks that wait for no other.
    pub fn first_tasks(&self) -> impl Iterator<Item = &Task> {
        self.roots.iter().map(|root| &self.tasks[*root as usize])
    }

    /// The stages, in order.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// The tasks of a stage; none for a stage that this graph lacks.
    pub(crate) fn stage_tasks(&self, stage: usize) -> Range<TaskId> {
        self.stages.get(stage).map_or(0..0, |stage| stage.tasks.clone())
    }
}
