//! The sender's pool of chunks. It grows instead of waiting, so that no team can hold up another.

use std::fs::File;
use std::sync::Arc;

use allhands_schedule::{Fault, Region};

use super::arena::{Arena, CHUNK_BYTES};
use crate::os;

pub(super) type ChunkId = u16;

#[derive(Clone, Copy, Default)]
struct Chunk {
    /// The slots that point at it, plus one while it is staged.
    users: u32,
    committed: usize,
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
        let (start, capacity) = (arena.layout.chunks, (arena.layout.heap - arena.layout.chunks) / CHUNK_BYTES);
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
    pub fn leave(&mut self, id: ChunkId) {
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

    /// If `data` is in the arena: its offset there, and its chunk unless it is in a shared buffer.
    #[inline]
    pub fn find(&self, data: Region) -> Option<(usize, Option<ChunkId>)> {
        let distance =
            Some(data.address().wrapping_sub(self.memory.address())).filter(|bytes| *bytes < self.memory.len())?;
        let chunk = Some(distance / CHUNK_BYTES).filter(|chunk| *chunk < self.capacity);
        Some((self.start + distance, chunk.map(|chunk| chunk as ChunkId)))
    }

    #[cold]
    fn grow(&mut self) -> Result<ChunkId, Fault> {
        let id = ChunkId::try_from(self.chunks.len()).ok().filter(|id| usize::from(*id) < self.capacity);
        id.inspect(|_| self.chunks.push(Chunk::default())).ok_or(Fault::OutOfMemory)
    }

    #[cold]
    fn commit(&mut self, id: ChunkId, len: usize) -> Result<(), Fault> {
        let (_, file) = self.backing.as_ref().ok_or(Fault::OutOfMemory)?;
        os::commit(file, self.offset(id), len).map_err(|_| Fault::OutOfMemory)?;
        self.chunks[id as usize].committed = len;
        Ok(())
    }
}
