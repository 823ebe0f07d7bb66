//! The operations in which algorithms are written.

use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use crate::fast_path::SMALL_BYTES;
use crate::graph::TaskId;
use crate::hazard::{Conflicts, Hazards};
use crate::{Graph, Input, Lane, Rank, Slot, Span, Stage, Streaming, Task};

const CACHE_LINE: usize = 64;

/// Builds a [`Graph`] from data movements, written as if they ran one after another.
///
/// Tasks that touch the same bytes keep their order, and all others run at once. Tasks on no bytes are dropped.
pub struct Builder {
    graph: Graph,
    hazards: Hazards,
    sends_to: BTreeMap<Rank, u32>,
    receives_from: BTreeMap<Rank, u32>,
    streaming: Streaming,
    folds_divide: bool,
}

/// Limits how many sends run at once.
pub struct SendWindow {
    size: usize,
    sends: VecDeque<TaskId>,
}

impl SendWindow {
    /// Lets `size` sends run at once.
    pub fn new(size: usize) -> Self {
        Self { size, sends: VecDeque::new() }
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            graph: Graph::default(),
            hazards: Hazards::default(),
            sends_to: BTreeMap::new(),
            receives_from: BTreeMap::new(),
            streaming: Streaming { chunk: usize::MAX, window: 1 },
            folds_divide: false,
        }
    }
}

impl Builder {
    /// Starts a stage, whose tasks stream as given. Every task belongs to the latest stage.
    pub fn begin_stage(&mut self, label: String, streaming: Streaming) {
        let next = self.graph.tasks.len() as TaskId;
        self.graph.stages.push(Stage { label, tasks: next..next });
        self.streaming = streaming;
    }

    /// Makes the tasks that `add` adds stream differently from the rest of their stage. So must their peers' tasks.
    pub fn with_streaming(&mut self, streaming: Streaming, add: impl FnOnce(&mut Self)) {
        let usual = std::mem::replace(&mut self.streaming, streaming);
        add(self);
        self.streaming = usual;
    }

    /// Makes every later fold of several inputs divide its result by the team's size.
    pub fn divide_in_folds(&mut self) {
        self.folds_divide = true;
    }

    /// Fresh scratch memory.
    pub fn scratch(&mut self, len: usize) -> Span {
        let span = Span::new(Slot::Scratch, self.graph.scratch_bytes, len);
        self.graph.scratch_bytes += len.next_multiple_of(CACHE_LINE);
        span
    }

    /// Sends `src` to each of `targets`.
    pub fn send(&mut self, src: Span, targets: impl IntoIterator<Item = Rank>) {
        self.add(src.len, [Input::Local(src)], None, targets, false);
    }

    /// Sends `src` to `target` once all but the latest few sends in `window` have finished.
    pub fn send_in_window(&mut self, src: Span, target: Rank, window: &mut SendWindow) {
        let id = self.graph.tasks.len();
        self.send(src, [target]);
        if self.graph.tasks.len() == id {
            return;
        }
        window.sends.push_back(id as TaskId);
        if window.sends.len() > window.size
            && let Some(earlier) = window.sends.pop_front()
        {
            self.graph.tasks[earlier as usize].successors.push(id as TaskId);
            self.graph.dependencies[id] += 1;
        }
    }

    /// Receives into `dst`.
    pub fn recv(&mut self, source: Rank, dst: Span) {
        self.fold([Input::Peer(source)], dst, []);
    }

    /// Copies within this rank.
    pub fn copy(&mut self, src: Span, dst: Span) {
        self.fold([Input::Local(src)], dst, []);
    }

    /// Folds `inputs` from left to right into `dst`, and in the same pass sends the result to `targets`.
    pub fn fold(
        &mut self,
        inputs: impl IntoIterator<Item = Input>,
        dst: Span,
        targets: impl IntoIterator<Item = Rank>,
    ) {
        self.add(dst.len, inputs, Some(dst), targets, false);
    }

    /// Folds `len` bytes of `inputs` and sends the result to `target` without keeping it.
    pub fn fold_to(&mut self, len: usize, inputs: impl IntoIterator<Item = Input>, target: Rank) {
        let inputs: SmallVec<[_; 4]> = inputs.into_iter().collect();
        // A small result is kept after all, so that the plan can take the fast path.
        let kept = (len <= SMALL_BYTES && !matches!(inputs[..], [Input::Local(_)])).then(|| self.scratch(len));
        self.add(len, inputs, kept, [target], false);
    }

