//! A rank's windows for plain posts, which stand in for buffers that its peers cannot or must not map.
//!
//! The rank copies a slice of each block into a slot of the window, a fused launch works on the slots, and the rank
//! copies the results out. Each running call has a window of its own, so that none can hold up another.

use std::ops::Range;
use std::sync::Arc;

use allhands_cuda::{Context, DeviceMemory, Error};

use super::blocks::Blocks;
use super::message::Export;
use super::rail::GRAIN;

/// Enough for slots of 4 KiB in the largest alltoall.
const SMALLEST_WINDOW: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Idle,
    /// By the call with this name.
    Taken(u64),
    /// Its call has failed, and a peer's kernel may yet write to it.
    Retired,
}

struct Window {
    context: u64,
    export: Export,
    in_use: Use,
    _memory: DeviceMemory,
}

/// They are kept, since a free waits for all streams, and a peer maps each only once.
#[derive(Default)]
pub(super) struct PlainWindows(Vec<Window>);

impl PlainWindows {
    /// The smallest idle window of at least `len` bytes, which may be the one that the call has offered before.
    pub fn take(&mut self, context: &Context, call: u64, len: usize) -> Option<Export> {
        self.give_back(call);
        let suits = |window: &&mut Window| {
            window.in_use == Use::Idle && window.context == context.id() && window.export.addresses.len() >= len
        };
        let window = self.0.iter_mut().filter(suits).min_by_key(|window| window.export.addresses.len())?;
        window.in_use = Use::Taken(call);
        Some(window.export.clone())
    }

    pub fn make(&mut self, context: &Arc<Context>, call: u64, len: usize) -> Result<Export, Error> {
        let (memory, allocation, handle) = DeviceMemory::exported(context, len)?;
        let export = Export::new(&allocation, handle);
        self.0.push(Window {
            context: context.id(),
            export: export.clone(),
            in_use: Use::Taken(call),
            _memory: memory,
        });
        Ok(export)
    }

    pub fn give_back(&mut self, call: u64) {
        self.end_use(call, Use::Idle);
    }

    pub fn retire(&mut self, call: u64) {
        self.end_use(call, Use::Retired);
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|window| window.export.addresses.len()).sum()
    }

    /// Frees them, and says whether there were any. No call may be running.
    pub fn trim(&mut self) -> bool {
        !std::mem::take(&mut self.0).is_empty()
    }

    fn end_use(&mut self, call: u64, next: Use) {
        if let Some(window) = self.0.iter_mut().find(|window| window.in_use == Use::Taken(call)) {
            window.in_use = next;
        }
    }
}

/// The size of the window for these blocks. Powers of two let later calls use it again.
pub(super) fn len_for(blocks: &Blocks, limit: usize) -> usize {
    let whole = blocks.longest().next_multiple_of(GRAIN).saturating_mul(blocks.count());
    whole.checked_next_power_of_two().unwrap_or(limit).min(limit).max(SMALLEST_WINDOW)
}

/// The length of each slot, if a window has this many.
pub(super) fn slot_len(window: &Range<usize>, slots: usize) -> usize {
    window.len() / slots.max(1) / GRAIN * GRAIN
}

/// The slots for a slice of each block, if they fit. An output that is also an input shares its slot, so that a call in
/// place stays so.
pub(super) fn slots(window: &Range<usize>, slices: &Blocks) -> Option<Blocks> {
    let slot_len = slot_len(window, slices.count());
    let mut slots = slices.clone();
    for slot in slots.iter_mut() {
        let number = slices.iter().position(|slice| slice == slot).filter(|_| slot.len() <= slot_len)?;
        let start = window.start + number * slot_len;
        *slot = start..start + slot.len();
    }
    Some(slots)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_slices_share_a_slot_and_none_leaves_the_window() {
        let slices = Blocks { inputs: vec![10..20, 20..25], outputs: vec![20..25, 40..552] };
        let expected = Blocks { inputs: vec![0..10, 512..517], outputs: vec![512..517, 1536..2048] };
        assert_eq!(slots(&(0..2048), &slices), Some(expected));
        assert_eq!(slots(&(0..2047), &slices), None);
    }
}
