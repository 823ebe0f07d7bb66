//! Reads a collective's arguments. The callers ask only for those that the standard gives a meaning on this rank.

use std::ffi::c_int;

use allhands_core::{Collective, Sharing, Slot};

use super::signature::{Blocks, Side, Signature};
use crate::call::Call;
use crate::mpi::{Handle, Handles, Ints, Mpi};

/// One of a collective's functions.
pub struct Form {
    pub signature: Signature,
    pub mode: Mode,
    pub has_large_counts: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Blocking,
    NonBlocking,
    Persistent,
}

impl Form {
    pub const fn new(signature: Signature, mode: Mode, has_large_counts: bool) -> Self {
        Self { signature, mode, has_large_counts }
    }

    /// `MPI_Neighbor_alltoallw` has them in every form.
    pub fn always_has_large_displacements(&self) -> bool {
        self.signature.collective == Collective::NeighborAlltoallv && self.signature.send.blocks == Blocks::Typed
    }
}

#[derive(Clone, Copy)]
pub struct Arguments {
    pub mpi: &'static Mpi,
    pub call: Call,
    pub form: &'static Form,
}

impl Arguments {
    #[inline(always)]
    pub fn collective(self) -> Collective {
        self.form.signature.collective
    }

    #[inline(always)]
    pub fn side(self, slot: Slot) -> Side {
        if slot == Slot::Src { self.form.signature.send } else { self.form.signature.receive }
    }

    #[inline(always)]
    pub fn communicator(self) -> Handle {
        self.mpi.handle(self.call.word(self.form.signature.communicator))
    }

    #[inline(always)]
    pub fn op(self) -> Handle {
        self.mpi.handle(self.call.word(self.form.signature.op))
    }

    #[inline(always)]
    pub fn root(self) -> Option<c_int> {
        self.collective().is_rooted().then(|| self.call.int(self.form.signature.root))
    }

    /// Where the new request goes, unless that is NULL.
    pub fn request(self) -> Option<Handles> {
        let address =
            self.call.word(self.form.signature.communicator + if self.form.mode == Mode::Persistent { 2 } else { 1 });
        // SAFETY: it points at one handle.
        (address != 0).then(|| unsafe { Handles::new(self.mpi, address) })
    }

    #[inline(always)]
    pub fn buffer(self, side: Side) -> usize {
        self.call.word(side.buffer)
    }

    #[inline(always)]
    pub fn asks_for_in_place(self) -> bool {
        let unused = match self.collective().buffer_rules().sharing {
            Sharing::OnRequest(Slot::Src) => Slot::Dst,
            Sharing::OnRequest(_) => Slot::Src,
            Sharing::Always | Sharing::Never => return false,
        };
        self.buffer(self.side(unused)) == self.mpi.in_place
    }

    /// Whether one of the side's arrays is NULL.
    #[inline(always)]
    pub fn lacks_array(self, side: Side) -> bool {
        let is_null = |parameter: usize| self.call.word(parameter) == 0;
        side.blocks.has_counts() && is_null(side.count)
            || side.blocks.has_displacements() && is_null(side.count + 1)
            || side.blocks == Blocks::Typed && is_null(side.datatype)
    }

    #[inline(always)]
    pub fn count(self, side: Side, block: usize) -> i64 {
        match (side.blocks.has_counts(), self.form.has_large_counts) {
            // SAFETY: the array has an entry for each block.
            (true, is_wide) => unsafe { Ints::new(self.call.word(side.count), is_wide) }.get(block),
            (false, true) => self.call.word(side.count) as i64,
            (false, false) => self.call.int(side.count).into(),
        }
    }

    #[inline(always)]
    pub fn displacement(self, side: Side, block: usize) -> i64 {
        let is_wide = self.form.has_large_counts || self.form.always_has_large_displacements();
        // SAFETY: the array has an entry for each block.
        unsafe { Ints::new(self.call.word(side.count + 1), is_wide) }.get(block)
    }

    #[inline(always)]
    pub fn datatype(self, side: Side, block: usize) -> Handle {
        match side.blocks {
            // SAFETY: the array has an entry for each block.
            Blocks::Typed => unsafe { Handles::new(self.mpi, self.call.word(side.datatype)) }.get(block),
            _ => self.mpi.handle(self.call.word(side.datatype)),
        }
    }
}