    /// Divides `src` by the team's size, into `dst`.
    pub fn divide(&mut self, src: Span, dst: Span) {
        self.add(dst.len, [Input::Local(src)], Some(dst), [], true);
    }

    /// The finished graph.
    pub fn finish(self) -> Graph {
        self.graph
    }

    fn add(
        &mut self,
        len: usize,
        inputs: impl IntoIterator<Item = Input>,
        output: Option<Span>,
        targets: impl IntoIterator<Item = Rank>,
        divide: bool,
    ) {
        let inputs: Box<[_]> = inputs.into_iter().map(|input| self.open_input(input, len)).collect();
        let targets: Box<[_]> = targets.into_iter().map(|rank| next_lane(&mut self.sends_to, rank)).collect();
        // An empty stream keeps its number, so that the others have theirs whatever the counts.
        if len == 0 {
            return;
        }
        let divide = divide || self.folds_divide && inputs.len() > 1;
        let output = output.filter(|dst| divide || inputs[..] != [Input::Local(*dst)]);
        if output.is_some() || !targets.is_empty() {
            let streaming = self.streaming;
            let successors = SmallVec::new();
            let trails = SmallVec::new();
            let trailers = SmallVec::new();
            self.link(Task { inputs, output, targets, len, streaming, divide, successors, trails, trailers });
        }
    }

    fn open_input(&mut self, input: Input, len: usize) -> Input<Lane> {
        match input {
            Input::Peer(rank) => Input::Peer(next_lane(&mut self.receives_from, rank)),
            Input::Local(span) => {
                assert!(span.len == len || len == 0, "the operands of a task differ in length");
                Input::Local(span)
            }
        }
    }

    fn link(&mut self, mut task: Task) {
        let id = self.graph.tasks.len() as TaskId;
        let Conflicts { writers: mut predecessors, readers } = self.conflicts(id, &task);
        for reader in readers {
            let earlier = &mut self.graph.tasks[reader as usize];
            if task.output.is_some_and(|dst| earlier.inputs.contains(&Input::Local(dst))) {
                earlier.trailers.push(id);
                task.trails.push(reader);
            } else {
                predecessors.push(reader);
            }
        }
        predecessors.sort_unstable();
        predecessors.dedup();
        for predecessor in &predecessors {
            self.graph.tasks[*predecessor as usize].successors.push(id);
        }
        self.graph.dependencies.push(predecessors.len() as u32);
        self.graph.tasks.push(task);
        self.graph.stages.last_mut().expect("a stage is begun before its tasks").tasks.end = id + 1;
    }

    fn conflicts(&mut self, id: TaskId, task: &Task) -> Conflicts {
        let mut conflicts = Conflicts::default();
        for input in &task.inputs {
            if let Input::Local(span) = input {
                self.hazards.read(id, *span, &mut conflicts);
            }
        }
        if let Some(span) = task.output {
            self.hazards.write(id, span, &mut conflicts);
        }
        conflicts
    }
}

fn next_lane(counts: &mut BTreeMap<Rank, u32>, rank: Rank) -> Lane {
    let count = counts.entry(rank).or_default();
    *count += 1;
    Lane { rank, number: *count - 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Span = Span::new(Slot::Dst, 0, 8);
    const B: Span = Span::new(Slot::Dst, 8, 8);
    const BOTH: Span = Span::new(Slot::Dst, 0, 16);

    fn build(write: impl FnOnce(&mut Builder)) -> Graph {
        let mut builder = Builder::default();
        builder.begin_stage(String::new(), Streaming { chunk: 4, window: 2 });
        write(&mut builder);
        builder.finish()
    }

    #[test]
    fn a_read_waits_for_every_writer_of_its_bytes() {
        let graph = build(|b| {
            b.recv(1, A);
            b.recv(2, B);
            b.send(BOTH, [3]);
        });
        assert_eq!(graph.dependencies, [0, 0, 2]);
    }

    #[test]
    fn a_write_trails_a_reader_of_the_same_bytes_and_waits_for_others() {
        let graph = build(|b| {
            b.send(A, [1]);
            b.send(BOTH, [2]);
            b.recv(1, A);
        });
        assert_eq!(graph.dependencies, [0, 0, 1]);
        assert_eq!(graph.tasks[2].trails[..], [0]);
    }

    #[test]
    fn tasks_that_do_nothing_are_dropped() {
        let graph = build(|b| {
            b.copy(A, A);
            b.send(A, []);
            b.recv(1, Span::EMPTY);
        });
        assert!(graph.tasks.is_empty());
    }
}
