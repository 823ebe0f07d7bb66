//! The structs of `kernels/windows.cu`, and how a window's memory is divided.

use crate::MAX_MEMBERS;
use crate::kernel::Arithmetic;

/// A rank sends to each peer, receives from each, and works on its own block.
pub(super) const MAX_TASKS: usize = 2 * MAX_MEMBERS + 1;
pub(super) const MAX_THREADS: usize = 1024;
/// The flags and counters come before it.
pub(super) const DATA_OFFSET: usize = 64 << 10;
/// The driver exports whole pages, and would put the caller's small buffers into the rest of the last.
const PAGE_BYTES: usize = 2 << 20;
const MAX_BLOCKS: usize = 128;
/// A piece is a multiple of this, so that it splits no element and keeps the alignment.
const GRAIN: usize = 512;
/// One vector for each thread.
const SMALLEST_PIECE: usize = 16 * MAX_THREADS;

/// What all members must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub(super) members: usize,
    pub(super) blocks: usize,
    /// The bytes that one block can send to one peer at a time.
    pub(super) region: usize,
    /// Whether streams wait for the peers between kernels, as processes that take turns on a GPU must.
    pub waits_between_kernels: bool,
}

impl Geometry {
    /// For windows with about `bytes` of data each, and kernels of at most `blocks` blocks.
    pub fn new(members: usize, blocks: usize, bytes: usize, waits_between_kernels: bool) -> Self {
        assert!((1..=MAX_MEMBERS).contains(&members));
        let blocks = 1 << blocks.clamp(1, MAX_BLOCKS).ilog2();
        let region = (bytes / (2 * (members - 1).max(1) * blocks)).clamp(GRAIN, 1 << 30) / GRAIN * GRAIN;
        Self { members, blocks, region, waits_between_kernels }
    }

    /// The bytes that a rank can send to a peer before it must wait.
    pub fn slot_bytes(self) -> usize {
        self.blocks * self.region
    }

    /// The bytes in each window.
    pub fn window_bytes(self) -> usize {
        (DATA_OFFSET + 2 * (self.members - 1) * self.slot_bytes()).next_multiple_of(PAGE_BYTES)
    }

    /// What each block takes of a message. It depends only on the length, which both ends know.
    pub(super) fn piece(self, len: usize) -> usize {
        len.div_ceil(self.blocks).next_multiple_of(GRAIN).max(SMALLEST_PIECE).min(self.region)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Task {
    pub input: usize,
    pub output: usize,
    pub bytes: usize,
    pub piece: u32,
    pub sources: u16,
    pub targets: u16,
    pub stage: u32,
}

#[repr(C)]
pub(super) struct Launch {
    pub arithmetic: Arithmetic,
    pub windows: [usize; MAX_MEMBERS],
    pub status: usize,
    pub signals: usize,
    pub me: u32,
    pub members: u32,
    pub blocks: u32,
    pub region: u32,
    pub label: u32,
    pub is_captured: u32,
    pub is_last: u32,
    pub ticket: u32,
    pub first_step: u32,
    pub end_step: u32,
    pub stages: u32,
    pub task_count: u32,
    pub greeted: u32,
    pub waited_for: u32,
    pub to_wait_for: u32,
    pub checks_sent: [u32; MAX_MEMBERS],
    pub checks_expected: [u32; MAX_MEMBERS],
    pub tasks: [Task; MAX_TASKS],
}
