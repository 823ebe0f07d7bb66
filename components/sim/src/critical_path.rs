//! Counts the cache-line transfers on the critical path of a call within a node.
//!
//! This is the one-port model with a cache line as its unit: in one step a rank can write one line for one peer, and
//! read one line from one peer. So a rank that polls k peers pays for k lines, and so does one that sends to k. A line
//! can be read in the step that writes it, and local work is free. Each rank runs its tasks in the order of its plan,
//! as the fast path does.

use std::collections::VecDeque;

use allhands_schedule::{Input, Plan, Rank, Task};
use rustc_hash::FxHashMap;

pub(crate) const LINE_BYTES: usize = 64;
/// Shared memory puts a payload of up to this size in the line of its flag.
const BESIDE_FLAG_BYTES: usize = 16;

/// How far one rank has come. Times count steps.
#[derive(Clone, Default)]
struct Progress {
    tasks_done: usize,
    /// Of the next task.
    inputs_done: usize,
    reading_ends: usize,
    writing_ends: usize,
}

/// When each message that has not been read began to be written, by its sender, its receiver and its lane's number.
type Messages = FxHashMap<(Rank, Rank, u32), usize>;

/// For the plans of all ranks of a machine. There is no count for plans that stream: they have several fragments or
/// chunks, whose overlap the model does not describe.
pub(crate) fn transfers(plans: &[Plan]) -> Option<usize> {
    let tasks_of = |rank: usize| plans[rank].graph(0).tasks();
    let has_chunks = |task: &Task| task.len > task.streaming.chunk;
    if plans.iter().any(|plan| plan.fragments() > 1 || plan.graph(0).tasks().iter().any(has_chunks)) {
        return None;
    }
    let mut ranks = vec![Progress::default(); plans.len()];
    let mut messages = Messages::default();
    let mut runnable: VecDeque<_> = (0..plans.len() as Rank).collect();
    while let Some(me) = runnable.pop_front() {
        let progress = &mut ranks[me as usize];
        while let Some(task) = tasks_of(me as usize).get(progress.tasks_done)
            && progress.read_inputs(me, task, &mut messages)
        {
            progress.write_result(me, task, &mut messages);
            runnable.extend(task.targets.iter().map(|lane| lane.rank));
        }
    }
    let have_finished = ranks.iter().enumerate().all(|(rank, progress)| progress.tasks_done == tasks_of(rank).len());
    ranks.iter().map(|progress| progress.reading_ends).max().filter(|_| have_finished)
}

impl Progress {
    /// Goes on from the input at which the last attempt stopped, and says whether all have been read.
    fn read_inputs(&mut self, me: Rank, task: &Task, messages: &mut Messages) -> bool {
        while let Some(input) = task.inputs.get(self.inputs_done) {
            // A resized plan may have empty tasks, which receive nothing.
            if let Input::Peer(lane) = input
                && task.len > 0
            {
                let Some(written) = messages.remove(&(lane.rank, me, lane.number)) else { return false };
                self.reading_ends = self.reading_ends.max(written) + lines(task.len);
            }
            self.inputs_done += 1;
        }
        true
    }

    fn write_result(&mut self, me: Rank, task: &Task, messages: &mut Messages) {
        for lane in &task.targets {
            let start = self.writing_ends.max(self.reading_ends);
            messages.insert((me, lane.rank, lane.number), start);
            self.writing_ends = start + lines(task.len);
        }
        self.tasks_done += 1;
        self.inputs_done = 0;
    }
}

/// The lines of a message, with that of its flag.
fn lines(bytes: usize) -> usize {
    match bytes {
        0 => 0,
        1..=BESIDE_FLAG_BYTES => 1,
        _ => 1 + bytes.div_ceil(LINE_BYTES),
    }
}
