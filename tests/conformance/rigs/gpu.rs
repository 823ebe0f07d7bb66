//! Buffers on the fake GPU, where any touch by the host is a crash.

use std::rc::Rc;

use allhands_cuda::{Context, DeviceMemory};
use allhands_matching::Endpoint;
use allhands_schedule::{Rank, Region};
use allhands_tl::{Links, Router};

use super::direct::DirectLink;
use super::staged::Staged;
use super::{Pattern, Platform, host};
use crate::job::Job;

const ARENA_BYTES: usize = 64 << 20;

/// One allocation, of which all buffers are parts.
pub struct Arena(DeviceMemory);

impl Arena {
    pub fn contains(&self, region: Region) -> bool {
        !region.is_empty() && self.offset_of(region) < ARENA_BYTES
    }

    pub fn read(&self, region: Region) -> Vec<u8> {
        let mut bytes = vec![0; region.len()];
        self.0.read(self.offset_of(region), &mut bytes).unwrap();
        bytes
    }

    pub fn write(&self, region: Region, bytes: &[u8]) {
        self.0.write(self.offset_of(region), bytes).unwrap();
    }

    fn offset_of(&self, region: Region) -> usize {
        region.address().wrapping_sub(self.0.start().addr())
    }
}

struct Gpu {
    arena: Rc<Arena>,
    used: usize,
}

pub fn start(links: Vec<Links>, is_direct: bool) -> Job {
    let context = Context::primary(0).unwrap();
    let arena = Rc::new(Arena(DeviceMemory::new(&context, ARENA_BYTES).unwrap()));
    let ranks = links.len();
    let nodes = links.into_iter().map(|links| {
        if is_direct {
            let endpoint = Endpoint::new(DirectLink::new(links, arena.clone()), ranks);
            Box::new(Staged::new(endpoint, &context, arena.clone())) as _
        } else {
            Box::new(Staged::new(Router::new(links, ranks), &context, arena.clone())) as _
        }
    });
    Job::new(nodes.collect(), Box::new(Gpu { arena, used: 0 }))
}

impl Platform for Gpu {
    fn allocate(&mut self, _: Rank, len: usize) -> Region {
        // SAFETY: the job frees its buffers only when no operation is pending.
        let buffer = unsafe { Region::new(self.arena.0.start(), ARENA_BYTES) }.part(self.used, len);
        self.used += len;
        buffer
    }

    fn free_all(&mut self) {
        self.used = 0;
    }

    fn fill(&mut self, region: Region, pattern: Pattern) {
        let bytes = host::bytes_of(pattern, region.len());
        if self.arena.contains(region) { self.arena.write(region, bytes) } else { host::write(region, bytes) }
    }

    fn holds(&self, region: Region, pattern: Pattern) -> bool {
        let bytes = if self.arena.contains(region) { self.arena.read(region) } else { host::read(region) };
        bytes == host::bytes_of(pattern, region.len())
    }
}
