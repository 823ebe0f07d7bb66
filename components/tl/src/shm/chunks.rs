//! The sender's pool of chunks. It grows instead of waiting, so that no team can hold up another.

use std::fs::File;
use std::sync::Arc;

use allhands_schedule::Fault;

use super::arena::{CHUNK_BYTES, Layout};
use crate::os;

pub(super) type ChunkId = u16;

#[derive(Clone, Copy, Default)]
struct Chunk {
    /// The slots that point at it, plus one while it is staged.
    users: u32,
    committed: usize,
}

pub(super) struct Chunks {
    file: Arc<File>,
    layout: Layout,
    chunks: Vec<Chunk>,
    /// The latest freed comes first, as it is the likeliest to be in cache.
    free: Vec<ChunkId>,
}

impl Chunks {
    pub fn new(file: Arc<File>, layout: Layout) -> Self {
        Self { file, layout, chunks: Vec::new(), free: Vec::new() }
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
            os::commit(&self.file, self.offset(id), len)
                .map_err(|_| Fault::OutOfMemory)
                .inspect_err(|_| self.free.push(id))?;
            self.chunks[id as usize].committed = len;
        }
        self.share(id);
        Ok(id)
    }

    #[inline]
    pub fn share(&mut self, id: ChunkId) {
        self.chunks[id as usize].users += 1;
    }

    #[inline]
    pub fn leave(&mut self, id: ChunkId) {
        let users = &mut self.chunks[id as usize].users;
        *users -= 1;
        if *users == 0 {
            self.free.push(id);
        }
    }

    #[inline]
    pub fn offset(&self, id: ChunkId) -> usize {
        self.layout.chunks + id as usize * CHUNK_BYTES
    }

    /// The chunk that holds an offset of the arena, if one does.
    #[inline]
    pub fn at(&self, offset: usize) -> Option<ChunkId> {
        (self.layout.chunks..self.layout.heap)
            .contains(&offset)
            .then(|| ((offset - self.layout.chunks) / CHUNK_BYTES) as ChunkId)
    }

    #[cold]
    fn grow(&mut self) -> Result<ChunkId, Fault> {
        let id = ChunkId::try_from(self.chunks.len()).ok().filter(|id| self.offset(*id) < self.layout.heap);
        id.inspect(|_| self.chunks.push(Chunk::default())).ok_or(Fault::OutOfMemory)
    }
}
