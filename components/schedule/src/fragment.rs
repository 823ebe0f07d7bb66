//! The run state of one graph: one place in a pipeline's window.
//!
//! The schedule calls `rewind`, publishes the events that start it, and calls `advance` until it `is_finished`. A task
//! never writes a chunk before the tasks that it trails have read it.

use crate::event::{Event, EventManager};
use crate::fast_path::{BlockedSend, FastPath};
use crate::graph::TaskId;
use crate::stream::{Cursor, Step, Stream};
use crate::{Buffers, CallId, Executor, Fault, Graph, Order, Rank, Region};

#[derive(Debug, Default)]
pub(crate) struct Fragment {
    /// Which fragment of the plan this is.
    pub index: usize,
    pub buffers: Buffers,
    pub events: EventManager,
    cursors: Vec<Cursor>,
    unfinished: usize,
    /// Set while a send that was made on the fast path may still be in flight.
    has_fast_path_sends_in_flight: bool,
    /// The peer to whom that send went, once nothing else is left to wait for.
    in_flight_to: Option<Rank>,
}

impl Fragment {
    #[inline]
    pub fn rewind(&mut self, graph: &Graph, index: usize) {
        self.index = index;
        self.unfinished = graph.tasks.len();
        self.has_fast_path_sends_in_flight = false;
        self.in_flight_to = None;
        self.cursors.clear();
        self.cursors.resize(graph.tasks.len(), Cursor::default());
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.unfinished == 0 && !self.has_fast_path_sends_in_flight
    }

    /// Gives each running task one turn, those released on the way included. Says whether any moved.
    #[inline]
    pub fn advance<E: Executor>(
        &mut self,
        graph: &Graph,
        call: CallId,
        executor: &mut E,
        operands: &mut Vec<Region>,
    ) -> Result<bool, Fault> {
        let mut turn = 0;
        let mut moved = false;
        while let Some(&id) = self.events.running.get(turn) {
            let task = &graph.tasks[id as usize];
            let limit = task.trails.iter().fold(task.len, |limit, ahead| limit.min(self.cursors[*ahead as usize].done));
            let fragment = self.index as u32;
            let buffers = &self.buffers;
            let cursor = &mut self.cursors[id as usize];
            let step = Stream { executor, call, fragment, buffers, task, cursor, limit, operands }.step()?;
            moved |= step != Step::Blocked;
            if step == Step::Finished {
                self.events.running.remove(turn);
                self.events.publish(graph, Event::TaskFinished(id));
                self.unfinished -= 1;
            } else {
                turn += 1;
            }
        }
        if self.has_fast_path_sends_in_flight && self.unfinished == 0 {
            self.in_flight_to = graph.find_send_in_flight(call, executor.transport())?;
            self.has_fast_path_sends_in_flight = self.in_flight_to.is_some();
        }
        Ok(moved)
    }

    /// Takes over from the fast path, at the task where it stopped.
    pub fn resume(&mut self, graph: &Graph, FastPath { tasks_done, blocked_send, has_sends_in_flight }: FastPath) {
        self.has_fast_path_sends_in_flight = has_sends_in_flight;
        for (id, task) in graph.tasks[..tasks_done].iter().enumerate() {
            self.cursors[id].done = task.len;
            self.events.publish(graph, Event::TaskFinished(id as TaskId));
        }
        self.events.running.retain(|id| *id as usize >= tasks_done);
        self.unfinished -= tasks_done;
        if let Some(BlockedSend { result, targets_done }) = blocked_send {
            self.cursors[tasks_done] = Cursor::sending(result, targets_done);
        }
    }

    /// Whether a stage has done what `order` asks before the next fragment may follow.
    pub fn has_passed(&self, graph: &Graph, stage: usize, order: Order) -> bool {
        let mut tasks = graph.stage_tasks(stage);
        match order {
            Order::Parallel => true,
            Order::Ordered => tasks.is_empty() || tasks.any(|task| self.events.is_released(task)),
            Order::Sequential => {
                tasks.clone().all(|task| self.events.is_released(task))
                    && !self.events.running.iter().any(|task| tasks.contains(task))
            }
        }
    }

    pub fn awaited(&self) -> impl Iterator<Item = Rank> {
        self.events.running.iter().filter_map(|task| self.cursors[*task as usize].awaited).chain(self.in_flight_to)
    }

    pub fn abandon(&mut self, executor: &mut impl Executor) {
        self.events.running.clear();
        self.in_flight_to = None;
        for cursor in &mut self.cursors {
            if let Some(buffer) = cursor.send_buffer.take() {
                executor.return_send_buffer(buffer);
            }
        }
    }
}
