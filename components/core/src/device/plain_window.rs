//! A rank's windows for plain posts, which stand in for buffers that its peers cannot or must not map.
//!
//! The rank copies a slice of each block into a slot of the window, a fused launch works on the slots, and the rank
//! copies the results out. Each running call has a window of its own, so that none can hold up another.

use std::ops::Range;
use std::sync::Arc;

use allhands_cuda::{Context, DeviceMemory};
use allhands_settings::Settings;

use super::blocks::Blocks;
use super::offer::{Access, Export};
use super::plain_routes::is_lasting;
use super::rail::GRAIN;

/// Enough for slots of 4 KiB in the largest alltoall.
const SMALLEST_WINDOW: usize = 512 << 10;
/// Once the windows take as much as this many of the largest, further calls get the smallest.
const LARGEST_WINDOWS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Idle,
    /// By the call with this name.
    Taken(u64),
    /// Its call has failed, and a peer that has not answered may yet write to it.
    Retired,
}

struct Window {
    context: u64,
    export: Export,
    in_use: Use,
    _memory: DeviceMemory,
}

/// They are kept, since a free waits for all streams, and a peer maps each only once.
pub(super) struct PlainWindows {
    windows: Vec<Window>,
    largest: usize,
    /// Set once the driver has refused to export one.
    is_refused: bool,
}

impl PlainWindows {
    /// `setting` is `ALLHANDS_CUDA_WINDOW`, whose zero concerns only the calls on streams.
    pub fn new(setting: usize) -> Self {
        let largest = if setting == 0 { Settings::default().cuda_window } else { setting.max(SMALLEST_WINDOW) };
        Self { windows: Vec::new(), largest, is_refused: false }
    }

    /// A window for a call's blocks, in place of any that it has.
    pub fn take(&mut self, context: &Arc<Context>, call: u64, blocks: &Blocks, may_allocate: bool) -> Access {
        self.give_back(call);
        // Powers of two let later calls use a window again.
        let whole = blocks.longest().next_multiple_of(GRAIN).saturating_mul(blocks.count());
        let mut len = whole.checked_next_power_of_two().unwrap_or(usize::MAX).clamp(SMALLEST_WINDOW, self.largest);
        let is_affordable = self.bytes().saturating_add(len) <= self.largest.saturating_mul(LARGEST_WINDOWS);
        if !is_affordable && self.idle(context, len).is_none() {
            len = SMALLEST_WINDOW;
        }
        if may_allocate && !self.is_refused && self.idle(context, len).is_none() {
            self.make(context, len);
        }
        let Some(window) = self.idle(context, len) else {
            return if self.is_refused { Access::Never } else { Access::None };
        };
        window.in_use = Use::Taken(call);
        Access::Window(window.export.clone())
    }

    pub fn give_back(&mut self, call: u64) {
        self.end_use(call, Use::Idle);
    }

    pub fn retire(&mut self, call: u64) {
        self.end_use(call, Use::Retired);
    }

    pub fn bytes(&self) -> usize {
        self.windows.iter().map(|window| window.export.addresses.len()).sum()
    }

    /// Frees them, and says whether there were any. No call may be running.
    pub fn trim(&mut self) -> bool {
        !std::mem::take(&mut self.windows).is_empty()
    }

    /// The smallest of at least `len` bytes.
    fn idle(&mut self, context: &Context, len: usize) -> Option<&mut Window> {
        let suits = |window: &&mut Window| {
            window.in_use == Use::Idle && window.context == context.id() && window.export.addresses.len() >= len
        };
        self.windows.iter_mut().filter(suits).min_by_key(|window| window.export.addresses.len())
    }

    fn make(&mut self, context: &Arc<Context>, len: usize) {
        match DeviceMemory::exported(context, len) {
            Ok((memory, allocation, handle)) => {
                let export = Export::new(&allocation, handle);
                self.windows.push(Window { context: context.id(), export, in_use: Use::Idle, _memory: memory });
            }
            Err(error) => self.is_refused = is_lasting(&error),
        }
    }

    fn end_use(&mut self, call: u64, next: Use) {
        if let Some(window) = self.windows.iter_mut().find(|window| window.in_use == Use::Taken(call)) {
            window.in_use = next;
        }
    }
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
