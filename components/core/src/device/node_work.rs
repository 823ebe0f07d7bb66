//! Who does what with the offers of one node. The coordinator decides that, and sends it to those ranks.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::offer::{Access, Offer};
use super::plain_window::slot_len;

/// Its members are numbered by their places among the offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct NodeWork {
    pub offers: Arc<[Offer]>,
    /// One for each GPU, since processes that share one take turns on it.
    pub launchers: Vec<usize>,
    /// Set if some member uses its window, on any node: the bytes of each block that are done at a time.
    pub slice_len: Option<usize>,
}

impl NodeWork {
    /// Without slices. A rank that has offered its window is the better launcher, since it may then not need that.
    pub fn new(offers: Arc<[Offer]>) -> Self {
        let mut launchers: Vec<usize> = Vec::new();
        let has_window = |member: usize| matches!(offers[member].access, Access::Window(_));
        for member in 0..offers.len() {
            match launchers.iter_mut().find(|launcher| offers[**launcher].gpu == offers[member].gpu) {
                Some(launcher) if has_window(member) && !has_window(*launcher) => *launcher = member,
                Some(_) => {}
                None => launchers.push(member),
            }
        }
        Self { offers, launchers, slice_len: None }
    }

    /// A member's window, if some launcher needs it.
    pub fn window_of(&self, member: usize) -> Option<Range<usize>> {
        let offer = &self.offers[member];
        let Access::Window(window) = &offer.access else { return None };
        let is_needed = self.launchers.iter().any(|launcher| !offer.has_addresses_of(&self.offers[*launcher]));
        is_needed.then(|| window.addresses.clone())
    }

    /// The longest slice that fits in all windows, if any is needed. `slots` gives the blocks that a launch takes of a rank.
    pub fn longest_slice(&self, slots: impl Fn(&Offer) -> usize) -> Option<usize> {
        let longest_for = |(member, offer): (usize, &Offer)| {
            let slot_len = slot_len(&self.window_of(member)?, slots(offer));
            // A window that holds whole blocks sets no limit.
            Some(if offer.blocks.longest() > slot_len { slot_len } else { usize::MAX })
        };
        self.offers.iter().enumerate().filter_map(longest_for).min()
    }

    pub fn is_valid(&self) -> bool {
        let is_member = |launcher: &usize| *launcher < self.offers.len();
        self.slice_len != Some(0) && self.launchers.iter().all(is_member) && self.offers.iter().all(Offer::is_valid)
    }
}
