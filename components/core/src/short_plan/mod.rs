//! The first tasks of a small plan, compiled to steps that only copy, fold and exchange short messages.
//!
//! A step is done at once or not at all, so a schedule can take over from any of them. The list ends before the first task
//! that needs more, such as a network. For a small call within a node it is the whole plan.

mod actions;
mod compile;

use std::sync::Arc;

use actions::Action;
use allhands_matching::Obstacle;
use allhands_schedule::{Buffers, CallId, Position};
use allhands_tl::Router;

#[derive(Clone)]
pub(crate) struct ShortPlan(Arc<[Step]>);

struct Step {
    action: Box<dyn Action>,
    /// Its place in the list.
    number: usize,
    /// What has been done before it.
    position: Position,
}

/// Where a run has stopped, and why.
#[derive(Clone, Copy)]
pub(crate) struct Stop {
    pub step: usize,
    pub obstacle: Obstacle,
}

impl ShortPlan {
    /// Runs the steps from `first` on. It succeeds if that completes the plan.
    #[inline(always)]
    pub fn run(&self, first: usize, router: &mut Router, buffers: &Buffers, call: &CallId) -> Result<(), Stop> {
        for step in &self.0[first..] {
            step.action.run(router, buffers, call).map_err(|obstacle| Stop { step: step.number, obstacle })?;
        }
        Ok(())
    }

    /// Where a schedule takes over from a run that has stopped.
    pub fn position(&self, stop: Stop) -> Position {
        self.0[stop.step].position
    }
}
