//! One rank's launches on the buffers of all ranks of its node. The kernels wait for nobody.

use std::ops::Range;
use std::sync::Arc;

use allhands_cuda::{Allocation, Error, Kernel, Mapping, Move, Worker};
use allhands_schedule::{Collective, Fault, Rank};
use smallvec::{SmallVec, smallvec};

use super::blocks::Blocks;
use super::call_context::CallContext;
use super::error::PostError;
use super::marker::Marker;
use super::node_work::NodeWork;
use super::offer::{Access, Offer};
use super::state::DeviceState;
use super::{moves, plain_window};

/// The ranks of a node, and where this one finds their buffers.
pub(super) struct Node<'a> {
    ranks: &'a [Rank],
    offers: &'a [Offer],
    me: usize,
    is_launcher: bool,
    /// Set if some buffers go through windows, on any node.
    slice_len: Option<usize>,
    /// For each member that uses its window.
    windows: Vec<Option<Range<usize>>>,
    /// Those of a member with a window stay at its own addresses.
    pub blocks: Vec<Blocks>,
    /// The addresses last while these do.
    pub mappings: Vec<Arc<Mapping>>,
}

impl<'a> Node<'a> {
    /// Maps what this rank's launches need, and loads their kernels.
    pub fn new(cx: &mut CallContext, ranks: &'a [Rank], me: usize, work: &'a NodeWork) -> Result<Self, PostError> {
        let NodeWork { offers, launchers, slice_len } = work;
        let mut node = Self {
            ranks,
            offers,
            me,
            is_launcher: launchers.contains(&me),
            slice_len: *slice_len,
            windows: (0..offers.len()).map(|member| work.window_of(member)).collect(),
            blocks: offers.iter().map(|offer| offer.blocks.clone()).collect(),
            mappings: Vec::new(),
        };
        if node.is_launcher {
            node.map(cx)?;
            let launcher = launcher_of(cx, node.is_on_one_gpu())?;
            cx.state.workers[launcher].load_kernels()?;
        }
        if node.uses_own_window() {
            let copier = launcher_of(cx, true)?;
            cx.state.workers[copier].load_kernels()?;
        }
        Ok(node)
    }

    fn uses_own_window(&self) -> bool {
        self.windows[self.me].is_some()
    }

    /// This rank's launches for a collective on the node's blocks, or on parts of them. Each must have ended on all ranks
    /// before the next begins, and all ranks get equally many.
    pub fn launches(
        &self,
        kernel: Kernel,
        collective: Collective,
        root: usize,
        blocks: &[Blocks],
    ) -> Result<Vec<Launch>, Fault> {
        let Some(slice_len) = self.slice_len else { return Ok(vec![self.share_of(kernel, collective, root, blocks)?]) };
        let longest = blocks.iter().map(Blocks::longest).max().unwrap_or(0);
        let mut launches = Vec::new();
        let mut last_copies_out = Vec::new();
        for offset in (0..longest).step_by(slice_len) {
            let slices = Vec::from_iter(blocks.iter().map(|own| own.slice(offset, slice_len)));
            let mut reached = slices.clone();
            for (member, window) in self.windows.iter().enumerate() {
                if let Some(window) = window {
                    let slots = plain_window::slots(window, &slices[member]);
                    reached[member] = slots.ok_or(Fault::Garbled(self.ranks[member]))?;
                }
            }
            let [copies_in, copies_out] = match self.uses_own_window() {
                true => moves::copies(collective, root, &slices, self.me, &reached[self.me]),
                false => Default::default(),
            };
            launches.push(Launch::of_copies(smallvec![std::mem::replace(&mut last_copies_out, copies_out), copies_in]));
            launches.push(self.share_of(kernel, collective, root, &reached)?);
        }
        launches.push(Launch::of_copies(smallvec![last_copies_out]));
        Ok(launches)
    }

    /// This GPU's share of a collective, if this rank launches there.
    fn share_of(
        &self,
        kernel: Kernel,
        collective: Collective,
        root: usize,
        blocks: &[Blocks],
    ) -> Result<Launch, Fault> {
        let mut batches = SmallVec::new();
        if self.is_launcher {
            let gpus: Vec<_> = self.offers.iter().map(|offer| offer.gpu).collect();
            let moves = moves::of(collective, root, blocks, &gpus, gpus[self.me]);
            batches.push(moves.map_err(|mismatch| Fault::Mismatch(self.ranks[mismatch.peer_of(self.me)]))?);
        }
        Ok(Launch { is_on_one_gpu: self.is_on_one_gpu(), kernel, batches, end: None })
    }

