//! Where one post's buffers lie. It is found anew each time, since an address may by then be another allocation's.

use std::ops::Range;

use allhands_cuda::{Allocation, Error, View};

use super::blocks::Blocks;
use super::state::DeviceState;

pub(super) struct BufferPlacement {
    /// The worker in the buffers' own context.
    pub caller_worker: usize,
    /// The worker that does the work: the private context's, while calls on streams are running.
    pub worker: usize,
    /// Set until `worker` is that one.
    pub needs_private_worker: bool,
    pub allocations: Vec<Allocation>,
    pub has_host_blocks: bool,
    owner: u64,
    ranges: Vec<Range<usize>>,
}

impl BufferPlacement {
    /// `None` if no block is on a GPU.
    pub fn find(state: &mut DeviceState, blocks: &Blocks, owner: u64) -> Result<Option<Self>, Error> {
        let Allocations { all: allocations, ranges, has_host_blocks } = Allocations::of(blocks)?;
        let Some(first) = allocations.first() else { return Ok(None) };
        let caller_worker = state.caller_worker(first)?;
        let needs_private_worker = !state.stream_posts.is_zero();
        let worker = caller_worker;
        Ok(Some(Self { caller_worker, worker, needs_private_worker, allocations, has_host_blocks, owner, ranges }))
    }

    /// Whether the work can begin.
    pub fn has_worker(&mut self, state: &mut DeviceState) -> Result<bool, Error> {
        if self.needs_private_worker
            && let Some(worker) = state.worker_beside_streams(self.caller_worker)?
        {
            (self.worker, self.needs_private_worker) = (worker, false);
        }
        Ok(!self.needs_private_worker)
    }

    /// Refuses what [`find`](Self::find) would.
    pub fn check(blocks: &Blocks) -> Result<(), Error> {
        Allocations::of(blocks).map(drop)
    }

    /// Whether its work is in the private context, since a call on a stream may be blocking the caller's.
    pub fn is_beside_streams(&self) -> bool {
        self.worker != self.caller_worker
    }

    pub fn view(&self) -> View<'_> {
        View { owner: self.owner, ranges: &self.ranges }
    }
}

/// What the driver says about some blocks.
struct Allocations {
    all: Vec<Allocation>,
    ranges: Vec<Range<usize>>,
    has_host_blocks: bool,
}

impl Allocations {
    fn of(blocks: &Blocks) -> Result<Self, Error> {
        let mut blocks: Vec<_> = blocks.iter().filter(|block| !block.is_empty()).collect();
        blocks.sort_unstable_by_key(|block| block.start);
        let mut allocations: Vec<Allocation> = Vec::new();
        let mut ranges: Vec<Range<usize>> = Vec::new();
        let mut has_host_blocks = false;
        for block in blocks {
            let is_known = allocations.last().is_some_and(|known| known.holds(block.start, block.len()));
            if !is_known {
                let Some(found) = allocation_of(block)? else {
                    has_host_blocks = true;
                    continue;
                };
                allocations.push(found);
            }
            // Blocks that only touch are merged only within one allocation.
            match ranges.last_mut() {
                Some(last) if block.start < last.end || is_known && block.start == last.end => {
                    last.end = last.end.max(block.end)
                }
                _ => ranges.push(block.clone()),
            }
        }
        if let [first, others @ ..] = &allocations[..]
            && let Some(other) = others.iter().find(|other| other.device != first.device)
        {
            return Err(Error::Invalid(format!(
                "a rank's buffers must be on one GPU, not on {} and {}",
                first.device, other.device
            )));
        }
        Ok(Self { all: allocations, ranges, has_host_blocks })
    }
}

/// Only memory from the virtual memory API may go on past the end of its allocation.
fn allocation_of(block: &Range<usize>) -> Result<Option<Allocation>, Error> {
    let Some(found) = Allocation::at(block.start)? else { return Ok(None) };
    if found.holds(block.start, block.len()) || !found.is_exportable && Allocation::at(block.end - 1)?.is_some() {
        return Ok(Some(found));
    }
    let bytes = block.len();
    let excess = block.end - (found.base + found.len);
    Err(Error::Invalid(format!("a device buffer of {bytes} bytes reaches {excess} past the end of its allocation")))
}
