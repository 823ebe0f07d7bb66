//! Turns tasks into the steps of a short plan.

use allhands_kernels::Reducer;
use allhands_matching::ShortLane;
use allhands_schedule::{Input, Lane, Plan, Position, Task};
use allhands_tl::Router;
use foldhash::HashSet;

use super::actions::{
    Action, CopyLocal, Fold, FoldPair, Leave, MAX_OPERANDS, Multicast, Operand, Place, Receive, Send, specialised,
};
use super::{ShortPlan, Step};

struct Compiler<'a> {
    router: &'a mut Router,
    reducer: Option<Reducer>,
    ranks: u32,
}

type Steps = Vec<(Box<dyn Action>, Position)>;

impl ShortPlan {
    /// For a plan that has a fast path and is never resized, so that no task is empty. The result may be run only on `router`.
    pub fn new(plan: &Plan, reducer: Option<Reducer>, ranks: u32, router: &mut Router) -> Self {
        let mut compiler = Compiler { router, reducer, ranks };
        let mut steps = Steps::new();
        for (index, task) in plan.graph(0).tasks().iter().enumerate() {
            let Some(own_steps) = compiler.steps_of(index, task) else {
                steps.push(leave_at(index));
                break;
            };
            steps.extend(own_steps);
        }
        Self::of(steps)
    }

    /// One that leaves all to the schedule.
    pub fn without_steps() -> Self {
        Self::of(vec![leave_at(0)])
    }

    fn of(steps: Steps) -> Self {
        Self(
            steps
                .into_iter()
                .enumerate()
                .map(|(number, (action, position))| Step { action, number, position })
                .collect(),
        )
    }
}

impl Compiler<'_> {
    /// The step that makes a task's result, unless that is there already, and those that send it. `None` unless all are short.
    fn steps_of(&mut self, index: usize, task: &Task) -> Option<Steps> {
        let result = Place::of(task.result()?)?;
        let lanes = task.targets.iter().map(|target| self.router.short_lane(*target, task.len));
        let lanes: Box<[ShortLane]> = lanes.collect::<Option<_>>()?;
        let untouched = Position { task: index, targets_done: None };
        let after_sends = |count| Position { task: index, targets_done: Some(count) };
        let mut steps = Steps::new();
        if task.output.is_some() {
            steps.push((self.combination(task, result)?, untouched));
        }
        if lanes.iter().all(|lane| self.router.is_inline(lane)) {
            for (count, lane) in lanes.into_iter().enumerate() {
                steps.push((specialised(Send { lane, from: result }), after_sends(count)));
            }
            return Some(steps);
        }
        if has_repeated_rank(task.targets.iter().copied()) {
            return None;
        }
        let multicast = |from| Box::new(Multicast { lanes, from, len: task.len });
        match task.inputs[..] {
            // The peers need not wait for this rank's own copy, which cannot fail.
            [Input::Local(source)] if !task.divide => steps.insert(0, (multicast(Place::of(source)?), untouched)),
            _ => steps.push((multicast(result), after_sends(0))),
        }
        Some(steps)
    }

    fn combination(&mut self, task: &Task, to: Place) -> Option<Box<dyn Action>> {
        // Only a peer's next message can be looked at, so no step can wait for two of them.
        if task.inputs.len() > MAX_OPERANDS || has_repeated_rank(task.sources()) {
            return None;
        }
        let operand = |input: &Input<Lane>| match *input {
            Input::Local(span) => Place::of(span).map(Operand::Local),
            Input::Peer(lane) => self.router.short_lane(lane, task.len).map(Operand::Message),
        };
        let operands: Box<[Operand]> = task.inputs.iter().map(operand).collect::<Option<_>>()?;
        let len = task.len;
        Some(match (&operands[..], task.divide) {
            (&[Operand::Local(from)], false) => Box::new(CopyLocal { from, to, len }),
            (&[Operand::Message(lane)], false) => specialised(Receive { lane, to }),
            (&[Operand::Local(local), Operand::Message(lane)], false) => {
                specialised(FoldPair::<true> { lane, local, to, reducer: self.reducer? })
            }
            (&[Operand::Message(lane), Operand::Local(local)], false) => {
                specialised(FoldPair::<false> { lane, local, to, reducer: self.reducer? })
            }
            (_, divide) => {
                Box::new(Fold { operands, to, len, reducer: self.reducer?, divisor: divide.then_some(self.ranks) })
            }
        })
    }
}

fn leave_at(task: usize) -> (Box<dyn Action>, Position) {
    (Box::new(Leave), Position { task, targets_done: None })
}

fn has_repeated_rank(mut lanes: impl Iterator<Item = Lane>) -> bool {
    let mut ranks = HashSet::default();
    !lanes.all(|lane| ranks.insert(lane.rank))
}
