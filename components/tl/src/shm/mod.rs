//! The transport within a node: a ring of slots for each pair of ranks, and chunks that any number of them can read.
//!
//! At set-up each rank creates an [`Arena`] and maps those of its peers. The router then sends through the outbox,
//! which writes only this rank's arena, and receives through the inbox, which reads a message where its sender put it.
//! A payload stays unchanged until its receiver has freed the slot, unless the sender has revoked it.
//!
//! Teams own nothing here. Their messages differ only in their tags, so a team costs no shared memory, and messages may
//! arrive before it exists.

mod arena;
mod chunks;
mod heap;
mod inbox;
mod outbox;
mod ring;
mod stores;

use std::fs::File;
use std::sync::Arc;

use allhands_schedule::Rank;
pub use arena::{Arena, CHUNK_BYTES};
use chunks::Chunks;
pub use heap::{Heap, SharedMemory};
use inbox::Inbox;
use outbox::Outbox;

/// The shared-memory transport.
pub struct Shm {
    /// Each context rank's index on this node.
    indices: Vec<Option<u16>>,
    pub(crate) inbox: Inbox,
    pub(crate) outbox: Outbox,
}

/// Reaches nobody.
impl Default for Shm {
    fn default() -> Self {
        Self { indices: Vec::new(), inbox: Inbox::new(&[], 0, 0), outbox: Outbox::default() }
    }
}

impl Shm {
    /// Joins the `arenas` of a node, of which the `me`-th is this rank's and lives in `file`. Of the ranks that the
    /// arenas were laid out for, those without a rank here are reached some other way.
    pub fn new(arenas: Vec<(Option<Rank>, Arc<Arena>)>, me: usize, file: Arc<File>, unexpected_limit: usize) -> Self {
        let (ranks, arenas): (Vec<_>, Vec<_>) = arenas.into_iter().unzip();
        let mut indices = vec![None; ranks.iter().flatten().max().map_or(0, |last| *last as usize + 1)];
        for (index, rank) in (0..).zip(ranks) {
            if let Some(rank) = rank {
                indices[rank as usize] = Some(index);
            }
        }
        let outbox = Outbox::new(&arenas, me, Chunks::new(arenas[me].clone(), file));
        Self { indices, inbox: Inbox::new(&arenas, me, unexpected_limit), outbox }
    }

    /// The index of `rank` on this node, if it is here.
    #[inline(always)]
    pub(crate) fn index(&self, rank: Rank) -> Option<usize> {
        self.indices.get(rank as usize).copied().flatten().map(usize::from)
    }
}
