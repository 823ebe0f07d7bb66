//! Turns a plan into what the window kernels run. It calls no CUDA function.

use allhands_schedule::{Graph, Input, Rank, Span};

use super::layout::{Geometry, MAX_TASKS, MAX_THREADS, Task};
use crate::MAX_MEMBERS;

/// One rank's plan, for any buffers.
pub struct Program {
    pub(super) parts: Vec<Part>,
    /// By member, a digest of the lengths that go to it, and of those that should come from it.
    pub(super) sent: [u32; MAX_MEMBERS],
    pub(super) expected: [u32; MAX_MEMBERS],
}

/// Tasks that one kernel can hold.
pub(super) struct Part {
    pub tasks: Vec<PlacedTask>,
    pub greeted: u32,
    pub stages: u32,
    pub blocks: u32,
    pub threads: u32,
    pub launches: Vec<Steps>,
}

/// A task whose addresses are still to be filled in.
pub(super) struct PlacedTask {
    pub task: Task,
    pub input: Option<Span>,
    pub output: Option<Span>,
}

/// The steps of one launch, and the members for which the stream waits after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Steps {
    pub first: u32,
    pub end: u32,
    pub to_wait_for: u32,
}

impl Program {
    /// The plan uses no scratch. A task's messages all have one lane number, and a task that passes data on sends it
    /// on the next. If any rank's plan has such a task, all must say that the lanes `are_stages`.
    pub fn new(graph: &Graph, are_stages: bool, members: &[Rank], me: usize, geometry: Geometry) -> Self {
        let member_of = |rank| members.iter().position(|member| *member == rank).expect("a plan names only members");
        let mut parts = vec![Vec::new()];
        let mut sent = [0; MAX_MEMBERS];
        let mut expected = [0; MAX_MEMBERS];
        let mut local_lanes = 0..;
        for task in graph.tasks() {
            let mut placed = PlacedTask { task: Task::default(), input: None, output: task.output };
            placed.task.bytes = task.len;
            placed.task.piece = geometry.piece(task.len) as u32;
            placed.task.targets = u16::from(task.output.is_some()) << me;
            for input in &task.inputs {
                match input {
                    Input::Local(span) => placed.input = Some(*span),
                    Input::Peer(lane) => {
                        placed.task.sources |= 1 << member_of(lane.rank);
                        add_message(&mut expected[member_of(lane.rank)], lane.number, task.len);
                    }
                }
            }
            placed.task.sources |= u16::from(placed.input.is_some()) << me;
            for lane in &task.targets {
                placed.task.targets |= 1 << member_of(lane.rank);
                add_message(&mut sent[member_of(lane.rank)], lane.number, task.len);
            }

            // Lanes that are no stages have nothing to do with each other, so each gets a part of its own.
            let (lane, stage) = match (task.sources().next(), task.targets.first()) {
                (Some(source), _) => (source.number, 1),
                (None, Some(target)) => (target.number, 0),
                (None, None) if are_stages => (0, 0),
                (None, None) => (local_lanes.next().expect("it is endless"), 0),
            };
            let part = if are_stages { 0 } else { lane as usize };
            placed.task.stage = if are_stages { lane + stage } else { stage };
            parts.resize_with(parts.len().max(part + 1), Vec::new);
            parts[part].push(placed);
        }
        let peers = ((1 << members.len()) - 1) & !(1 << me);
        let part = |(index, tasks)| Part::new(tasks, if index == 0 { peers } else { 0 }, peers, geometry);
        Self { parts: parts.into_iter().enumerate().map(part).collect(), sent, expected }
    }
}

/// The sum does not depend on the order of the tasks, which differs at the two ends.
fn add_message(digest: &mut u32, lane: u32, len: usize) {
    let stirred = (len as u64 ^ u64::from(lane) << 48).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    *digest = digest.wrapping_add(((stirred ^ stirred >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32);
}

impl Part {
    fn new(tasks: Vec<PlacedTask>, greeted: u32, peers: u32, geometry: Geometry) -> Self {
        assert!(tasks.len() <= MAX_TASKS);
        let all = || tasks.iter().map(|placed| &placed.task);
        let last_stage = |task: &Task| task.stage + u32::from(u32::from(task.targets) & peers != 0);
        let stages = all().map(last_stage).fold(1, u32::max) + 1;
        let pieces = all().map(|task| task.bytes.div_ceil(task.piece as usize)).fold(1, usize::max);
        let longest_piece = all().map(|task| task.bytes.min(task.piece as usize)).fold(0, usize::max);
        let mut part = Self {
            greeted,
            stages,
            blocks: pieces.min(geometry.blocks) as u32,
            threads: longest_piece.div_ceil(16).next_power_of_two().clamp(64, MAX_THREADS) as u32,
            launches: Vec::new(),
            tasks,
        };
        let end = pieces.div_ceil(geometry.blocks) as u32 * stages;
        let mut first = 0;
        for step in (0..end).filter(|_| geometry.waits_between_kernels) {
            let to_wait_for = part.met_after(step, geometry) & peers;
            if to_wait_for != 0 {
                part.launches.push(Steps { first, end: step + 1, to_wait_for });
                first = step + 1;
            }
        }
        part.launches.push(Steps { first, end, to_wait_for: 0 });
        part
    }

    /// As the kernel's `peers_after` for the first block, which meets all that any block does.
    fn met_after(&self, step: u32, geometry: Geometry) -> u32 {
        let slice = (step / self.stages) as usize;
        let stage = step % self.stages;
        let mut members = if step == 0 { self.greeted } else { 0 };
        for PlacedTask { task, .. } in &self.tasks {
            if slice * geometry.blocks * (task.piece as usize) < task.bytes {
                members |= u32::from(if task.stage == stage { task.targets } else { 0 });
                members |= u32::from(if task.stage == stage + 1 { task.sources } else { 0 });
            }
        }
        members
    }
}
