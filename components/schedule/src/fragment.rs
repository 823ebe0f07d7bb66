//! The run state of one graph: one place in a pipeline's window.

use crate::event::{Event, EventManager};
use crate::fast_path::FastPath;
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
    /// Set while a send of the fast_path task that this took over from may not be returned yet.
    has_fused_loans: bool,
    /// The peer to whom that send went, once nothing else is left to wait for.
    borrower: Option<Rank>,
}

impl Fragment {
    #[inline]
    pub fn rewind(&mut self, graph: &Graph, index: usize) {
        self.index = index;
        self.unfinished = graph.tasks.len();
        self.has_fused_loans = false;
        self.borrower = None;
        self.cursors.clear();
        self.cursors.resize(graph.tasks.len(), Cursor::default());
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.unfinished == 0 && !self.has_fused_loans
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
        let (mut turn, mut moved) = (0, false);
        while let Some(&id) = self.events.running.get(turn) {
            let task = &graph.tasks[id as usize];
            let limit = task.trails.iter().fold(task.len, |limit, ahead| limit.min(self.cursors[*ahead as usize].done));
            let (fragment, buffers, cursor) = (self.index as u32, &self.buffers, &mut self.cursors[id as usize]);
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
        if self.has_fused_loans && self.unfinished == 0 {
            self.borrower = graph.find_borrower(call, executor.transport())?;
            self.has_fused_loans = self.borrower.is_some();
        }
        Ok(moved)
    }

    /// Takes over from a fast_path task, at the step where it stopped.
    pub fn resume(&mut self, graph: &Graph, FastPath { steps_done, stuck, has_lent }: FastPath) {
        self.has_fused_loans = has_lent;
        for (id, task) in graph.tasks[..steps_done].iter().enumerate() {
            self.cursors[id].done = task.len;
            self.events.publish(graph, Event::TaskFinished(id as TaskId));
        }
        self.events.running.retain(|id| *id as usize >= steps_done);
        self.unfinished -= steps_done;
        if let Some((result, targets_done)) = stuck {
            self.cursors[steps_done] = Cursor::sending(result, targets_done);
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
        self.events.running.iter().filter_map(|task| self.cursors[*task as usize].awaited).chain(self.borrower)
    }

    pub fn abandon(&mut self, executor: &mut impl Executor) {
        self.events.running.clear();
        self.borrower = None;
        self.cursors
            .iter_mut()
            .filter_map(|cursor| cursor.send_buffer.take())
            .for_each(|send_buffer| executor.return_send_buffer(send_buffer));
    }
}
