//! A reduction that the MPI carries out for us, since it knows in which language the user's function is written.

use std::cell::Cell;

use allhands_core::{CustomType, Packing, Region};
use allhands_kernels::Store;

use crate::datatype::{Datatype, HostData, Layout};
use crate::mpi::{Handle, pmpi};

/// The function gets about this much memory at a time, so that it stays in the cache.
const PIECE_BYTES: usize = 16 << 10;
const ALIGNMENT: usize = 64;

thread_local! {
    static OPERANDS: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The engine moves packed elements, but the function expects them aligned and with their gaps.
pub struct UserOp {
    op: Handle,
    datatype: Handle,
    layout: Layout,
    extent: isize,
    commutes: bool,
}

impl UserOp {
    /// # Safety
    /// Both handles stay live for as long as this reduces.
    pub unsafe fn new(op: Handle, handle: Handle, datatype: &Datatype, commutes: bool) -> Self {
        Self { op, datatype: handle, layout: datatype.layout.clone(), extent: datatype.extent, commutes }
    }

    fn reduce_piece(&self, room: &mut Vec<u8>, [left, right, result]: [Region; 3]) -> bool {
        let count = left.len() / self.size();
        let layout = self.layout.repeated(count, self.extent);
        // A function may assign whole structures, with their padding.
        let padding = self.extent.unsigned_abs().min(PIECE_BYTES);
        let each = layout.bounds().len() + 2 * padding + ALIGNMENT;
        if room.try_reserve(2 * each).is_err() {
            return false;
        }
        let origins = [0, each].map(|offset| {
            let lowest = room.as_mut_ptr().expose_provenance() + offset + padding + ALIGNMENT;
            lowest.wrapping_add_signed(-layout.bounds().start) & !(ALIGNMENT - 1)
        });
        // SAFETY: at these origins the layout lies within the room, in its two halves.
        let [input, in_and_out] =
            origins.map(|origin| unsafe { HostData::new(layout.clone().shifted(origin as isize)) });
        input.unpack(0, left, Store::Cached);
        in_and_out.unpack(0, right, Store::Cached);
        // SAFETY: both operands have so many elements, and the handles are live.
        let outcome = unsafe { pmpi!(Reduce_local(origins[0], origins[1], count, self.datatype, self.op)) };
        in_and_out.pack(0, result, Store::Cached);
        outcome.is_ok()
    }
}

impl CustomType for UserOp {
    fn size(&self) -> usize {
        self.layout.size()
    }

    fn reduces(&self) -> bool {
        true
    }

    fn commutes(&self) -> bool {
        self.commutes
    }

    fn is_thread_safe(&self) -> bool {
        false
    }

    fn reduce(&self, left: Region, right: Region, result: Region) -> bool {
        let piece = (PIECE_BYTES / self.size().max(self.extent.unsigned_abs())).max(1) * self.size();
        let mut room = OPERANDS.try_with(Cell::take).unwrap_or_default();
        let has_worked = (0..left.len()).step_by(piece).all(|offset| {
            self.reduce_piece(
                &mut room,
                [left, right, result].map(|whole| whole.part(offset, piece.min(left.len() - offset))),
            )
        });
        let _ = OPERANDS.try_with(|kept| kept.set(room));
        has_worked
    }
}
