//! The event manager: counts each task's dependencies down, and releases the task at zero.

use crate::Graph;
use crate::graph::TaskId;

/// Something that tasks wait for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    ScheduleStarted,
    /// The previous fragment has done, for this stage, what the pipeline's order asks.
    GateOpened {
        stage: usize,
    },
    TaskFinished(TaskId),
}

#[derive(Debug, Default)]
pub(crate) struct EventManager {
    /// For each task, the events still to come.
    pending: Vec<u32>,
    /// Tasks that have been released and have not finished, oldest first.
    pub running: Vec<TaskId>,
}

impl EventManager {
    /// Copies the counts afresh, so that no run can see what an earlier one left.
    #[inline]
    pub fn reload(&mut self, graph: &Graph) {
        self.running.clear();
        self.pending.clear();
        self.pending.extend_from_slice(&graph.dependencies);
    }

    #[inline]
    pub fn publish(&mut self, graph: &Graph, event: Event) {
        match event {
            Event::ScheduleStarted => self.notify(graph.roots.iter().copied()),
            Event::GateOpened { stage } => self.notify(graph.stage_tasks(stage)),
            Event::TaskFinished(task) => self.notify(graph.tasks[task as usize].successors.iter().copied()),
        }
    }

    pub fn is_released(&self, task: TaskId) -> bool {
        self.pending[task as usize] == 0
    }

    #[inline]
    fn notify(&mut self, subscribers: impl Iterator<Item = TaskId>) {
        for task in subscribers {
            let pending = &mut self.pending[task as usize];
            *pending = pending.wrapping_sub(1);
            if *pending == 0 {
                self.running.push(task);
            }
        }
    }
}
