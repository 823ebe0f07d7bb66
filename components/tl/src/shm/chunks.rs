//! The sender's pool of chunks. It grows instead of waiting, so that no team can hold up another.

use std::fs::File;
use std::sync::Arc;

use allhands_schedule::{Fault, Region};

use super::arena::{Arena, CHUNK_BYTES};
use crate::os;

pub(super) type ChunkId = u16;

#[derive(Clone, Copy, Default)]
struct Chunk {
    /// The slots that point at it, plus one while it is a send buffer.
    users: u32,
    committed: usize,
}

/// Where some bytes lie in the arena.
pub(super) struct Location {
    pub offset: usize,
    /// `None` if they are in a user's shared buffer.
    pub chunk: Option<ChunkId>,
}

/// The default has no memory.
#[derive(Default)]
pub(super) struct Chunks {
    backing: Option<(Arc<Arena>, Arc<File>)>,
    /// The arena from the first chunk on, and where in it that is.
    memory: Region,
    start: usize,
    capacity: usize,
    chunks: Vec<Chunk>,
    /// The latest freed comes first, as it is the likeliest to be in cache.
    free: Vec<ChunkId>,
}

impl Chunks {
    pub fn new(arena: Arc<Arena>, file: Arc<File>) -> Self {
        let start = arena.layout.chunks;
        let capacity = (arena.layout.heap - start) / CHUNK_BYTES;
        let memory = arena.region(start, arena.size() - start).expect("the chunks lie in their arena");
        Self { backing: Some((arena, file)), memory, start, capacity, ..Self::default() }
    }

    /// The chunks that exist, if none of them is free.
    #[inline]
    pub fn all_in_use(&self) -> Option<usize> {
        self.free.is_empty().then_some(self.chunks.len())
    }

    /// A chunk with one user and room for `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<ChunkId, Fault> {
        let id = self.free.pop().map_or_else(|| self.grow(), Ok)?;
        if self.chunks[id as usize].committed < len {
            self.commit(id, len).inspect_err(|_| self.free.push(id))?;
        }
        Ok(self.share(id))
    }

    #[inline]
    pub fn share(&mut self, id: ChunkId) -> ChunkId {
        self.chunks[id as usize].users += 1;
        id
    }

    #[inline]
    pub fn release(&mut self, id: ChunkId) {
        let users = &mut self.chunks[id as usize].users;
        *users -= 1;
        if *users == 0 {
            self.free.push(id);
        }
    }

    /// Where a chunk is in the arena.
    #[inline]
    pub fn offset(&self, id: ChunkId) -> usize {
        self.start + id as usize * CHUNK_BYTES
    }

    #[inline]
    pub fn region(&self, id: ChunkId, len: usize) -> Region {
        self.memory.part(id as usize * CHUNK_BYTES, len)
    }

    /// `None` unless `data` is in the arena.
    #[inline]
    pub fn find(&self, data: Region) -> Option<Location> {
        let distance = data.address().wrapping_sub(self.memory.address());
        if distance >= self.memory.len() {
            return None;
        }
        let index = distance / CHUNK_BYTES;
        Some(Location { offset: self.start + distance, chunk: (index < self.capacity).then_some(index as ChunkId) })
    }

    #[cold]
    fn grow(&mut self) -> Result<ChunkId, Fault> {
        if self.chunks.len() == self.capacity {
            return Err(Fault::OutOfMemory);
        }
        let id = ChunkId::try_from(self.chunks.len()).map_err(|_| Fault::OutOfMemory)?;
        self.chunks.push(Chunk::default());
        Ok(id)
    }

    #[cold]
    fn commit(&mut self, id: ChunkId, len: usize) -> Result<(), Fault> {
        let (_, file) = self.backing.as_ref().ok_or(Fault::OutOfMemory)?;
        os::commit(file, self.offset(id), len).map_err(|_| Fault::OutOfMemory)?;
        self.chunks[id as usize].committed = len;
        Ok(())
    }
}
