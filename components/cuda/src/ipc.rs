//! Device memory shared between processes. Allocations go by their ids, since addresses are reused.
//!
//! The owner gets a handle from [`Exports`], and sends it with the epoch. A peer passes the epoch to its [`Mappings`],
//! and then opens the handle. A launch holds its [`Mapping`]s, so none is unmapped under it.

use std::sync::Arc;

use allhands_schedule::Rank;
use cudarc::driver::sys::{CUipcMem_flags, CUipcMemHandle};
use foldhash::HashMap;

use crate::error::{Result, cu};
use crate::{Allocation, Context, api};

/// Lets another process map an allocation.
pub type Handle = [u8; 64];

/// Looking for frees takes a query for each allocation, so most calls on known allocations do without.
const CALLS_PER_CHECK: u64 = 16;

/// The allocations that peers may have mapped. CUDA gives no notice of a free, and the memory stays taken until they
/// unmap it. So their total has a limit.
pub struct Exports {
    known: HashMap<u64, (Allocation, Handle)>,
    limit: usize,
    calls: u64,
    epoch: u64,
}

impl Exports {
    /// For allocations of at most `limit` bytes in all.
    pub fn new(limit: usize) -> Self {
        Self { known: HashMap::default(), limit, calls: 0, epoch: 0 }
    }

    /// The handles of all these allocations. `None` if one has none, or if they would exceed the limit.
    pub fn handles(&mut self, context: &Context, allocations: &[Allocation]) -> Option<Vec<Handle>> {
        self.calls += 1;
        let are_exportable = allocations.iter().all(|allocation| allocation.is_exportable);
        let has_new = are_exportable && self.new_bytes(allocations) > 0;
        if has_new || self.calls.is_multiple_of(CALLS_PER_CHECK) {
            self.notice_frees();
        }
        if !are_exportable || has_new && self.known_bytes() + self.new_bytes(allocations) > self.limit {
            return None;
        }
        allocations.iter().map(|allocation| self.handle(context, allocation)).collect()
    }

    /// Grows when exported memory has been freed.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Has the peers unmap all memory of this rank when they next get its epoch.
    pub fn end_epoch(&mut self) {
        self.epoch += 1;
    }

    fn known_bytes(&self) -> usize {
        self.known.values().map(|(allocation, _)| allocation.len).sum()
    }

    fn new_bytes(&self, allocations: &[Allocation]) -> usize {
        allocations.iter().filter(|allocation| !self.known.contains_key(&allocation.id)).map(|new| new.len).sum()
    }

    fn handle(&mut self, context: &Context, allocation: &Allocation) -> Option<Handle> {
        if let Some((_, handle)) = self.known.get(&allocation.id) {
            return Some(*handle);
        }
        let handle = export(context, allocation.base).ok()?;
        self.known.insert(allocation.id, (*allocation, handle));
        Some(handle)
    }

    fn notice_frees(&mut self) {
        let is_freed = |old: &Allocation| !matches!(Allocation::at(old.base), Ok(Some(now)) if now.id == old.id);
        if self.known.extract_if(|_, (old, _)| is_freed(old)).count() > 0 {
            self.end_epoch();
        }
    }
}

pub(crate) fn export(context: &Context, base: usize) -> Result<Handle> {
    let _current = context.enter()?;
    let mut handle = CUipcMemHandle { reserved: [0; 64] };
    // SAFETY: it writes one handle, and checks the address.
    unsafe { cu!(cuIpcGetMemHandle(&mut handle, base as u64)) }?;
    Ok(handle.reserved.map(|byte| byte.to_ne_bytes()[0]))
}

/// A peer's allocation, mapped here.
pub struct Mapping {
    context: Arc<Context>,
    /// Where it starts in this process.
    pub base: usize,
}

impl Mapping {
    pub(crate) fn open(context: &Arc<Context>, handle: &Handle) -> Result<Self> {
        let _current = context.enter()?;
        let mut base = 0;
        let handle = CUipcMemHandle { reserved: handle.map(|byte| byte as _) };
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: it writes one address, and checks the handle.
        unsafe { cu!(cuIpcOpenMemHandle_v2(&mut base, handle, flags)) }?;
        Ok(Self { context: context.clone(), base: base as usize })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and a launch that uses it keeps it.
        self.context.release(|| unsafe { api::cuIpcCloseMemHandle(self.base as u64) });
    }
}

/// The mappings of one context, which are kept since each takes about as long as twenty small collectives.
#[derive(Default)]
pub struct Mappings(HashMap<Rank, PeerMappings>);

#[derive(Default)]
struct PeerMappings {
    epoch: u64,
    by_id: HashMap<u64, Arc<Mapping>>,
}

impl Mappings {
    /// Unmaps all of a peer's memory if its [`epoch`](Exports::epoch) has moved on.
    pub fn note_epoch(&mut self, peer: Rank, epoch: u64) {
        let known = self.0.entry(peer).or_default();
        if epoch > known.epoch {
            *known = PeerMappings { epoch, by_id: HashMap::default() };
        }
    }

    /// Maps a peer's allocation.
    pub fn open(&mut self, context: &Arc<Context>, peer: Rank, id: u64, handle: &Handle) -> Result<Arc<Mapping>> {
        let known = &mut self.0.entry(peer).or_default().by_id;
        if let Some(mapping) = known.get(&id) {
            return Ok(mapping.clone());
        }
        let mapping = Arc::new(Mapping::open(context, handle)?);
        Ok(known.entry(id).or_insert(mapping).clone())
    }

    /// Whether a peer's allocation is mapped.
    pub fn has(&self, peer: Rank, id: u64) -> bool {
        self.0.get(&peer).is_some_and(|known| known.by_id.contains_key(&id))
    }

    /// The number of allocations that are mapped.
    pub fn count(&self) -> usize {
        self.0.values().map(|peer| peer.by_id.len()).sum()
    }
}
