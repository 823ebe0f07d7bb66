//! The transport within a node: a ring of slots for each pair of ranks, and chunks that any number of them can read.
//!
//! Teams own nothing here. Their messages differ only in their tags, so a team costs no shared memory, and messages
//! may arrive before it exists.

mod arena;
mod chunks;
mod heap;
mod inbox;
mod outbox;
mod ring;

use std::fs::File;
use std::sync::Arc;

use allhands_kernels::Store;
use allhands_schedule::{Fault, Header, Message, Rank, Region, Sent, Tag, Transport};
pub use arena::{Arena, CHUNK_BYTES};
pub use heap::{Heap, SharedMemory};
use inbox::Inbox;
use outbox::Outbox;

const ELSEWHERE: u16 = u16::MAX;

/// The arenas of a node's ranks, by their index on it.
struct Node {
    me: usize,
    own: Arc<Arena>,
    arenas: Vec<Arc<Arena>>,
}

struct Endpoint {
    node: Node,
    inbox: Inbox,
    outbox: Outbox,
}

/// The shared-memory transport. The default reaches nobody.
#[derive(Default)]
pub struct Shm {
    /// Each context rank's index on this node.
    indices: Vec<u16>,
    endpoint: Option<Endpoint>,
}

impl Shm {
    /// Joins the `arenas` of a node, of which the `me`-th is this rank's and lives in `file`. Of the ranks that the
    /// arenas were laid out for, those without a rank here are reached some other way.
    pub fn new(arenas: Vec<(Option<Rank>, Arc<Arena>)>, me: usize, file: Arc<File>, unexpected_limit: usize) -> Self {
        let mut indices = Vec::new();
        for (index, rank) in arenas.iter().enumerate().filter_map(|(index, (rank, _))| Some((index, (*rank)? as usize)))
        {
            indices.resize(indices.len().max(rank + 1), ELSEWHERE);
            indices[rank] = index as u16;
        }
        let arenas: Vec<_> = arenas.into_iter().map(|(_, arena)| arena).collect();
        let (inbox, outbox) =
            (Inbox::new(arenas.len(), unexpected_limit), Outbox::new(&arenas[me], file, arenas.len()));
        Self { indices, endpoint: Some(Endpoint { node: Node { me, own: arenas[me].clone(), arenas }, inbox, outbox }) }
    }

    /// Whether `rank` is on this node.
    #[inline]
    pub fn reaches(&self, rank: Rank) -> bool {
        self.indices.get(rank as usize).is_some_and(|index| *index != ELSEWHERE)
    }

    #[inline]
    pub(crate) fn stage(&mut self, len: usize) -> Result<Option<(Region, Store)>, Fault> {
        self.endpoint.as_mut().map_or(Ok(None), |Endpoint { node, outbox, .. }| outbox.stage(node, len))
    }

    /// Says whether `staged` came from here.
    #[inline]
    pub(crate) fn unstage(&mut self, staged: Region) -> bool {
        self.endpoint.as_mut().is_some_and(|Endpoint { node, outbox, .. }| outbox.unstage(node, staged))
    }

    #[inline]
    fn toward(&mut self, rank: Rank) -> (&mut Endpoint, usize) {
        (self.endpoint.as_mut().expect("the router asks first"), self.indices[rank as usize].into())
    }
}

impl Transport for Shm {
    #[inline]
    fn send(&mut self, to: Rank, header: &Header, data: Region, may_lend: bool) -> Result<Sent, Fault> {
        let (Endpoint { node, outbox, .. }, peer) = self.toward(to);
        outbox.send(node, peer, header, data, may_lend)
    }

    #[inline]
    fn receive(&mut self, from: Rank, tag: Tag) -> Result<Option<Message>, Fault> {
        let (Endpoint { node, inbox, .. }, peer) = self.toward(from);
        inbox.receive(node, peer, from, tag)
    }

    #[inline]
    fn release(&mut self, from: Rank) {
        let (Endpoint { node, inbox, .. }, peer) = self.toward(from);
        inbox.release(node, peer, from);
    }

    fn is_returned(&mut self, to: Rank, tag: Tag) -> Result<bool, Fault> {
        let (Endpoint { node, outbox, .. }, peer) = self.toward(to);
        Ok(outbox.is_returned(node, peer, tag))
    }

    fn cancel(&mut self, call: u64) {
        self.endpoint.iter_mut().for_each(|endpoint| endpoint.inbox.parked.forget(call));
    }
}
