//! A rank's buffers as ranges of addresses.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Each side has one block, or one for each member of the team.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Blocks {
    pub inputs: Vec<Range<usize>>,
    pub outputs: Vec<Range<usize>>,
}

impl Blocks {
    pub fn iter(&self) -> impl Iterator<Item = &Range<usize>> {
        self.inputs.iter().chain(&self.outputs)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Range<usize>> {
        self.inputs.iter_mut().chain(&mut self.outputs)
    }

    pub fn count(&self) -> usize {
        self.inputs.len() + self.outputs.len()
    }

    /// The bytes of the longest.
    pub fn longest(&self) -> usize {
        self.iter().map(Range::len).max().unwrap_or(0)
    }

    /// What each block has of the `len` bytes from `offset` on.
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        let mut slices = self.clone();
        for block in slices.iter_mut() {
            let start = block.start + offset.min(block.len());
            *block = start..start + len.min(block.end - start);
        }
        slices
    }
}
