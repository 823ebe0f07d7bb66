//! Packs and unpacks host memory that has a [`Layout`].

use std::ptr::with_exposed_provenance_mut as pointer;

use allhands_core::cuda::Rows;
use allhands_core::{Packing, Region};
use allhands_kernels::{RowCopy, Sink, Store};

use super::Layout;

/// A buffer with gaps.
pub struct HostData(Layout);

impl HostData {
    /// # Safety
    /// The layout is of host memory, which is valid and used by nothing else whenever this packs or unpacks.
    pub unsafe fn new(layout: Layout) -> Self {
        Self(layout)
    }

    #[inline]
    fn copy(&self, offset: usize, packed: Region, is_packing: bool, store: Store) {
        assert!(offset + packed.len() <= self.0.size());
        let mut next = packed.start();
        self.0.visit(0, offset..offset + packed.len(), &mut |Rows { address, len, count, stride }| {
            let sides = [(pointer::<u8>(address), stride), (next, len as isize)];
            let [(from, from_stride), (at, to_stride)] = if is_packing { sides } else { [sides[1], sides[0]] };
            // SAFETY: the rows are the layout's, and together as long as the region, which is other memory.
            unsafe { RowCopy { from, from_stride, to: Sink { at, store }, to_stride, len, count }.run() };
            next = next.wrapping_add(len * count);
        });
    }
}

impl Packing for HostData {
    fn pack(&self, offset: usize, to: Region, store: Store) {
        self.copy(offset, to, true, store);
    }

    fn unpack(&self, offset: usize, from: Region, store: Store) {
        self.copy(offset, from, false, store);
    }

    fn run_at(&self, offset: usize) -> Region {
        let run = self.0.run_at(offset);
        // SAFETY: the promise to `new`.
        unsafe { Region::new(pointer(run.start as usize), run.len()) }
    }
}
