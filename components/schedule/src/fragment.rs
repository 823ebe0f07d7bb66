//! The run state of one graph: one place in a pipeline's window.
//!
//! The schedule calls `rewind`, publishes the events that start it, and calls `advance` until it `is_finished`. Only
//! ready tasks get a turn, so that costs what has completed. A task never writes a chunk before the tasks that it
//! trails have read it.

use crate::cursor::{Counts, Cursor};
use crate::event::{Event, EventManager, TaskState};
use crate::fast_path::FastPath;
use crate::graph::TaskId;
use crate::stream::{Step, Stream};
use crate::{Buffers, CallId, Executor, Fault, Graph, Order, Rank, Token};

#[derive(Debug, Default)]
pub(crate) struct Fragment {
    /// Which fragment of the plan this is.
    pub index: usize,
    pub buffers: Buffers,
    pub events: EventManager,
    /// One for each task. Any beyond those are spare.
    pub cursors: Vec<Cursor>,
    unfinished: usize,
}

impl Fragment {
    #[inline]
    pub fn rewind(&mut self, graph: &Graph, index: usize) {
        self.index = index;
        self.unfinished = graph.tasks.len();
        if self.cursors.len() < graph.tasks.len() {
            self.cursors.resize_with(graph.tasks.len(), Cursor::default);
        }
        for cursor in &mut self.cursors[..graph.tasks.len()] {
            cursor.counts = Counts::default();
        }
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// Gives each ready task one turn, those that become ready on the way included. Says whether any moved.
    #[inline]
    pub fn advance<E: Executor>(
        &mut self,
        graph: &Graph,
        call: CallId,
        token: Token,
        executor: &mut E,
    ) -> Result<bool, Fault> {
        let mut turn = 0;
        let mut still_ready = 0;
        let mut moved = false;
        while let Some(&id) = self.events.ready.get(turn) {
            turn += 1;
            let step = self.step(graph, call, Token { task: id, ..token }, executor)?;
            match step {
                Step::Blocked => self.events.states[id as usize] = TaskState::Blocked,
                Step::Moved => {
                    self.events.ready[still_ready] = id;
                    still_ready += 1;
                }
                Step::Finished => {
                    self.events.publish(graph, Event::TaskFinished(id));
                    self.unfinished -= 1;
                }
            }
            if step != Step::Blocked {
                moved = true;
                for trailer in &graph.tasks[id as usize].trailers {
                    self.events.wake(*trailer);
                }
            }
        }
        self.events.ready.truncate(still_ready);
        Ok(moved)
    }

    /// Takes over from the fast path, at the task where it stopped.
    pub fn resume(&mut self, graph: &Graph, fast_path: &mut FastPath) {
        let tasks_done = fast_path.tasks_done;
        for (id, task) in graph.tasks[..tasks_done].iter().enumerate() {
            self.cursors[id].counts.bytes_read = task.len;
            self.events.publish(graph, Event::TaskFinished(id as TaskId));
        }
        self.events.ready.retain(|id| *id as usize >= tasks_done);
        self.unfinished -= tasks_done;
        if tasks_done < graph.tasks.len() {
            // The operands and sends move, and each side keeps its memory.
            let cursor = &mut self.cursors[tasks_done];
            cursor.counts = std::mem::take(&mut fast_path.cursor.counts);
            cursor.operands.append(&mut fast_path.cursor.operands);
            cursor.sends.append(&mut fast_path.cursor.sends);
        }
    }

    /// Whether a stage has done what `order` asks before the next fragment may follow.
    pub fn has_passed(&self, graph: &Graph, stage: usize, order: Order) -> bool {
        let mut states = graph.stage_tasks(stage).map(|task| self.events.states[task as usize]);
        match order {
            Order::Parallel => true,
            Order::Ordered => states.len() == 0 || states.any(|state| state != TaskState::Unreleased),
            Order::Sequential => states.all(|state| state == TaskState::Finished),
        }
    }

    pub fn awaited(&self) -> impl Iterator<Item = Rank> {
        self.cursors.iter().filter_map(|cursor| cursor.counts.awaited)
    }

    #[inline]
    fn step(&mut self, graph: &Graph, call: CallId, token: Token, executor: &mut impl Executor) -> Result<Step, Fault> {
        let task = &graph.tasks[token.task as usize];
        let read_by = |ahead: &TaskId| self.cursors[*ahead as usize].counts.bytes_read;
        let limit = task.trails.iter().map(read_by).fold(task.len, usize::min);
        let fragment = self.index as u32;
        let cursor = &mut self.cursors[token.task as usize];
        Stream { executor, call, fragment, token, buffers: &self.buffers, task, cursor, limit }.step()
    }
}