    /// Turns the peers' addresses into this process's.
    fn map(&mut self, cx: &mut CallContext) -> Result<(), PostError> {
        let placement = cx.offered()?;
        let avoids_callers_context = cx.avoids_callers_context();
        // Unmapping waits for all streams.
        let may_unmap = cx.state.stream_posts.is_zero() && !placement.is_beside_streams();
        let own = &self.offers[self.me];
        // CUDA lets only one context map another process's memory, and that is the caller's.
        let mapper = &mut cx.state.workers[placement.caller_worker];
        let is_mapped = |(rank, offer): (&Rank, &Offer)| {
            offer.process == own.process || offer.exports().iter().all(|export| mapper.mappings.has(*rank, export.id))
        };
        let needs_callers_context = !self.is_on_one_gpu() || !self.ranks.iter().zip(self.offers).all(is_mapped);
        if needs_callers_context && avoids_callers_context {
            return Err(Error::Invalid("a call on a stream may be blocking the caller's context".into()).into());
        }
        for (member, (rank, offer)) in self.ranks.iter().zip(self.offers).enumerate() {
            if may_unmap && offer.process != own.process {
                mapper.mappings.note_epoch(*rank, offer.epoch);
            }
            let map = |addresses| map_range(mapper, own, (*rank, offer), addresses, &mut self.mappings);
            match &mut self.windows[member] {
                _ if offer.has_addresses_of(own) => {}
                Some(window) => std::iter::once(window).try_for_each(map)?,
                None => self.blocks[member].iter_mut().filter(|block| !Range::is_empty(block)).try_for_each(map)?,
            }
        }
        Ok(())
    }

    fn is_on_one_gpu(&self) -> bool {
        self.offers.iter().all(|offer| offer.gpu == self.offers[0].gpu)
    }
}

/// A rank's work on the GPU in one round, which may be none.
pub(super) struct Launch {
    /// Whether all buffers are on this GPU, so that its private context can launch too.
    is_on_one_gpu: bool,
    kernel: Kernel,
    /// They run one after another.
    batches: SmallVec<[Vec<Move>; 2]>,
    /// Set once it has begun.
    end: Option<Marker>,
}

impl Launch {
    fn of_copies(batches: SmallVec<[Vec<Move>; 2]>) -> Self {
        Self { is_on_one_gpu: true, kernel: Kernel::COPY, batches, end: None }
    }

    /// Begins it if need be, and says whether it is done.
    pub fn advance(&mut self, cx: &mut CallContext) -> Result<bool, PostError> {
        if let Some(end) = &mut self.end {
            return Ok(end.has_passed(cx.state)?);
        } else if self.batches.iter().all(Vec::is_empty) {
            return Ok(true);
        }
        let launcher = launcher_of(cx, self.is_on_one_gpu)?;
        let worker = &mut cx.state.workers[launcher];
        // SAFETY: each rank has offered these blocks until it gets Done, and the work holds their mappings.
        let launched = self.batches.iter().try_for_each(|moves| unsafe { worker.launch(self.kernel, moves) });
        let end = launched.and_then(|()| Marker::new(cx.state, launcher));
        // Some of the moves may have been launched.
        self.end = Some(end.inspect_err(|_| drop(cx.state.workers[launcher].stream().synchronize()))?);
        Ok(false)
    }

    pub fn abandon(&self, state: &DeviceState) {
        self.end.iter().for_each(|end| end.wait(state));
    }
}

fn launcher_of(cx: &CallContext, is_on_one_gpu: bool) -> Result<usize, Fault> {
    cx.offered().map(|placement| if is_on_one_gpu { placement.worker } else { placement.caller_worker })
}

/// Changes some of a rank's addresses to those at which `worker`, which serves the offer `own`, finds them.
fn map_range(
    worker: &mut Worker,
    own: &Offer,
    (rank, offer): (Rank, &Offer),
    addresses: &mut Range<usize>,
    held: &mut Vec<Arc<Mapping>>,
) -> Result<(), Error> {
    let context = worker.context().clone();
    let unmappable = || match offer.access {
        Access::Never => Error::Unavailable(format!("context rank {rank} cannot export GPU memory")),
        _ => Error::Invalid(format!("context rank {rank} has no window for memory that cannot be mapped")),
    };
    let export = offer.export_of(addresses).ok_or_else(unmappable)?;
    if offer.process == own.process {
        return context.enable_peer_access(&Allocation::at(addresses.start)?.ok_or_else(unmappable)?);
    }
    let mapping = worker.mappings.open(&context, rank, export.id, &export.handle)?;
    let start = mapping.base + (addresses.start - export.addresses.start);
    *addresses = start..start + addresses.len();
    held.push(mapping);
    Ok(())
}
