//! The event manager: counts each task's dependencies down, releases the task at zero, and knows which can run.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskState {
    /// Some of its events are still to come.
    Unreleased,
    Ready,
    /// It gets no turn until it is woken.
    Blocked,
    Finished,
}

#[derive(Debug, Default)]
pub(crate) struct EventManager {
    /// For each task, the events still to come.
    pending: Vec<u32>,
    pub states: Vec<TaskState>,
    /// The tasks that are ready, oldest first.
    pub ready: Vec<TaskId>,
}

impl EventManager {
    /// Copies the counts afresh, so that no run can see what an earlier one left.
    #[inline]
    pub fn reload(&mut self, graph: &Graph) {
        self.ready.clear();
        self.pending.clear();
        self.pending.extend_from_slice(&graph.dependencies);
        self.states.clear();
        self.states.resize(graph.tasks.len(), TaskState::Unreleased);
    }

    #[inline]
    pub fn publish(&mut self, graph: &Graph, event: Event) {
        match event {
            Event::ScheduleStarted => self.notify(graph.roots.iter().copied()),
            Event::GateOpened { stage } => self.notify(graph.stage_tasks(stage)),
            Event::TaskFinished(task) => {
                self.states[task as usize] = TaskState::Finished;
                self.notify(graph.tasks[task as usize].successors.iter().copied());
            }
        }
    }

    /// Gives a blocked task another turn. Any other is left alone, so a late wake-up does no harm.
    #[inline]
    pub fn wake(&mut self, task: TaskId) {
        if let Some(state @ TaskState::Blocked) = self.states.get_mut(task as usize) {
            *state = TaskState::Ready;
            self.ready.push(task);
        }
    }

    #[inline]
    fn notify(&mut self, subscribers: impl Iterator<Item = TaskId>) {
        for task in subscribers {
            let pending = &mut self.pending[task as usize];
            *pending = pending.wrapping_sub(1);
            if *pending == 0 {
                self.states[task as usize] = TaskState::Ready;
                self.ready.push(task);
            }
        }
    }
}
