//! What a rank tells the coordinator about its buffers.

use std::ops::Range;

use allhands_cuda::{Allocation, Handle};
use serde::{Deserialize, Serialize};

use super::blocks::Blocks;
use super::plain_routes::PlainRoute;

/// A rank's buffers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Offer {
    /// The call's route, unless the buffers do not suit it.
    pub route: Option<PlainRoute>,
    /// Whether it has posted on a stream, and is waiting to set up the route for those.
    pub wants_route: bool,
    pub process: u64,
    /// As that route tells GPUs apart.
    pub gpu: u64,
    /// See [`allhands_cuda::Exports::epoch`].
    pub epoch: u64,
    pub blocks: Blocks,
    pub access: Access,
}

/// How another process or GPU gets at a rank's blocks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Access {
    /// It cannot in this call.
    #[default]
    None,
    /// It cannot, since the driver exports nothing.
    Never,
    /// It maps the allocations that hold them.
    Direct(Vec<Export>),
    /// It maps the rank's [window](super::plain_window).
    Window(Export),
}

/// An allocation that another process can map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Export {
    pub id: u64,
    pub addresses: Range<usize>,
    #[serde(with = "serde_bytes")]
    pub handle: Handle,
}

impl Export {
    pub fn new(allocation: &Allocation, handle: Handle) -> Self {
        Self { id: allocation.id, addresses: allocation.base..allocation.base + allocation.len, handle }
    }
}

impl Offer {
    pub fn exports(&self) -> &[Export] {
        match &self.access {
            Access::None | Access::Never => &[],
            Access::Direct(exports) => exports,
            Access::Window(window) => std::slice::from_ref(window),
        }
    }

    /// Whether the two ranks' kernels reach each other's blocks as they are.
    pub fn has_addresses_of(&self, other: &Self) -> bool {
        self.process == other.process && self.gpu == other.gpu
    }

    /// The export that holds a block.
    pub fn export_of(&self, block: &Range<usize>) -> Option<&Export> {
        self.exports().iter().find(|export| export.addresses.start <= block.start && block.end <= export.addresses.end)
    }

    pub fn is_valid(&self) -> bool {
        let exported = self.exports().iter().map(|export| &export.addresses);
        self.blocks.iter().chain(exported).all(|range| range.start <= range.end)
    }
}
