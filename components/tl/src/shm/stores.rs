//! Chooses how chunks are written.

use allhands_kernels::Store;

#[derive(Default)]
pub(super) struct StoreChooser;

impl StoreChooser {
    pub fn choose(&mut self, _len: usize) -> Store {
        Store::Cached
    }
}
