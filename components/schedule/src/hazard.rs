//! Tracks which tasks last touched each byte, so that edges can be inferred.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::Span;
use crate::graph::TaskId;

/// The latest accesses to a run of bytes.
#[derive(Clone, Default)]
struct Accesses {
    writer: Option<TaskId>,
    readers: SmallVec<[TaskId; 2]>,
}

/// For each slot, the runs by their first byte. A run ends where the next begins.
#[derive(Default)]
pub(crate) struct Hazards([BTreeMap<usize, Accesses>; 3]);

/// The earlier tasks that a new one conflicts with.
#[derive(Default)]
pub(crate) struct Conflicts {
    pub writers: SmallVec<[TaskId; 4]>,
    pub readers: SmallVec<[TaskId; 4]>,
}

impl Hazards {
    pub fn read(&mut self, task: TaskId, span: Span, conflicts: &mut Conflicts) {
        for run in self.runs(span) {
            conflicts.writers.extend(run.writer);
            run.readers.push(task);
        }
    }

    pub fn write(&mut self, task: TaskId, span: Span, conflicts: &mut Conflicts) {
        for run in self.runs(span) {
            conflicts.writers.extend(run.writer.replace(task));
            conflicts.readers.extend(run.readers.drain(..).filter(|reader| *reader != task));
        }
    }

    fn runs(&mut self, span: Span) -> impl Iterator<Item = &mut Accesses> {
        let runs = &mut self.0[span.slot as usize];
        for boundary in [span.offset, span.end()] {
            let covering = runs.range(..=boundary).next_back().map(|(_, run)| run.clone());
            runs.insert(boundary, covering.unwrap_or_default());
        }
        runs.range_mut(span.offset..span.end()).map(|(_, run)| run)
    }
}
