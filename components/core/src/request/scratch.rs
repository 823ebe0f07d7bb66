//! The memory that calls without a request work in, one at a time.

use allhands_schedule::{Buffers, Region};

use crate::operation::Operation;
use crate::plan::Prepared;

/// A context keeps it for good.
const MAX_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Scratch {
    pub bytes: Vec<u8>,
    /// A barrier's input and output.
    tokens: [u8; 2],
}

impl Scratch {
    /// `None` if the call needs too much, or its own buffers are too short.
    ///
    /// # Safety
    /// The result is used only until `self` is moved or used again.
    #[inline(always)]
    pub unsafe fn buffers(&mut self, prepared: &Prepared, operation: &Operation) -> Option<Buffers> {
        let needed = prepared.plan.scratch_bytes();
        if self.bytes.len() < needed {
            self.grow(needed)?;
        }
        // SAFETY: both have these lengths, and the caller's promise does the rest.
        let (scratch, tokens) =
            unsafe { (Region::new(self.bytes.as_mut_ptr(), needed), Region::new(self.tokens.as_mut_ptr(), 2)) };
        let (src, dst) = match operation.collective.is_dataless() {
            true => (tokens.part(0, 1), tokens.part(1, 1)),
            false => (operation.src, operation.dst),
        };
        (src.len() >= prepared.extents[0] && dst.len() >= prepared.extents[1]).then(|| Buffers::new(src, dst, scratch))
    }

    #[cold]
    fn grow(&mut self, bytes: usize) -> Option<()> {
        (bytes <= MAX_BYTES && self.bytes.try_reserve(bytes).is_ok()).then(|| self.bytes.resize(bytes, 0))
    }
}
