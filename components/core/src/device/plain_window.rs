//! A rank's window for plain posts, which stands in for buffers that its peers cannot or must not map.
//!
//! The rank copies a slice of each block into a slot of the window, a fused launch works on the slots, and the rank
//! copies the results out. All calls share the window, so they take turns in the [launch order](super::launch_order).

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use allhands_cuda::{Context, DeviceMemory};
use foldhash::HashMap;

use super::blocks::Blocks;
use super::message::Export;
use super::rail::GRAIN;

/// Enough for slots of 4 KiB in the largest alltoall.
const SMALLEST_WINDOW: usize = 512 << 10;

/// One for each CUDA context, by its id.
#[derive(Default)]
pub(super) struct PlainWindows(HashMap<u64, (DeviceMemory, Export)>);

impl PlainWindows {
    pub fn get(&self, context: &Context) -> Option<Export> {
        self.0.get(&context.id()).map(|(_, export)| export.clone())
    }

    /// `None` if the card has no room for it.
    pub fn get_or_make(&mut self, context: &Arc<Context>, len: usize) -> Option<Export> {
        if let Entry::Vacant(none) = self.0.entry(context.id()) {
            let (memory, allocation, handle) = DeviceMemory::exported(context, len.max(SMALLEST_WINDOW)).ok()?;
            none.insert((memory, Export::new(&allocation, handle)));
        }
        self.get(context)
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(|(_, export)| export.addresses.len()).sum()
    }

    /// Frees them, and says whether there were any.
    pub fn trim(&mut self) -> bool {
        !std::mem::take(&mut self.0).is_empty()
    }
}

/// The longest slice of which a window holds this many.
pub(super) fn slice_len(window: &Range<usize>, slots: usize) -> usize {
    window.len() / slots.max(1) / GRAIN * GRAIN
}

/// The slots for a slice of each block, if they fit. An output that is also an input shares its slot, so that a call in
/// place stays so.
pub(super) fn slots(window: &Range<usize>, slice_len: usize, slices: &Blocks) -> Option<Blocks> {
    let mut slots = slices.clone();
    for slot in slots.iter_mut() {
        let number = slices.iter().position(|slice| slice == slot)?;
        let start = window.start.checked_add(number.checked_mul(slice_len)?)?;
        *slot = start..start.checked_add(slot.len()).filter(|end| *end <= window.end)?;
    }
    Some(slots)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_slices_share_a_slot_and_none_leaves_the_window() {
        let slices = Blocks { inputs: vec![10..20, 20..25], outputs: vec![20..25, 40..50] };
        let expected = Blocks { inputs: vec![1000..1010, 1010..1015], outputs: vec![1010..1015, 1030..1040] };
        assert_eq!(slots(&(1000..1040), 10, &slices), Some(expected));
        assert_eq!(slots(&(1000..1039), 10, &slices), None);
    }
}
